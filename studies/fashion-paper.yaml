# The demo, with what it takes to make every table and figure of the PubDef paper on a CPU:
#   snakemake paper --cores 2 --config study=fashion-paper
extends: demo
title: The paper's experiments on Fashion-MNIST

defenses:
  random-pool: {method: pool}
  trs-at: {method: trs-at, init: random-pool, epochs: 1, learning_rate: 0.001, attack_steps: 2, smoothness_steps: 1}
  dverge-at: {method: dverge-at, init: random-pool, epochs: 1, learning_rate: 0.001, attack_steps: 2, distill_steps: 3}
  frozen-trs: {method: frozen-trs, init: undefended, epochs: 1, learning_rate: 0.001, smoothness_steps: 1}
  pubdef-auto: {method: pubdef, against: auto}

ablations:
  defense: pubdef
  overrides: {epochs: 4, ema: 0.1}  # With no `ema`, each dynamic loss trains two candidates.
  attacks: [pgd, mpgd, admix, apgd-ce]
  copies: [1, 4]
  replacements: 1
  repeats: 3
  group_repeats: 2

queries: {defenses: [undefended, adversarial, pubdef], images: 100}
