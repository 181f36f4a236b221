# Sitawarin et al.'s CIFAR-10 experiment, with the paper's settings. It needs GPUs and more packages.
title: CIFAR-10
paper: cifar10
device: cuda
data: {name: cifar10, validation_size: 5000}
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

# Table 5.
sources:
  vit-base: {catalogue: cifar10/vit-base}
  beit: {catalogue: cifar10/beit}
  convnext-tiny: {catalogue: cifar10/convnext-tiny}
  resnet20: {catalogue: cifar10/resnet20}
  vgg11-bn: {catalogue: cifar10/vgg11-bn}
  mobilenetv2-x0-5: {catalogue: cifar10/mobilenetv2-x0-5}
  shufflenetv2-x0-5: {catalogue: cifar10/shufflenetv2-x0-5}
  repvgg-a0: {catalogue: cifar10/repvgg-a0}
  densenet121: {catalogue: cifar10/densenet121}
  inception-v3: {catalogue: cifar10/inception-v3}
  convmixer-local: {catalogue: cifar10/convmixer-local}
  clip: {catalogue: cifar10/clip}
  Wang2023Better_WRN-70-16-linf: {catalogue: cifar10/Wang2023Better_WRN-70-16-linf}
  Xu2023Exploring_WRN-28-10: {catalogue: cifar10/Xu2023Exploring_WRN-28-10}
  Debenedetti2022Light_XCiT-L12: {catalogue: cifar10/Debenedetti2022Light_XCiT-L12}
  Sehwag2020Hydra: {catalogue: cifar10/Sehwag2020Hydra}
  Wang2023Better_WRN-70-16-l2: {catalogue: cifar10/Wang2023Better_WRN-70-16-l2}
  Rebuffi2021Fixing_70_16_cutmix_extra: {catalogue: cifar10/Rebuffi2021Fixing_70_16_cutmix_extra}
  Augustin2020Adversarial_34_10_extra: {catalogue: cifar10/Augustin2020Adversarial_34_10_extra}
  Rony2019Decoupling: {catalogue: cifar10/Rony2019Decoupling}
  Diffenderfer2021Winning_LRR_CARD_Deck: {catalogue: cifar10/Diffenderfer2021Winning_LRR_CARD_Deck}
  Kireev2021Effectiveness_RLATAugMix: {catalogue: cifar10/Kireev2021Effectiveness_RLATAugMix}
  Hendrycks2020AugMix_ResNeXt: {catalogue: cifar10/Hendrycks2020AugMix_ResNeXt}
  Modas2021PRIMEResNet18: {catalogue: cifar10/Modas2021PRIMEResNet18}
  # Outside the paper's tables: the authors' own defense, and an ensemble for the long attacks.
  pubdef-released: {catalogue: cifar10/pubdef-released, group: pubdef}
  ensemble:
    ensemble: [vit-base, resnet20, shufflenetv2-x0-5, inception-v3, pubdef-released]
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
  adversarial: {method: pretrained, model: {catalogue: cifar10/white-box-baseline}}
  pubdef:
    method: pubdef
    against: &chosen
      - vit-base
      - Wang2023Better_WRN-70-16-linf
      - Wang2023Better_WRN-70-16-l2
      - Diffenderfer2021Winning_LRR_CARD_Deck
  pubdef-hardened: {method: pubdef-hardened, against: *chosen}
  trs:
    method: trs
    architecture: resnet18
    epochs: 120
    batch_size: 128
    optimizer: adam
    learning_rate: 0.001
    weight_decay: 1.0e-4
    schedule: step
    milestones: [1/3, 2/3]
  trs-at: {method: trs-at, architecture: resnet18, epochs: 50, batch_size: 32}
  dverge: {method: dverge, architecture: resnet20, batch_size: 128, weight_decay: 1.0e-4, schedule: step}
  dverge-at: {method: dverge-at, architecture: resnet20, batch_size: 128, weight_decay: 1.0e-4, schedule: step}
  frozen-trs: {method: frozen-trs, against: *chosen, epochs: 50, batch_size: 32}

game: *chosen

ablations: {repeats: 30, group_repeats: 16}
queries: {defenses: [undefended, adversarial, pubdef]}
