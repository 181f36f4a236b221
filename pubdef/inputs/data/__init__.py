"""Reads folders, tables, archives and named data sets as splits of uint8 images."""
