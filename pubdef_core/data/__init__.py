"""Data sets into uint8 stores, and batches out of them."""
