# Where label leaking begins: plain PubDef at three training lengths. Extend it to change `epsilon`.
extends: cifar10-small.yaml
title: The onset of label leaking on CIFAR-10
data: {train_size: 10000}
attacks: [pgd, mpgd, mpgd-decoy-runner-up]

sources: {resnet20: null, resnet32: null, resnet56: null, cifar-small: null}
training: {replace: true, architecture: convnet-2, optimizer: adamw, learning_rate: 0.004, weight_decay: 0.05, shift: 1, validate_every: 4}
training_attacks: {copies: 2, augment: false}
defenses:
  replace: true
  epochs-1: {method: pubdef, against: &sources [resnet2b, resnet4b], epochs: 1}
  epochs-4: {method: pubdef, against: *sources, epochs: 4}
  pubdef: {method: pubdef, against: *sources, epochs: 16}
