# Four recipes each of pubdef-at and of adversarial training, which `python -m benchmarks.frontier` compares.
# Counting its stored attacks, pubdef-at spends up to 8 passes on an image in each epoch, as adversarial-long does.
extends: demo
title: Clean accuracy against the twin
game: null
defenses:
  replace: true
  pubdef-at: {method: pubdef-at, decoy_share: 0.35}
  pubdef-at-still: {method: pubdef-at, decoy_share: 0.35, augment: false}
  pubdef-at-robust: {method: pubdef-at, decoy_share: 0.35, augment: false, clean_share: 0.3}
  pubdef-at-no-decoy: {method: pubdef-at, augment: false}
  adversarial: {method: adversarial, augment: false, attack_steps: 2, stride: 1.5}
  adversarial-half: {method: adversarial, augment: false, attack_steps: 1, clean_share: 0.5}
  adversarial-light: {method: adversarial, augment: false, attack_steps: 1, clean_share: 0.8}
  adversarial-long: {method: adversarial, augment: false, attack_steps: 6, stride: 2, clean_share: 0.5}
twins:
  [pubdef-at, pubdef-at-still, pubdef-at-robust, pubdef-at-no-decoy,
   adversarial, adversarial-half, adversarial-light, adversarial-long]
