# Every kind of job of cifar10-small, on the images that `python -m benchmarks.bundle` packs. Its figures mean nothing.
extends: cifar10-small
title: A cut of cifar10-small

data: {npz: ../../.bundle/cifar10.npz, flip: true, train_size: 1000, validation_size: 100, test_size: 100}
steps: 2
attacks: [pgd, mpgd]
training: {epochs: 1}
training_attacks: {steps: 1}

sources:
  resnet44: null
  resnet56: null
  linf-c: null
  l2: {train: {epochs: 1}}
  corruption: {train: {epochs: 1}}
  noise: null
  noise-b: null
  noise-strong: null
  copy: {only: [mpgd], train: {against: [resnet20, linf-a], epochs: 1}}

defenses:
  linf-b: null
  pubdef-best: {against: [resnet20, linf-a], epochs: 1}
