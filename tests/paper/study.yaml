# The smoke study, with what it takes to make every target of the paper.
extends: smoke
paper: cifar10
attacks: [pgd, mpgd]
white_box: false
leaks: null
sources:
  replace: true
  # It learns nothing, so its attacks do no harm, and `against: auto` should leave it for normal-b.
  normal-a: {architecture: mlp, group: normal, accuracy: 0, train: {epochs: 1, learning_rate: 1.0e-9}}
  normal-b: {architecture: mlp, group: normal, train: &quick {epochs: 2, batch_size: 50, optimizer: adam, augment: false}}
  linf-a: {architecture: mlp, group: linf, train: {<<: *quick, attack_steps: 1}}
training: {architecture: mlp, epochs: 1}
defenses:
  replace: true
  pubdef: {method: pubdef}
  pubdef-auto: {method: pubdef, against: auto, epochs: 2}
  trs: {method: trs, members: 2, smoothness_steps: 0}
game: [normal-a, linf-a]
ablations: {attacks: [pgd], ensemble_attacks: [mpgd]}
