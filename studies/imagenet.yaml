# Sitawarin et al.'s ImageNet experiment, with the paper's settings. It needs GPUs and more packages.
# ImageNet cannot be downloaded for you: extend this study, and give `data: {root: DIR}`.
title: ImageNet
paper: imagenet
device: cuda
data: {name: imagenet, test_size: 10000}
epsilon: 4/255
steps: 50
shard_size: 5.0e+11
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

# Table 7.
sources:
  resnet50: {catalogue: imagenet/resnet50}
  vit-base: {catalogue: imagenet/vit-base}
  swin-tiny: {catalogue: imagenet/swin-tiny}
  convnext-tiny: {catalogue: imagenet/convnext-tiny}
  efficientnet-b3: {catalogue: imagenet/efficientnet-b3}
  inception-v3: {catalogue: imagenet/inception-v3}
  mnasnet: {catalogue: imagenet/mnasnet}
  mixer-b16: {catalogue: imagenet/mixer-b16}
  rexnet: {catalogue: imagenet/rexnet}
  hrnet-w18: {catalogue: imagenet/hrnet-w18}
  mobilenetv3-large: {catalogue: imagenet/mobilenetv3-large}
  vgg11: {catalogue: imagenet/vgg11}
  Liu2023Comprehensive_Swin-B: {catalogue: imagenet/Liu2023Comprehensive_Swin-B}
  Singh2023Revisiting_ConvNeXt-T-ConvStem: {catalogue: imagenet/Singh2023Revisiting_ConvNeXt-T-ConvStem}
  Singh2023Revisiting_ViT-S-ConvStem: {catalogue: imagenet/Singh2023Revisiting_ViT-S-ConvStem}
  Debenedetti2022Light_XCiT-S12: {catalogue: imagenet/Debenedetti2022Light_XCiT-S12}
  Salman2020Do_50_2: {catalogue: imagenet/Salman2020Do_50_2}
  Salman2020Do_R50: {catalogue: imagenet/Salman2020Do_R50}
  Tian2022Deeper_DeiT-B: {catalogue: imagenet/Tian2022Deeper_DeiT-B}
  Tian2022Deeper_DeiT-S: {catalogue: imagenet/Tian2022Deeper_DeiT-S}
  Erichson2022NoisyMix_new: {catalogue: imagenet/Erichson2022NoisyMix_new}
  Hendrycks2020Many: {catalogue: imagenet/Hendrycks2020Many}
  Hendrycks2020AugMix: {catalogue: imagenet/Hendrycks2020AugMix}
  Geirhos2018_SIN_IN: {catalogue: imagenet/Geirhos2018_SIN_IN}
  # Outside the paper's tables: the authors' own defense, and an ensemble for the long attacks.
  resnet50-v2: {catalogue: imagenet/resnet50-v2, in_paper: false}  # The defenses start from it.
  pubdef-released: {catalogue: imagenet/pubdef-released, group: pubdef}
  ensemble:
    ensemble: [resnet50, convnext-tiny, mnasnet, hrnet-w18, pubdef-released]
    only: [long-ti-dim]

training:
  init: undefended  # The paper's code always starts from these weights.
  epochs: 50
  batch_size: 512
  learning_rate: 0.1
  weight_decay: 1.0e-4
  schedule: epoch-cosine
  warmup: 0
  validate_every: 2
training_attacks: {steps: 10, step_size: 1/255, copies: 4}
defenses:
  undefended: {method: pretrained, model: {catalogue: imagenet/resnet50-v2}}
  adversarial: {method: pretrained, model: {catalogue: imagenet/white-box-baseline}}
  pubdef:
    method: pubdef
    loss: dynamic-loss  # Table 1's model. The paper's ablations use `all`.
    against: &chosen
      - resnet50
      - Liu2023Comprehensive_Swin-B
      - Tian2022Deeper_DeiT-S
  pubdef-hardened: {method: pubdef-hardened, against: *chosen, loss: all}

game: *chosen

ablations: {repeats: 30, group_repeats: 16, overrides: {loss: all}}
queries: {defenses: [undefended, adversarial, pubdef]}
