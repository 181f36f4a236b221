# Sets a defense of your own beside PubDef. Change `smoke` to `demo`, and the source, for a real comparison.
extends: smoke
title: A defense of my own
defenses:
  replace: true
  pubdef: {method: pubdef}
  mine: {method: custom, loss: "ideas.py:consistency", options: {weight: 3}, against: [normal-a]}
game: null
queries: null
