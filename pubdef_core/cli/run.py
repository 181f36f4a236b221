"""Run a study, or go on with one that was interrupted.

Targets and other options after STUDY go to Snakemake: -n for a dry run, --keep-going, and so on.
"""

import argparse
import os
import sys
import tempfile
from typing import NoReturn

from pubdef_core.locations import WORKFLOW
from pubdef_core.running.settings import RESULTS_VARIABLE, STUDY_VARIABLE, locate
from pubdef_core.study.loading import load_study

PROFILES = WORKFLOW / "profiles"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a ready study's name, or a study file")
    parser.add_argument("--cores", "-c", metavar="N", help="how many cores to use (default: all)")
    parser.add_argument("--results", metavar="DIR", help="the output goes to DIR/<study> (default: results)")
    parser.add_argument(
        "--profile", action="append", default=[], help="slurm, gpus, or a Snakemake profile of your own"
    )
    parser.add_argument(
        "--config",
        "-C",
        action="extend",
        nargs="*",
        default=[],
        metavar="KEY=VALUE",
        help="how to run: device, jobs_per_gpu, max_runtime, work_ahead",
    )
    parser.set_defaults(passed_on=[])


def _profile(name: str) -> str:
    """A bare name is a shipped profile if there is one. `./slurm` is the user's own."""
    return str(PROFILES / name) if name in {folder.name for folder in PROFILES.iterdir()} else name


def main(args: argparse.Namespace) -> NoReturn:
    config = dict(entry.split("=", 1) for entry in args.config if "=" in entry)
    targets = [entry for entry in args.config if "=" not in entry]
    configured = config.pop("results", "results")
    file, results = locate(args.study, args.results or configured)
    load_study(file)  # A bad study leaves no folder behind.
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=results, buffering=0) as probe:
        probe.write(b"\0")  # On a full disk Snakemake would fail before our handlers are in place.

    command = [sys.executable, "-P", "-m", "snakemake"]
    if config:
        command += ["--config", *(f"{key}={value}" for key, value in config.items())]
    for name in args.profile:
        command += ["--profile", _profile(name)]
    if args.cores or not args.profile:
        command += ["--cores", args.cores or "all"]
    command += ["--snakefile", str(WORKFLOW / "Snakefile"), "--directory", str(results)]
    # Not as --config, whose values Snakemake reads as YAML and hands to a cluster's shell.
    paths = {STUDY_VARIABLE: str(file), RESULTS_VARIABLE: str(results)}
    os.execve(sys.executable, [*command, *targets, *args.passed_on], os.environ | paths)
