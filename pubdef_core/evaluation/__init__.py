"""Stored predictions, and every figure that derives from them."""
