# The committed PubDef model, and three defenses of cifar10-small, under the audit's stronger attacker.
extends: cifar10-small
title: CIFAR-10 under escalation
escalate: true
white_box: false

defenses:
  undefended: null
  pubdef-best: null
  committed:
    method: pretrained
    ancestor: false
    model:
      architecture: airbench-narrow
      weights: ../models/cifar10-pubdef/weights.safetensors
      mean: [0.45]
      std: [1]
