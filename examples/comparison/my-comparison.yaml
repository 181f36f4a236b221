# Sets your attack, your defense and your network beside the built-in ones.
extends: smoke
title: My ideas side by side
attacks:
  - mpgd
  - mpgd-decoy-runner-up
  - {name: noisy-margin, function: "../attack/ideas.py:noisy_margin", options: {steps: 5}}
training: {architecture: "nets.py:SmoothNet"}
defenses:
  replace: true
  undefended: {method: standard}
  mine: {method: custom, loss: "../defense/ideas.py:consistency", options: {weight: 3}, against: [normal-a]}
game: null
queries: null
