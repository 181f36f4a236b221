# Four public checkpoints attack a fifth. docs/findings.md says what belongs in data/ beside this file.
title: Time to the worst case
data: {npz: data/cifar10.npz, test_size: 1000}
epsilon: 8/255
steps: 10
search: race
attacks: [pgd, mpgd, di, ti, apgd-ce]
white_box: false

sources:
  resnet20:
    <<: &imagenet {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    architecture: resnet20
    weights: data/weights/resnet20-12fca82f.th
  noise: {architecture: resnet20, weights: data/weights/cifar10_resnet20_noise.safetensors, group: corruption}
  linf-a: {architecture: resnet20, weights: data/weights/cifar10_resnet20_linf_a.safetensors, group: linf}
  resnet4b:
    architecture: resnet4b
    weights: data/weights/resnet4b.pth
    mean: [0.4914, 0.4822, 0.4465]
    std: [0.2471, 0.2435, 0.2616]
    group: linf
defenses:
  resnet32:
    method: pretrained
    model: {<<: *imagenet, architecture: resnet32, weights: data/weights/resnet32-d509ac18.th}
    ancestor: false
