# Where label leaking begins: plain PubDef at three training lengths. Extend it to change `epsilon`.
extends: demo
title: The onset of label leaking on Fashion-MNIST
game: null
white_box: false
attacks: [pgd, mpgd, mpgd-decoy-runner-up]

sources: {normal-lenet: null, linf-mlp: null, l2-mixer: null, corruption-mlp: null}
defenses:
  replace: true
  epochs-1: {method: pubdef, epochs: 1}
  epochs-4: {method: pubdef, epochs: 4}
  pubdef: {method: pubdef}
