# Every kind of job of cifar10-small, on the images that `python -m benchmarks.bundle` packs. Its figures mean nothing.
extends: cifar10-small
title: A cut of cifar10-small

data: {npz: ../../.bundle/cifar10.npz, flip: true, validation_size: 100, test_size: 100}
steps: 2
attacks:
  - mpgd
  - {name: dim-4, method: dim, steps: 1, sources: [narrow]}
training: &once {epochs: 1, batch_size: 32}
training_attacks: {steps: 1}

sources:
  narrow: {train: *once}
  narrow-unseen: null
  resnet32: null
  resnet56: null
  linf-c: null
  noise-b: null
  imagenet: null
  normal-ensemble: {ensemble: [resnet20, narrow]}
  mixed-ensemble: null

defenses:
  undefended: {epochs: 1}
  adversarial: {epochs: 1}
  pubdef: {epochs: 1}
  pubdef-best: {epochs: 1}
