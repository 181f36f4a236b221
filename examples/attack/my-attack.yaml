# Sets an attack of your own beside M-PGD. Change `smoke` to `demo` for figures that mean something.
extends: smoke
title: An attack of my own
attacks:
  - mpgd
  - mpgd-decoy-runner-up
  - {name: noisy-margin, function: "ideas.py:noisy_margin", options: {steps: 5}}
defenses: {replace: true, undefended: {method: standard}}
game: null
queries: null
