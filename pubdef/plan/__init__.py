"""Answers to what the rules ask of a study. Snakemake owns the graph, and nothing here imports torch."""
