# The demo, with what it takes to make every table and figure of the PubDef paper on a CPU:
#   snakemake paper --cores 2 --config study=fashion-paper
extends: demo
title: The paper's experiments on Fashion-MNIST
defenses:
  pubdef-at: null
  trs-at: {method: trs-at, init: random-pool, attack_steps: 2, <<: &trs {epochs: 1, learning_rate: 0.002, smoothness_steps: 1, smoothness_weight: 1000}}
  frozen-trs: {method: frozen-trs, init: undefended, <<: *trs}
  dverge-at: {method: dverge-at, init: random-pool, attack_steps: 2, epochs: 1, learning_rate: 0.002, distill_steps: 2, distill_epsilon: 0.1}
  pubdef-auto: {method: pubdef, against: auto}

ablations:
  defense: pubdef
  overrides: {epochs: 4, ema: 0.1}  # With no `ema`, each dynamic loss trains two candidates.
  attacks: [pgd, mpgd, admix, apgd-ce]
  copies: [1, 4]
  replacements: 1
  repeats: 6
  group_repeats: 6

queries: {defenses: [undefended, adversarial, pubdef], images: 100}
