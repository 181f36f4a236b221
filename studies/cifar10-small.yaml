# The PubDef paper's defense on CIFAR-10, against an attacker who trains, at a size for two cores.
title: CIFAR-10 on two cores
paper: cifar10

data: {name: cifar10, validation_size: 1000, test_size: 2000}
epsilon: 8/255
steps: 10
search: race

attacks:
  - pgd
  - mpgd
  - dim
  - mpgd-decoy-runner-up
  - {name: dim-4, method: dim, steps: 4, step_size: 4/255, sources: [narrow]}

training: &short
  architecture: airbench-narrow
  std: 1  # Whitening then amplifies faint patterns less, and perturbations with them.
  optimizer: muon
  learning_rate: 0.15
  schedule: linear
  warmup: 0
  batch_size: 256
  label_smoothing: 0.2
  shift: 1
  epochs: 2
  validate_every: 100
training_attacks: {steps: 2, step_size: 8/255, copies: 1}

sources:
  # Training meets these: one of each of the paper's groups, and one of the defender's architecture.
  resnet20: {catalogue: cifar10/akamaster-resnet20}
  linf-a: {catalogue: cifar10/bandlimited-linf-a, group: linf}
  noise-strong: {catalogue: cifar10/bandlimited-noise-strong, group: l2}
  noise: {catalogue: cifar10/bandlimited-noise, group: corruption}
  narrow: {train: *short}
  # It never meets these.
  resnet32: {catalogue: cifar10/akamaster-resnet32}
  resnet56: {catalogue: cifar10/akamaster-resnet56}
  linf-c: {catalogue: cifar10/bandlimited-linf-c, group: linf}
  noise-b: {catalogue: cifar10/bandlimited-noise-b, group: corruption}
  imagenet: {timm: resnet18.a1_in1k, adapt: head, input_size: 128}
  narrow-unseen: {train: *short}
  normal-ensemble: {ensemble: [resnet32, narrow-unseen]}
  mixed-ensemble: {ensemble: [narrow-unseen, linf-c, noise-b]}

defenses:
  undefended: {method: standard, epochs: 3}
  # 24 passes for each image, as `pubdef-best` takes with its attacks and its own source.
  adversarial: {method: adversarial, attack_steps: 1, ramp: 0.25, epochs: 12}
  linf-b: {method: pretrained, model: {catalogue: cifar10/bandlimited-linf-b}}
  pubdef: {method: pubdef, against: [resnet20, linf-a, noise-strong, noise], epochs: 5}
  pubdef-best:
    method: pubdef
    against:
      - resnet20
      - {source: linf-a, weight: 4}
      - noise-strong
      - noise
      - {source: narrow, attack: dim-4, weight: 2}
    loss: sampled
    clean_share: 0.25
    cutmix: false
    epochs: 10
twins: [pubdef-best]
