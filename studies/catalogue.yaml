# Public models by data set. A study uses one with `catalogue: cifar10/resnet20`.
# Entries with a group are the sources of Sitawarin et al., Tables 5 to 7, in the tables' order.
# `accuracy` is the publisher's clean accuracy, and `layer` is the one that NA attacks.
# The paper gives no recipe for its own `-local` models, so those are ours.
# `gflop` is one image's forward pass, for `pubdef plan`, as `python -m benchmarks.flops` counts it. It is no key
# of a study. That command reads no hub's configuration, and takes `beit` to be BEiT-Base.

cifar10:
  vit-base:
    huggingface: aaraki/vit-base-patch16-224-in21k-finetuned-cifar10
    group: normal
    layer: encoder.layer.4
    gflop: 35.1
  beit:
    huggingface: jadohu/BEiT-finetuned
    group: normal
    layer: encoder.layer.4
    gflop: 35.1
  convnext-tiny:
    huggingface: ahsanjavid/convnext-tiny-finetuned-cifar10
    group: normal
    layer: stages.1
    gflop: 8.91
  resnet20:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar10_resnet20
    revision: master
    group: normal
    layer: layer1
    accuracy: 92.6
    gflop: 0.0816
  vgg11-bn:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar10_vgg11_bn
    revision: master
    group: normal
    layer: features.6
    accuracy: 92.79
    gflop: 0.307
  mobilenetv2-x0-5:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar10_mobilenetv2_x0_5
    revision: master
    group: normal
    layer: features.1
    accuracy: 92.88
    gflop: 0.0559
  shufflenetv2-x0-5:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar10_shufflenetv2_x0_5
    revision: master
    group: normal
    layer: stage2
    accuracy: 90.13
    gflop: 0.0218
  repvgg-a0:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar10_repvgg_a0
    revision: master
    group: normal
    layer: stage1
    accuracy: 94.39
    gflop: 0.978
  densenet121:
    huyvnphan: densenet121
    group: normal
    layer: features.denseblock1
    accuracy: 94.06
    gflop: 0.447
  inception-v3:
    huyvnphan: inception_v3
    group: normal
    layer: Mixed_5d
    accuracy: 93.74
    gflop: 6.92
  convmixer-local:
    architecture: convmixer
    train: {epochs: 200, learning_rate: 0.1, batch_size: 128}
    group: normal
    layer: "4"
  clip:
    clip: RN50
    group: normal
    layer: layer1
    gflop: 12.2
  Wang2023Better_WRN-70-16-linf:
    robustbench: cifar10/Linf/Wang2023Better_WRN-70-16
    group: linf
    layer: layer.0
    accuracy: 93.25
    gflop: 77.5
  Xu2023Exploring_WRN-28-10:
    robustbench: cifar10/Linf/Xu2023Exploring_WRN-28-10
    group: linf
    layer: layer.0
    accuracy: 93.69
    gflop: 10.5
  Debenedetti2022Light_XCiT-L12:
    robustbench: cifar10/Linf/Debenedetti2022Light_XCiT-L12
    group: linf
    layer: blocks.3
    accuracy: 91.73
    gflop: 12.4
  Sehwag2020Hydra:
    robustbench: cifar10/Linf/Sehwag2020Hydra
    group: linf
    layer: block1
    accuracy: 88.98
    gflop: 10.5
  Wang2023Better_WRN-70-16-l2:
    robustbench: cifar10/L2/Wang2023Better_WRN-70-16
    group: l2
    layer: layer.0
    accuracy: 95.54
    gflop: 77.5
  Rebuffi2021Fixing_70_16_cutmix_extra:
    robustbench: cifar10/L2/Rebuffi2021Fixing_70_16_cutmix_extra
    group: l2
    layer: layer.0
    accuracy: 95.74
    gflop: 77.5
  Augustin2020Adversarial_34_10_extra:
    robustbench: cifar10/L2/Augustin2020Adversarial_34_10_extra
    group: l2
    layer: block1
    accuracy: 93.96
    gflop: 13.3
  Rony2019Decoupling:
    robustbench: cifar10/L2/Rony2019Decoupling
    group: l2
    layer: block1
    accuracy: 89.05
    gflop: 10.5
  Diffenderfer2021Winning_LRR_CARD_Deck:
    robustbench: cifar10/corruptions/Diffenderfer2021Winning_LRR_CARD_Deck
    group: corruption
    skip: [na]
    accuracy: 96.56
    gflop: 26.6
  Kireev2021Effectiveness_RLATAugMix:
    robustbench: cifar10/corruptions/Kireev2021Effectiveness_RLATAugMix
    group: corruption
    layer: layer1
    accuracy: 94.75
    gflop: 1.11
  Hendrycks2020AugMix_ResNeXt:
    robustbench: cifar10/corruptions/Hendrycks2020AugMix_ResNeXt
    group: corruption
    layer: stage_1
    accuracy: 95.83
    gflop: 2.14
  Modas2021PRIMEResNet18:
    robustbench: cifar10/corruptions/Modas2021PRIMEResNet18
    group: corruption
    layer: layer1
    accuracy: 93.06
    gflop: 1.11
  white-box-baseline:
    robustbench: cifar10/Linf/Addepalli2021Towards_WRN34
    accuracy: 85.32
    gflop: 13.3
  pubdef-released:
    released: cifar10_wideresnet34-10_pubdef
    accuracy: 96.1
    gflop: 13.3
  # Small checkpoints that a CPU can attack, from akamaster/pytorch_resnet_cifar10.
  akamaster-resnet20:
    architecture: resnet20
    weights: https://raw.githubusercontent.com/akamaster/pytorch_resnet_cifar10/d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models/resnet20-12fca82f.th
    sha256: 12fca82f0bebc4135bf1f32f6e3710e61d5108578464b84fd6d7f5c1b04036c8
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
    accuracy: 91.73
  akamaster-resnet32:
    architecture: resnet32
    weights: https://raw.githubusercontent.com/akamaster/pytorch_resnet_cifar10/d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models/resnet32-d509ac18.th
    sha256: d509ac1820d7f25398913559d7e81a13229b1e7adc5648e3bfa5e22dc137f850
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
    accuracy: 92.63
  akamaster-resnet44:
    architecture: resnet44
    weights: https://raw.githubusercontent.com/akamaster/pytorch_resnet_cifar10/d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models/resnet44-014dd654.th
    sha256: 014dd6541728a1c700b1642ab640e211dc6eb8ed507d70697458dc8f8a0ae2e4
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
    accuracy: 93.1
  akamaster-resnet56:
    architecture: resnet56
    weights: https://raw.githubusercontent.com/akamaster/pytorch_resnet_cifar10/d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models/resnet56-4bfd9763.th
    sha256: 4bfd97631478d6b638d2764fd2baff3edb1d7d82252d54439343b6596b9b5367
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
    accuracy: 93.39
  # From adam-dziedzic/bandlimited-cnns. Three had ℓ∞ adversarial training. Three trained with Gaussian noise
  # before each convolution, and run here without it.
  bandlimited-linf-a:
    architecture: resnet20-bandlimited
    weights: https://raw.githubusercontent.com/adam-dziedzic/bandlimited-cnns/81aaa27f1dd9ea3d7d62b661dac40cac6c1ef77a/cnns/nnlib/robustness/pni/code/save/adv_train.pth.tar
    sha256: 9ecebaaa8649a3f8e541c7d1727d86915083e6fc3e22749be84c263df3ef018c
    accuracy: 84.02
  bandlimited-linf-b:
    architecture: resnet20-bandlimited
    weights: https://raw.githubusercontent.com/adam-dziedzic/bandlimited-cnns/81aaa27f1dd9ea3d7d62b661dac40cac6c1ef77a/cnns/nnlib/robustness/pni/code/save/cifar10_vanilla_resnet20_pgd_attack_40_iters_acc_83.960.pth.tar
    sha256: e886a0334abf6072f17490b1af52e445489ef6c04d6f47ae85ac2d8bd3d091fd
    accuracy: 83.96
  bandlimited-linf-c:
    architecture: resnet20-bandlimited
    weights: https://raw.githubusercontent.com/adam-dziedzic/bandlimited-cnns/81aaa27f1dd9ea3d7d62b661dac40cac6c1ef77a/cnns/nnlib/robustness/pni/code/save/cifar10_vanilla_resnet20_adv_train_100_iters_pgd_accuracy_83-690.pth.tar
    sha256: 8ac2ef6cdee3d2a1a29f22e21dfde7d67ced2a6f1d86d74b1511ba473516f9c5
    accuracy: 83.69
  bandlimited-noise:
    architecture: resnet20-bandlimited
    weights: https://raw.githubusercontent.com/adam-dziedzic/bandlimited-cnns/81aaa27f1dd9ea3d7d62b661dac40cac6c1ef77a/cnns/nnlib/robustness/pni/code/save/cifar10_noise_resnet20_robust_01input-01inner_160_SGD_train_layerwise_3e-4decay-no-adv-robust_acc_86-170.pth.tar
    sha256: 7ae07ff00b15122742d6c1c96d172332ce323e24893b36b4f2d08d4c994cc28c
    accuracy: 86.17
  bandlimited-noise-b:
    architecture: resnet20-bandlimited
    weights: https://raw.githubusercontent.com/adam-dziedzic/bandlimited-cnns/81aaa27f1dd9ea3d7d62b661dac40cac6c1ef77a/cnns/nnlib/robustness/pni/code/save/cifar10_noise_resnet20_robust_013_160_SGD_train_layerwise_3e-4decay-no-adv_roubst_net-acc-84-5.pth.tar
    sha256: e255c46de9ddf4ae7735e29d2596ed2b5c8c97e1c41a50fd474ceaae8761e37f
    accuracy: 84.5
  bandlimited-noise-strong:
    architecture: resnet20-bandlimited
    weights: https://raw.githubusercontent.com/adam-dziedzic/bandlimited-cnns/81aaa27f1dd9ea3d7d62b661dac40cac6c1ef77a/cnns/nnlib/robustness/pni/code/save/cifar10_noise_resnet20_robust_02_robustnet_acc_80-380.pth.tar
    sha256: 934337c18d6af2dc92941c67ee7251e4f765a1ad5ce38059b96f7a1699f70e4e
    accuracy: 80.38

