"""Snakemake, believing in two GPUs. Its jobs find none, and compute on the CPU."""

from unittest.mock import patch

from snakemake.cli import main

if __name__ == "__main__":
    with patch("pubdef_core.running.gpus._count", return_value=2):
        main()
