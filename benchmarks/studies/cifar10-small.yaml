# Fine-tunes the public ResNet-32 on a CPU. docs/findings.md says what belongs in data/ beside this file.
title: CIFAR-10 with six public checkpoints
data: {npz: data/cifar10.npz, train_size: 20000, validation_size: 1000, test_size: 1000}
epsilon: 8/255
steps: 10
attacks: [pgd, mpgd, di, na, apgd-dlr, mpgd-decoy-runner-up, mpgd-decoy-random, mpgd-mixed]
white_box: false

sources:
  resnet20:
    <<: &imagenet {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    architecture: resnet20
    weights: data/weights/resnet20-12fca82f.th
    accuracy: 91.73
  resnet32: {<<: *imagenet, architecture: resnet32, weights: data/weights/resnet32-d509ac18.th, accuracy: 92.63}
  resnet56: {<<: *imagenet, architecture: resnet56, weights: data/weights/resnet56-4bfd9763.th, accuracy: 93.39}
  resnet4b:
    <<: &verifiable {group: linf, mean: [0.4914, 0.4822, 0.4465], std: [0.2471, 0.2435, 0.2616]}
    architecture: resnet4b
    weights: data/weights/resnet4b.pth
    accuracy: 77.2
  resnet2b: {<<: *verifiable, architecture: resnet2b, weights: data/weights/resnet2b.pth, accuracy: 69.25}
  cifar-small:
    <<: *imagenet
    std: [0.225, 0.225, 0.225]
    architecture: cifar-small
    weights: data/weights/cifar_small_36px.pth
    group: l2

training: {init: resnet32, epochs: 8, batch_size: 64, learning_rate: 0.015, validate_every: 2}
training_attacks: {steps: 5, copies: 1}
validation_images: 500
defenses:
  undefended: {method: standard, epochs: 1, learning_rate: 0.001}
  adversarial: {method: adversarial, epochs: 4, attack_steps: 2, stride: 1.5}
  pubdef: &pubdef
    method: pubdef
    against: [resnet20/mpgd, resnet32/pgd, resnet4b/pgd, resnet4b/mpgd]
    cutmix: false
  pubdef-hardened: {<<: *pubdef, method: pubdef-hardened, tune: {decoy_share: [0, 0.25]}, validation_sources: [resnet20, resnet4b]}
