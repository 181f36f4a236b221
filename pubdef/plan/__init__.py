"""Turns a study into its jobs. Nothing here imports torch, so a dry run is quick.

`results.make_plan` is the place to start reading.
"""
