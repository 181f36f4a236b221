# Four recipes each of pubdef-at and of adversarial training, all with twins. `python -m benchmarks.frontier` compares them.
# Counting its stored attacks, pubdef-at spends 8 passes on an image in each epoch, and so does `adversarial-long`.
extends: demo
title: Clean accuracy against the twin
game: null
defenses:
  replace: true
  pubdef-at: {method: pubdef-at}
  pubdef-at-still: {method: pubdef-at, augment: false}
  pubdef-at-robust: {method: pubdef-at, augment: false, clean_share: 0.3}
  pubdef-at-no-decoy: {method: pubdef-at, augment: false, decoy_share: 0}
  adversarial: {method: adversarial, augment: false, attack_steps: 2, stride: 1.5}
  adversarial-half: {method: adversarial, augment: false, attack_steps: 1, clean_share: 0.5}
  adversarial-light: {method: adversarial, augment: false, attack_steps: 1, clean_share: 0.8}
  adversarial-long: {method: adversarial, augment: false, attack_steps: 6, stride: 2, clean_share: 0.5}
twins:
  [pubdef-at, pubdef-at-still, pubdef-at-robust, pubdef-at-no-decoy,
   adversarial, adversarial-half, adversarial-light, adversarial-long]
