"""Defenses as losses on a batch, and the one loop that trains them."""
