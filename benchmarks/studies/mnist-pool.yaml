# The ℓ2 tables of mnist-pool in four core-hours. docs/findings.md says what belongs in data/ beside this file.
extends: mnist-pool
title: Ten of Zhou et al.'s networks on MNIST
data: {npz: data/mnist.npz, flip: false, validation_size: 200}

sources:
  other-a: {train: {epochs: 2}}
  other-b: {train: {epochs: 2}}
defenses:
  random-pool: {size: 10}
  retrained-pool: {size: 2, member: {epochs: 25}}

leaks:
  sizes: [10]
  repeats: 1
  images: 100
  cw: {steps: 500, searches: 7, step_size: 0.1}  # See `python -m benchmarks.zhou effort`.
  epsilons: []
  ensemble_size: null
  noise_levels: []
