"""What lies between Snakemake and the library: a run's settings, and the life of one job."""
