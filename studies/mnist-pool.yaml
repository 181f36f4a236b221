# Zhou, Kantarcioglu and Xi, "Breaking Transferability of Adversarial Samples with Randomness", on MNIST.
# Its tables and figures are the target `zhou`; see docs/papers.md.
title: Random pools on MNIST
paper: mnist
data: {name: mnist}
epsilon: 0.3
steps: 100
attacks: [pgd]
white_box: false
shard_size: 1e12  # Carlini-Wagner stops early, so the bound on its cost would cut it into needless shards.

# The paper's network (Table 1). It gives no recipe, so this is that of Carlini and Wagner's same network.
training: &training
  architecture: carlini-mnist
  mean: 0.5
  std: 1
  epochs: 50
  validate_every: 50  # The last epoch counts, not the best.
  batch_size: 128
  learning_rate: 0.01
  nesterov: true
  weight_decay: 0
  schedule: constant
  warmup: 0
  augment: false

# The "different DNNs" whose adversarial examples Ensemble-AdTrain learns from.
sources:
  other-a: {train: *training}
  other-b: {train: *training}

defenses:
  random-pool: {method: pool, size: 100}
  retrained-pool:
    method: pool
    size: 10
    member: {method: ensemble-adtrain, against: [other-a, other-b], examples: 10000}

leaks:
  pool: random-pool
  retrained: retrained-pool
  sizes: [10, 20, 50]
  weight_noise: 0.01
  repeats: 10
  images: 1000
  confidences: [0, 5, 10, 20]
  epsilons: [0.2, 0.3, 0.4]
  ensemble_size: 10
  noise_levels: [0.02, 0.05]  # Ours: the paper's text names none.
