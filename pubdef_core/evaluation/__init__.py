"""Stored predictions, tests of significance, and the game between defender and attacker."""
