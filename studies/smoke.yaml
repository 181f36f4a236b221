# Every stage of the pipeline at the smallest size that still learns. Its figures mean nothing.
title: Smoke test
data: {name: fashion-mnist-demo, public_size: 500, train_size: 600, validation_size: 60, test_size: 60}
epsilon: 26/255
steps: 2
attacks: [pgd, mpgd, mpgd-decoy-runner-up]

sources:
  normal-a: {architecture: mlp, group: normal, train: &quick {epochs: 2, batch_size: 50, optimizer: adam, augment: false}}
  normal-b: {architecture: convnet-3, group: normal, train: *quick}
  linf-a: {architecture: mlp, group: linf, train: {<<: *quick, attack_steps: 1}}

training: {architecture: convnet-3, <<: *quick}
training_attacks: {steps: 2, copies: 2}
defenses:
  undefended: {method: standard}
  adversarial: {method: adversarial, attack_steps: 1}
  pubdef: {method: pubdef}

game: [normal-a, linf-a]

ablations: {losses: [random, top-1], copies: [1], repeats: 2, group_repeats: 2, ensembles: 1}
queries: {defenses: [pubdef], images: 10, square: [20], noise: [0.02], hard_label_budget: 100}
