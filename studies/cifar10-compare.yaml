# The authors' released PubDef and the published adversarial baseline, under the paper's sources and attacks.
# To set your defense beside them, write a study that extends this one and names it under `defenses`.
extends: cifar10
title: CIFAR-10 beside the released models

data: {test_size: 1000}

defenses:
  replace: true
  adversarial: {method: pretrained, model: {catalogue: cifar10/white-box-baseline}}
  pubdef: {method: pretrained, model: {catalogue: cifar10/pubdef-released}}

game: null
ablations: null
queries: null
