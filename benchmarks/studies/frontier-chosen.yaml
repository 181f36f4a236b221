# On the frontier's validation images, the most robust recipe of each family, and the most accurate of all.
extends: frontier.yaml
title: Three recipes against their twins
search: race
escalate: true
defenses:
  pubdef-at: null
  pubdef-at-still: null
  pubdef-at-no-decoy: null
  adversarial: null
  adversarial-half: null
repeats: {pubdef-at-robust: 3, adversarial-long: 3, adversarial-light: 3}
twins:
  [pubdef-at-robust, pubdef-at-robust-seed-1, pubdef-at-robust-seed-2,
   adversarial-long, adversarial-long-seed-1, adversarial-long-seed-2,
   adversarial-light, adversarial-light-seed-1, adversarial-light-seed-2]
