# Five hub models attack one another. docs/findings.md says what belongs in data/ beside this file.
title: Five hub models on 100 photographs
data: {folder: data/photos, labels: data/photos/labels.csv, classes: imagenet, test_size: 100}
epsilon: 8/255
steps: 10
attacks: [mpgd]
white_box: false

sources:
  resnet18: &resnet18 {timm: resnet18.a1_in1k}
  resnet50: &resnet50 {timm: resnet50.a1_in1k}
  hf-resnet50: &hf-resnet50 {huggingface: microsoft/resnet-50}
  swin-tiny: &swin-tiny {huggingface: microsoft/swin-tiny-patch4-window7-224}
  vit-base: &vit-base {huggingface: google/vit-base-patch16-224}
defenses:
  resnet18: {method: pretrained, model: *resnet18}
  resnet50: {method: pretrained, model: *resnet50}
  hf-resnet50: {method: pretrained, model: *hf-resnet50}
  swin-tiny: {method: pretrained, model: *swin-tiny}
  vit-base: {method: pretrained, model: *vit-base}
