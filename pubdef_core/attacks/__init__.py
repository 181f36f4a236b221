"""Attacks as compositions of an objective, an input transform, a gradient filter and an update rule."""
