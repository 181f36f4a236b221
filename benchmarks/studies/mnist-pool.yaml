# The ℓ2 tables of mnist-pool at a size for a CPU. docs/findings.md says what belongs in data/ beside this file.
extends: mnist-pool
title: A small random pool on MNIST
data: {npz: data/mnist.npz, flip: false, train_size: 10000, validation_size: 1000, test_size: 1000}

# So few epochs need a faster schedule than the paper's.
training: &training {epochs: 6, learning_rate: 0.05, schedule: cosine, warmup: 0.1}
sources:
  other-a: {train: *training}
  other-b: {train: *training}
defenses:
  random-pool: {size: 10}
  retrained-pool: null

leaks:
  retrained: null
  sizes: [10]
  repeats: 3
  images: 100
  confidences: [0, 20]
  cw: {steps: 200, searches: 7, step_size: 0.1}
  epsilons: []
  ensemble_size: null
  noise_levels: []
