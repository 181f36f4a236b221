# Popular public backbones, among which `pubdef audit` looks for a model's ancestor.
# A family is tried if the model has at least its `shapes`: so many weight matrices of ROWSxCOLUMNS.
# A name with a slash is a Hugging Face repository, and any other is timm's.

# The unlike backbones that every audit attacks from, except the one in the ancestor's family.
defaults:
  resnet: resnet18.a1_in1k
  mobilenet: mobilenetv3_large_100.ra_in1k
  vit: vit_tiny_patch16_224.augreg_in21k_ft_in1k

families:
  resnet18:
    megabytes: 47
    shapes: {512x4608: 3, 256x2304: 3, 128x1152: 3}
    models: [resnet18.a1_in1k, resnet18.tv_in1k, microsoft/resnet-18]
  resnet34:
    megabytes: 87
    shapes: {256x2304: 11, 512x4608: 5, 128x1152: 7}
    models: [resnet34.a1_in1k, resnet34.tv_in1k]
  resnet50:
    megabytes: 102
    shapes: {256x2304: 6, 512x4608: 3, 1024x256: 6}
    models: [resnet50.a1_in1k, resnet50.tv2_in1k, resnet50.tv_in1k, microsoft/resnet-50]
  resnet101:
    megabytes: 178
    shapes: {256x2304: 23, 1024x256: 23, 256x1024: 22}
    models: [resnet101.a1h_in1k, resnet101.tv2_in1k, resnet101.tv_in1k]
  densenet121:
    megabytes: 32
    shapes: {32x1152: 58, 512x1024: 1, 128x992: 2}
    models: [densenet121.ra_in1k, densenet121.tv_in1k]
  vgg16:
    megabytes: 553
    shapes: {512x4608: 5, 256x2304: 2, 512x2304: 1}
    models: [vgg16.tv_in1k]
  mobilenet-v2:
    megabytes: 14
    shapes: {960x160: 3, 160x960: 2, 576x96: 3}
    models: [mobilenetv2_100.ra_in1k, google/mobilenet_v2_1.0_224]
  mobilenet-v3-large:
    megabytes: 22
    shapes: {960x160: 3, 240x960: 2, 960x240: 2}
    models: [mobilenetv3_large_100.ra_in1k]
  mobilenet-v3-small:
    megabytes: 10
    shapes: {576x96: 3, 144x576: 2, 576x144: 2}
    models: [mobilenetv3_small_100.lamb_in1k]
  efficientnet-b0:
    megabytes: 21
    shapes: {1152x192: 4, 192x1152: 3, 48x1152: 4}
    models: [efficientnet_b0.ra_in1k, tf_efficientnet_b0.ns_jft_in1k]
  convnext-tiny:
    megabytes: 114
    shapes: {1536x384: 9, 384x1536: 9, 3072x768: 3}
    models: [convnext_tiny.in12k_ft_in1k, convnext_tiny.fb_in1k, convnext_tiny.fb_in22k_ft_in1k]
  swin-tiny:
    megabytes: 113
    shapes: {384x384: 24, 768x768: 8, 1536x384: 6}
    models: [microsoft/swin-tiny-patch4-window7-224]
  vit-tiny:
    megabytes: 23
    shapes: {192x192: 48, 768x192: 12, 192x768: 12}
    models: [vit_tiny_patch16_224.augreg_in21k_ft_in1k, deit_tiny_patch16_224.fb_in1k]
  vit-small:
    megabytes: 88
    shapes: {384x384: 48, 1536x384: 12, 384x1536: 12}
    models:
      [facebook/dinov2-small, vit_small_patch16_224.augreg_in21k_ft_in1k,
       deit_small_patch16_224.fb_in1k, vit_small_patch16_224.dino]
  vit-base:
    megabytes: 346
    shapes: {768x768: 48, 3072x768: 12, 768x3072: 12}
    models:
      [google/vit-base-patch16-224, vit_base_patch16_224.augreg2_in21k_ft_in1k,
       facebook/dinov2-base, vit_base_patch16_clip_224.openai]
