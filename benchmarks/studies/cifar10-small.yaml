# Fine-tunes the public ResNet-32 on a CPU. docs/findings.md says what belongs in data/ beside this file.
title: CIFAR-10 with public checkpoints
data: {npz: data/cifar10.npz, public_size: 10000, train_size: 10000, validation_size: 500, test_size: 500}
epsilon: 8/255
steps: 10
attacks: [pgd, mpgd, di, mpgd-decoy-runner-up]

sources:
  resnet20:
    <<: &imagenet {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    architecture: resnet20
    weights: data/weights/resnet20-12fca82f.th
    accuracy: 91.73
  resnet32: {<<: *imagenet, architecture: resnet32, weights: data/weights/resnet32-d509ac18.th, accuracy: 92.63}
  linf-a: {architecture: resnet20, weights: data/weights/cifar10_resnet20_linf_a.safetensors, group: linf, accuracy: 84.02}
  noise: {architecture: resnet20, weights: data/weights/cifar10_resnet20_noise.safetensors, group: corruption, accuracy: 86.17}

training: {init: resnet32, epochs: 4, batch_size: 64, learning_rate: 0.015, validate_every: 4}
training_attacks: {steps: 5, copies: 1}
validation_images: 500
defenses:
  adversarial:
    method: pretrained
    model: {architecture: resnet20, weights: data/weights/cifar10_resnet20_linf_b.safetensors, accuracy: 83.96}
    ancestor: false
  pubdef: &pubdef {method: pubdef, against: [resnet32/mpgd, linf-a/pgd, noise/pgd], cutmix: false}
  pubdef-at: {<<: *pubdef, method: pubdef-at}
twins: [pubdef, pubdef-at]
