# The long ensemble attack against plain M-PGD. docs/findings.md says what belongs in data/ beside this file.
title: Targeted attacks from an ensemble
data: {folder: data/photos, labels: data/photos/labels.csv, classes: imagenet, test_size: 20}
epsilon: 16/255
steps: 10
attacks:
  - {name: mpgd-target-random, sources: [ensemble]}
  - {name: long-ti-dim-target-random, sources: [ensemble]}
white_box: false

sources:
  resnet18: {timm: resnet18.a1_in1k}
  mobilenet: {timm: mobilenetv3_large_100.ra_in1k}
  hf-resnet18: {huggingface: microsoft/resnet-18}
  ensemble: {ensemble: [resnet18, mobilenet, hf-resnet18]}
defenses:
  resnet50: {method: pretrained, model: {timm: resnet50.a1_in1k}}
  swin-tiny: {method: pretrained, model: {huggingface: microsoft/swin-tiny-patch4-window7-224}}