cifar100:
  vit-base:
    huggingface: Ahmed9275/Vit-Cifar100
    group: normal
    layer: encoder.layer.4
    gflop: 35.1
  swin-tiny:
    huggingface: MazenAmria/swin-tiny-finetuned-cifar100
    group: normal
    layer: layers.1
    gflop: 8.98
  resnet20:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar100_resnet20
    revision: master
    group: normal
    layer: layer1
    accuracy: 68.83
    gflop: 0.0816
  vgg11-bn:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar100_vgg11_bn
    revision: master
    group: normal
    layer: features.6
    accuracy: 70.78
    gflop: 0.307
  mobilenetv2-x0-5:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar100_mobilenetv2_x0_5
    revision: master
    group: normal
    layer: features.1
    accuracy: 70.88
    gflop: 0.0562
  shufflenetv2-x0-5:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar100_shufflenetv2_x0_5
    revision: master
    group: normal
    layer: stage2
    accuracy: 67.82
    gflop: 0.022
  repvgg-a0:
    torch_hub: chenyaofo/pytorch-cifar-models:cifar100_repvgg_a0
    revision: master
    group: normal
    layer: stage1
    accuracy: 75.22
    gflop: 0.978
  densenet121-local:
    architecture: densenet121
    train: {epochs: 200, learning_rate: 0.1, batch_size: 128}
    group: normal
    layer: features.denseblock1
  senet18-local:
    architecture: senet18
    train: {epochs: 200, learning_rate: 0.1, batch_size: 128}
    group: normal
    layer: layer1
  inception-v3-local:
    architecture: inception-v3
    train: {epochs: 200, learning_rate: 0.1, batch_size: 128}
    group: normal
    layer: Mixed_5d
  convmixer-local:
    architecture: convmixer
    train: {epochs: 200, learning_rate: 0.1, batch_size: 128}
    group: normal
    layer: "4"
  clip:
    clip: RN50
    group: normal
    layer: layer1
    gflop: 12.2
  Wang2023Better_WRN-70-16:
    robustbench: cifar100/Linf/Wang2023Better_WRN-70-16
    group: linf
    layer: layer.0
    accuracy: 75.22
    gflop: 77.5
  Cui2023Decoupled_WRN-28-10:
    robustbench: cifar100/Linf/Cui2023Decoupled_WRN-28-10
    group: linf
    layer: layer.0
    accuracy: 73.85
    gflop: 10.5
  Bai2023Improving_edm:
    robustbench: cifar100/Linf/Bai2023Improving_edm
    group: linf
    layer: comp_model.models.0.body.block2
    accuracy: 85.21
    gflop: 117
  Debenedetti2022Light_XCiT-L12:
    robustbench: cifar100/Linf/Debenedetti2022Light_XCiT-L12
    group: linf
    layer: blocks.3
    accuracy: 70.76
    gflop: 12.4
  Jia2022LAS-AT_34_20:
    robustbench: cifar100/Linf/Jia2022LAS-AT_34_20
    group: linf
    layer: block1
    accuracy: 67.31
    gflop: 53.2
  Rade2021Helper_R18_ddpm:
    robustbench: cifar100/Linf/Rade2021Helper_R18_ddpm
    group: linf
    layer: layer_0
    accuracy: 61.5
    gflop: 1.21
  Diffenderfer2021Winning_LRR_CARD_Deck:
    robustbench: cifar100/corruptions/Diffenderfer2021Winning_LRR_CARD_Deck
    group: corruption
    skip: [na]
    accuracy: 79.93
    gflop: 26.6
  Modas2021PRIMEResNet18:
    robustbench: cifar100/corruptions/Modas2021PRIMEResNet18
    group: corruption
    layer: layer1
    accuracy: 77.6
    gflop: 1.11
  Hendrycks2020AugMix_ResNeXt:
    robustbench: cifar100/corruptions/Hendrycks2020AugMix_ResNeXt
    group: corruption
    layer: stage_1
    accuracy: 78.9
    gflop: 2.14
  Addepalli2022Efficient_WRN_34_10:
    robustbench: cifar100/corruptions/Addepalli2022Efficient_WRN_34_10
    group: corruption
    layer: block1
    accuracy: 68.75
    gflop: 13.3
  Gowal2020Uncovering_extra_Linf:
    robustbench: cifar100/corruptions/Gowal2020Uncovering_extra_Linf
    group: corruption
    layer: layer.0
    accuracy: 69.15
    gflop: 77.5
  Diffenderfer2021Winning_Binary:
    robustbench: cifar100/corruptions/Diffenderfer2021Winning_Binary
    group: corruption
    skip: [na]
    accuracy: 77.69
    gflop: 2.09
  white-box-baseline:
    robustbench: cifar100/Linf/Addepalli2022Efficient_WRN_34_10
    accuracy: 68.75
    gflop: 13.3
  pubdef-released:
    released: cifar100_wideresnet34-10_pubdef
    accuracy: 76.53
    gflop: 13.3

