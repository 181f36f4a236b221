# The ℓ2 tables of mnist-pool at a size that one GPU runs in minutes. Put Keras's mnist.npz beside this file:
#   snakemake zhou_l2_targeted zhou_l2_untargeted --cores 16 --config study=benchmarks/studies/mnist-pool.yaml
extends: mnist-pool
title: A small random pool on MNIST
data: {npz: data/mnist.npz, flip: false, train_size: 10000, validation_size: 1000, test_size: 1000}

# So few epochs need a faster schedule than the paper's.
training: &training {epochs: 8, learning_rate: 0.05, schedule: cosine, warmup: 0.1}
sources:
  other-a: {train: *training}
  other-b: {train: *training}
defenses:
  random-pool: {size: 10}
  retrained-pool: {member: {examples: 2000}}

leaks:
  sizes: [10]
  repeats: 3
  images: 200
  confidences: [0, 20]
  cw: {steps: 300, searches: 6, step_size: 0.1}
  epsilons: []
  ensemble_size: null
  noise_levels: []
