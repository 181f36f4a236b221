# The default study. It needs no download, and runs on two cores.
title: Fashion-MNIST demo
data: {name: fashion-mnist-demo, public_size: 10000, train_size: 14000, validation_size: 1000, test_size: 1000}
epsilon: 26/255
steps: 10
attacks:
  [pgd, mpgd, pregradient, di, ti, admix, na, ni-si-ti-dim, ni-admix-ti-dim, apgd-ce, apgd-dlr,
   mpgd-decoy-runner-up, mpgd-decoy-random, mpgd-target-runner-up, mpgd-mixed, mpgd-reversed, feature, noise]

# Fashion-MNIST has no model hub, so these stand in for public models.
sources:
  normal-convnet:
    architecture: convnet-2
    group: normal
    train: &public {epochs: 3, optimizer: adam, learning_rate: 0.003, weight_decay: 0, augment: false, validate_every: 3}
  normal-lenet: {architecture: lenet, group: normal, train: *public}
  linf-convnet: {architecture: convnet-5x5, group: linf, train: &robust {<<: *public, attack_steps: 2, stride: 1.5}}
  linf-mlp: {architecture: mlp, group: linf, train: *robust}
  l2-convnet: {architecture: convnet-deep, group: l2, train: *robust}
  l2-mixer: {architecture: mixer-tiny, group: l2, train: *robust}
  corruption-resnet: {architecture: resnet-tiny, group: corruption, train: *public}
  corruption-mlp: {architecture: mlp, group: corruption, train: *public}

training: {architecture: convnet-2, epochs: 16, optimizer: adamw, learning_rate: 0.004, weight_decay: 0.05, shift: 1, validate_every: 4}
training_attacks: {copies: 2, steps: 5, augment: false}
defenses:
  undefended: {method: standard}
  adversarial: {method: adversarial, attack_steps: 2, stride: 1.5, augment: false}
  pubdef: {method: pubdef}
  pubdef-hardened: {method: pubdef-hardened}
  pubdef-at: {method: pubdef-at, augment: false}
  random-pool: {method: pool, size: 3, member: {method: standard, epochs: 3}}
  trs: {method: trs, init: random-pool, epochs: 1, learning_rate: 0.002, smoothness_steps: 1, smoothness_weight: 1000}
  dverge: {method: dverge, init: random-pool, epochs: 1, learning_rate: 0.002, distill_steps: 2, distill_epsilon: 0.1}
twins: [adversarial, pubdef-hardened, pubdef-at]

game:
  strategies: [normal-convnet, linf-convnet, l2-convnet, corruption-resnet]
  defender: {epochs: 6}