imagenet:
  resnet50:
    huggingface: microsoft/resnet-50
    group: normal
    layer: stages.0
    gflop: 8.18
  vit-base:
    huggingface: google/vit-base-patch16-224
    group: normal
    layer: encoder.layer.4
    gflop: 35.1
  swin-tiny:
    huggingface: microsoft/swin-tiny-patch4-window7-224
    group: normal
    layer: layers.1
    gflop: 8.98
  convnext-tiny:
    huggingface: facebook/convnext-tiny-224
    group: normal
    layer: stages.1
    gflop: 8.91
  efficientnet-b3:
    timm: efficientnet_b3.ra2_in1k
    group: normal
    layer: blocks.1
    gflop: 3.18
  inception-v3:
    timm: inception_v3.tv_in1k
    group: normal
    layer: Mixed_5d
    gflop: 11.4
  mnasnet:
    timm: mnasnet_100.rmsp_in1k
    group: normal
    layer: blocks.1
    gflop: 0.629
  mixer-b16:
    timm: mixer_b16_224.goog_in21k_ft_in1k
    group: normal
    layer: blocks.2
    gflop: 25.2
  rexnet:
    timm: rexnet_100.nav_in1k
    group: normal
    layer: features.3
    gflop: 0.797
  hrnet-w18:
    timm: hrnet_w18.ms_aug_in1k
    group: normal
    layer: stage2.0.branches.0
    gflop: 8.57
  mobilenetv3-large:
    timm: mobilenetv3_large_100.ra_in1k
    group: normal
    layer: blocks.1
    gflop: 0.433
  vgg11:
    timm: vgg11.tv_in1k
    group: normal
    skip: [na]
    gflop: 15.2
  Liu2023Comprehensive_Swin-B:
    robustbench: imagenet/Linf/Liu2023Comprehensive_Swin-B
    group: linf
    layer: layers.0
    accuracy: 76.16
    gflop: 30.9
  Singh2023Revisiting_ConvNeXt-T-ConvStem:
    robustbench: imagenet/Linf/Singh2023Revisiting_ConvNeXt-T-ConvStem
    group: linf
    layer: stages.1
    accuracy: 72.72
    gflop: 9.17
  Singh2023Revisiting_ViT-S-ConvStem:
    robustbench: imagenet/Linf/Singh2023Revisiting_ViT-S-ConvStem
    group: linf
    layer: blocks.4
    accuracy: 72.56
    gflop: 9.95
  Debenedetti2022Light_XCiT-S12:
    robustbench: imagenet/Linf/Debenedetti2022Light_XCiT-S12
    group: linf
    layer: blocks.3
    accuracy: 72.34
    gflop: 9.59
  Salman2020Do_50_2:
    robustbench: imagenet/Linf/Salman2020Do_50_2
    group: linf
    layer: layer1
    accuracy: 68.46
    gflop: 22.8
  Salman2020Do_R50:
    robustbench: imagenet/Linf/Salman2020Do_R50
    group: linf
    layer: layer1
    accuracy: 64.02
    gflop: 8.18
  Tian2022Deeper_DeiT-B:
    robustbench: imagenet/corruptions/Tian2022Deeper_DeiT-B
    group: corruption
    layer: blocks.2
    accuracy: 81.38
    gflop: 35.1
  Tian2022Deeper_DeiT-S:
    robustbench: imagenet/corruptions/Tian2022Deeper_DeiT-S
    group: corruption
    layer: blocks.2
    accuracy: 79.76
    gflop: 9.2
  Erichson2022NoisyMix_new:
    robustbench: imagenet/corruptions/Erichson2022NoisyMix_new
    group: corruption
    layer: layer1
    accuracy: 76.9
    gflop: 8.18
  Hendrycks2020Many:
    robustbench: imagenet/corruptions/Hendrycks2020Many
    group: corruption
    layer: layer1
    accuracy: 76.86
    gflop: 8.18
  Hendrycks2020AugMix:
    robustbench: imagenet/corruptions/Hendrycks2020AugMix
    group: corruption
    layer: layer1
    accuracy: 77.34
    gflop: 8.18
  Geirhos2018_SIN_IN:
    robustbench: imagenet/corruptions/Geirhos2018_SIN_IN
    group: corruption
    layer: layer1
    accuracy: 74.98
    gflop: 8.18
  white-box-baseline:
    robustbench: imagenet/Linf/Salman2020Do_R50
    accuracy: 64.02
    gflop: 8.18
  pubdef-released:
    released: imagenet_resnet50_pubdef
    accuracy: 78.65
    gflop: 8.18
  resnet50-v2:
    architecture: resnet50
    weights: https://download.pytorch.org/models/resnet50-11ad3fa6.pth
    input_size: 224
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
    classes: imagenet
    accuracy: 80.858
