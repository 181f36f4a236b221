# An audit that is mostly its white-box check. docs/findings.md says what belongs in data/ beside this file.
data: {folder: data/photos, labels: data/photos/labels.csv, classes: imagenet, test_size: 24}
epsilon: 16/255
steps: 10
attacks: [mpgd]
sources:
  resnet18: {timm: resnet18.a1_in1k}
defenses:
  resnet50: {method: pretrained, model: {timm: resnet50.a1_in1k}}
