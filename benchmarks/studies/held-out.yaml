# The demo's four main defenses against sources and attacks that none of them was trained or tuned on.
extends: demo
title: Held-out sources and decoy rules
game: null
white_box: false
escalate: true

sources:
  ensemble: {ensemble: [normal-lenet, linf-mlp, l2-mixer, corruption-mlp]}
attacks:
  [pgd, mpgd, pregradient, di, ti, admix, na, ni-si-ti-dim, ni-admix-ti-dim, apgd-ce, apgd-dlr,
   mpgd-decoy-runner-up, mpgd-decoy-random, mpgd-target-runner-up, mpgd-mixed, mpgd-reversed, feature, noise,
   mpgd-decoy-least-likely, mpgd-target-random, mpgd-joint-runner-up, mpgd-shrunken, di-decoy-runner-up,
   {name: mpgd-patches, method: blend, of: {mpgd: 1, mpgd-decoy-runner-up: 1}, combine: patches},
   {method: bsr, sources: [normal-lenet]}, {method: mef, sources: [normal-lenet]}]

defenses:
  pubdef-at: null
  random-pool: null
  trs: null
  dverge: null
  hardened-rounds:
    method: pubdef-hardened
    decoy_share: 0.35
    rounds: 2
    round_epochs: 2
    validation_sources: [normal-convnet, linf-convnet, l2-convnet, corruption-resnet]
