"""Reads a user's images, and loads models from any origin as Classifiers."""
