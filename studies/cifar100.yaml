# Sitawarin et al.'s CIFAR-100 experiment, with the paper's settings. It needs GPUs and more packages.
title: CIFAR-100
paper: cifar100
device: cuda
data: {name: cifar100, validation_size: 5000}
epsilon: 8/255
steps: 100
attacks:
  # The paper's eleven.
  - pgd
  - mpgd
  - pregradient
  - di
  - ti
  - admix
  - na
  - ni-si-ti-dim
  - ni-admix-ti-dim
  - apgd-ce
  - apgd-dlr
  # Attacks that the paper does not try. BSR and MEF cost 20 passes a step, so they take fewer steps.
  - mpgd-decoy-runner-up
  - mpgd-decoy-random
  - mpgd-decoy-least-likely
  - mpgd-target-runner-up
  - mpgd-mixed
  - mpgd-reversed
  - mpgd-shrunken
  - feature
  - noise
  - {name: bsr, steps: 20}
  - {name: mef, steps: 20}
  - {name: long-ti-dim, sources: [ensemble]}
  - {name: long-ti-dim-target-random, sources: [ensemble]}

# Table 6.
sources:
  vit-base: {catalogue: cifar100/vit-base}
  swin-tiny: {catalogue: cifar100/swin-tiny}
  resnet20: {catalogue: cifar100/resnet20}
  vgg11-bn: {catalogue: cifar100/vgg11-bn}
  mobilenetv2-x0-5: {catalogue: cifar100/mobilenetv2-x0-5}
  shufflenetv2-x0-5: {catalogue: cifar100/shufflenetv2-x0-5}
  repvgg-a0: {catalogue: cifar100/repvgg-a0}
  densenet121-local: {catalogue: cifar100/densenet121-local}
  senet18-local: {catalogue: cifar100/senet18-local}
  inception-v3-local: {catalogue: cifar100/inception-v3-local}
  convmixer-local: {catalogue: cifar100/convmixer-local}
  clip: {catalogue: cifar100/clip}
  Wang2023Better_WRN-70-16: {catalogue: cifar100/Wang2023Better_WRN-70-16}
  Cui2023Decoupled_WRN-28-10: {catalogue: cifar100/Cui2023Decoupled_WRN-28-10}
  Bai2023Improving_edm: {catalogue: cifar100/Bai2023Improving_edm}
  Debenedetti2022Light_XCiT-L12: {catalogue: cifar100/Debenedetti2022Light_XCiT-L12}
  Jia2022LAS-AT_34_20: {catalogue: cifar100/Jia2022LAS-AT_34_20}
  Rade2021Helper_R18_ddpm: {catalogue: cifar100/Rade2021Helper_R18_ddpm}
  Diffenderfer2021Winning_LRR_CARD_Deck: {catalogue: cifar100/Diffenderfer2021Winning_LRR_CARD_Deck}
  Modas2021PRIMEResNet18: {catalogue: cifar100/Modas2021PRIMEResNet18}
  Hendrycks2020AugMix_ResNeXt: {catalogue: cifar100/Hendrycks2020AugMix_ResNeXt}
  Addepalli2022Efficient_WRN_34_10: {catalogue: cifar100/Addepalli2022Efficient_WRN_34_10}
  Gowal2020Uncovering_extra_Linf: {catalogue: cifar100/Gowal2020Uncovering_extra_Linf}
  Diffenderfer2021Winning_Binary: {catalogue: cifar100/Diffenderfer2021Winning_Binary}
  # Outside the paper's tables: the authors' own defense, and an ensemble for the long attacks.
  pubdef-released: {catalogue: cifar100/pubdef-released, group: pubdef}
  ensemble:
    ensemble: [vit-base, vgg11-bn, repvgg-a0, inception-v3-local, pubdef-released]
    only: [long-ti-dim]

training:
  architecture: wrn-34-10
  epochs: 200
  batch_size: 2048
  learning_rate: 0.1
  weight_decay: 5.0e-4
  schedule: epoch-cosine
  warmup: 0
  validate_every: 2
training_attacks: {steps: 10, step_size: 2/255, copies: 4}
defenses:
  undefended: {method: standard}
  adversarial: {method: pretrained, model: {catalogue: cifar100/white-box-baseline}}
  pubdef:
    method: pubdef
    against: &chosen
      - resnet20
      - Wang2023Better_WRN-70-16
      - Diffenderfer2021Winning_LRR_CARD_Deck
  pubdef-hardened: {method: pubdef-hardened, against: *chosen}
  trs-at: {method: trs-at, architecture: resnet18, epochs: 50, batch_size: 32}
  dverge-at: {method: dverge-at, architecture: resnet20, batch_size: 128, weight_decay: 1.0e-4, schedule: step}

game: *chosen

ablations: {repeats: 30, group_repeats: 16}
queries: {defenses: [undefended, adversarial, pubdef]}
