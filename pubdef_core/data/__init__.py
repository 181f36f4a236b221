"""Stores of images and perturbations on disk, and augmented training batches from them."""
