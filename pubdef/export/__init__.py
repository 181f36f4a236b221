"""Stores and models in forms that other programs read."""
