"""Turns the options of `pubdef run` into a command for Snakemake."""

import os
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import yaml

from pubdef.locations import WORKFLOW
from pubdef.run.settings import RESULTS_VARIABLE, STUDY_VARIABLE, locate
from pubdef.study.loading import load_study

PROFILES = WORKFLOW / "profiles"


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    results: Path


def config_of(args: Namespace) -> dict[str, str]:
    """Return the entries that were given after --config."""
    return dict(entry.split("=", 1) for entry in args.config if "=" in entry)


def places(args: Namespace) -> tuple[Path, Path]:
    """Return the study's file, and its results folder."""
    return locate(args.study, args.results or config_of(args).get("results", "results"))


def _profile(name: str) -> str:
    """A bare name is a shipped profile if there is one. `./slurm` is the user's own."""
    shipped = {folder.name for folder in PROFILES.iterdir()}
    if name in shipped:
        return str(PROFILES / name)
    return name


def _default_options() -> list[str]:
    """Spell the default profile out as options, since Snakemake would announce a profile."""
    options = ["--workflow-profile", "none"]
    for key, value in yaml.safe_load((PROFILES / "default/config.yaml").read_bytes()).items():
        if value is True:
            options.append(f"--{key}")
        else:
            options.append(f"--{key}={value}")
    return options


def _config_options(args: Namespace) -> list[str]:
    config = config_of(args)
    config.pop("results", None)
    if args.fail_below is not None:
        config["fail_below"] = f"{args.fail_below:f}"
    if not config:
        return []
    return ["--config", *(f"{key}={value}" for key, value in config.items())]


def _require_room(results: Path) -> None:
    """Write one byte. On a full disk, Snakemake would fail before our handlers are in place."""
    with tempfile.TemporaryFile(dir=results, buffering=0) as probe:
        probe.write(b"\0")


def prepare(args: Namespace) -> Launch:
    """Check the study, make its results folder, and return the command that runs it."""
    file, results = places(args)
    load_study(file)  # First, so that a bad study leaves no folder behind.
    results.mkdir(parents=True, exist_ok=True)
    _require_room(results)

    command = [sys.executable, "-P", "-m", "snakemake", *_default_options(), *_config_options(args)]
    for name in args.profile:
        command += ["--profile", _profile(name)]
    if args.cores or not args.profile:
        command += ["--cores", args.cores or "all"]
    command += ["--snakefile", str(WORKFLOW / "Snakefile"), "--directory", str(results)]
    command += [word for word in args.config if "=" not in word]  # Targets that were typed after --config.
    command += args.passed_on
    # Not as --config, whose values Snakemake reads as YAML and hands to a cluster's shell.
    environment = os.environ | {STUDY_VARIABLE: str(file), RESULTS_VARIABLE: str(results)}
    return Launch(command, environment, results)
