# The recipe of each family that the frontier's validation images favour, from three seeds and under escalation.
extends: frontier.yaml
title: Two recipes against their twins
search: race
escalate: true
defenses:
  pubdef-at: null
  pubdef-at-still: null
  pubdef-at-robust: null
  adversarial: null
  adversarial-half: null
  adversarial-light: null
repeats: {pubdef-at-no-decoy: 3, adversarial-long: 3}
twins:
  [pubdef-at-no-decoy, pubdef-at-no-decoy-seed-1, pubdef-at-no-decoy-seed-2,
   adversarial-long, adversarial-long-seed-1, adversarial-long-seed-2]
