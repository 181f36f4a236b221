# The PubDef paper's claim on CIFAR-10, at a size for two cores. Stage 1 is the paper's attacker, who takes
# public models as they are. The later stages are an attacker who joins them, and trains one more.
title: CIFAR-10 on two cores
paper: cifar10

data: {name: cifar10, train_size: 20000, validation_size: 500, test_size: 600}
epsilon: 8/255
steps: 10
search: race
escalate: true

attacks:
  - pgd
  - mpgd
  - pregradient
  - di
  - ti
  - admix
  - na
  - ni-si-ti-dim
  - ni-admix-ti-dim
  - apgd-ce
  - apgd-dlr
  - {name: dim, stage: 2}
  - {name: smooth-relu, steps: 10, stage: 2}
  - {name: mpgd-decoy-runner-up, stage: 2}

training: &fine-tuning
  learning_rate: 0.03
  batch_size: 64
  shift: 2
  epochs: 8
  validate_every: 100
training_attacks: {steps: 4, step_size: 4/255, copies: 1}

sources:
  # PubDef starts with the first source of each group.
  resnet20: {catalogue: cifar10/akamaster-resnet20}
  resnet44: {catalogue: cifar10/akamaster-resnet44}
  resnet56: {catalogue: cifar10/akamaster-resnet56}
  linf-a: {catalogue: cifar10/bandlimited-linf-a, group: linf}
  linf-c: {catalogue: cifar10/bandlimited-linf-c, group: linf}
  l2:
    group: l2
    train: {<<: *fine-tuning, init: resnet20, attack_steps: 2, stride: 2, ramp: 0.2, epochs: 3}
  corruption:
    group: corruption
    train: {<<: *fine-tuning, init: resnet20, epochs: 3}
  noise: {catalogue: cifar10/bandlimited-noise, group: corruption}
  noise-b: {catalogue: cifar10/bandlimited-noise-b, group: corruption}
  noise-strong: {catalogue: cifar10/bandlimited-noise-strong, group: corruption}
  # The attacker reads our best recipe, and applies it to a public model.
  copy:
    group: pubdef
    stage: 2
    only: [pgd, mpgd, dim, smooth-relu, mpgd-decoy-runner-up]
    train:
      <<: *fine-tuning
      method: pubdef
      init: resnet20
      against: &best-mix
        - resnet20
        - {source: resnet44, attack: dim, weight: 2}
        - {source: linf-a, weight: 3}
        - {source: l2, weight: 3}
        - corruption
      loss: sampled
      clean_share: 0.2
      cutmix: false

defenses:
  undefended:
    method: pretrained
    model: {catalogue: cifar10/akamaster-resnet32, private: true}
    ancestor: false
  linf-b: {method: pretrained, model: {catalogue: cifar10/bandlimited-linf-b}}
  adversarial: {method: adversarial, init: undefended, attack_steps: 1, ramp: 0.2}
  pubdef: {method: pubdef, init: undefended, against: auto, loss: sampled, validation_attacks: [mpgd]}
  pubdef-best:
    {method: pubdef, init: pubdef, against: *best-mix, loss: sampled, clean_share: 0.2, cutmix: false, epochs: 10}
