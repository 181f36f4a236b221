"""A study as jobs: what each one reads, writes and costs. Nothing here imports torch."""
