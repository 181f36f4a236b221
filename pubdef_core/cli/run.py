"""Run a study, or go on with one that was interrupted.

Targets and other options after STUDY go to Snakemake: -n for a dry run, --keep-going, and so on.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

from pubdef_core.errors import PubDefError
from pubdef_core.locations import WORKFLOW
from pubdef_core.report.console import VERDICT
from pubdef_core.running.settings import RESULTS_VARIABLE, STUDY_VARIABLE, locate
from pubdef_core.study.loading import load_study

FAILED = 3
PROFILES = WORKFLOW / "profiles"
FAMILIES = {
    "fetch_model": "fetch_source fetch_defense fetch_init",
    "train": "train_source train_defense train_game_defender train_part train_ablation train_twin"
    " train_tuned_twin",
    "attack": "attack_test_images attack_validation_images attack_training_images attack_defense attack_shard"
    " attack_for_paper attack_heat attack_public_images attack_from_twin",
    "score": "score_defense score_candidate score_game_defender score_for_paper score_heat score_sweep",
}
RULE_OPTIONS = (
    *("-R", "--forcerun", "-U", "--until", "-O", "--omit-from", "-P", "--prioritize"),
    *("--set-resources", "--set-threads", "--allowed-rules", "--groups"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a ready study's name, or a study file")
    add_options(parser)


def _percent(text: str) -> float:
    if not 0 <= (value := float(text.removesuffix("%"))) <= 100:
        raise argparse.ArgumentTypeError("give a percentage from 0 to 100")
    return value


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-below",
        type=_percent,
        metavar="PERCENT",
        help=f"exit with {FAILED} if the worst case is lower, or if the audit is too weak to trust",
    )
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


def _with_families(words: list[str]) -> list[str]:
    """Where an option names one of the `FAMILIES`, it means each of that family's rules."""
    expanded, naming_rules = [], False
    for word in words:
        family = re.split("[:=]", word)[0]
        naming_rules = word in RULE_OPTIONS if word.startswith("-") else naming_rules
        expanded += (
            [rule + word.removeprefix(family) for rule in FAMILIES[family].split()]
            if naming_rules and family in FAMILIES
            else [word]
        )
    return expanded


def snakemake(
    file: Path, results: Path, options: list[str], rest: list[str]
) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. It spells the default profile out, which Snakemake would announce."""
    defaults = yaml.safe_load((PROFILES / "default/config.yaml").read_bytes())
    command = [sys.executable, "-P", "-m", "snakemake", "--workflow-profile", "none"]
    command += [f"--{key}" if value is True else f"--{key}={value}" for key, value in defaults.items()]
    command += [*options, "--snakefile", str(WORKFLOW / "Snakefile"), "--directory", str(results), *rest]
    # Not as --config, whose values Snakemake reads as YAML and hands to a cluster's shell.
    return command, os.environ | {STUDY_VARIABLE: str(file), RESULTS_VARIABLE: str(results)}


def _command(args: argparse.Namespace) -> tuple[list[str], dict[str, str]]:
    config = dict(entry.split("=", 1) for entry in args.config if "=" in entry)
    targets = [entry for entry in args.config if "=" not in entry]
    configured = config.pop("results", "results")
    file, results = locate(args.study, args.results or configured)
    load_study(file)  # A bad study leaves no folder behind.
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=results, buffering=0) as probe:
        probe.write(b"\0")  # On a full disk Snakemake would fail before our handlers are in place.

    options = ["--config", *(f"{key}={value}" for key, value in config.items())] if config else []
    for name in args.profile:
        options += ["--profile", _profile(name)]
    if args.cores or not args.profile:
        options += ["--cores", args.cores or "all"]
    return snakemake(file, results, options, [*targets, *_with_families(args.passed_on)])


def _failure(verdict: dict[str, Any], judged: list[str] | None, threshold: float) -> str | None:
    if not verdict["trusted"]:
        return "The audit is too weak to trust"
    for name in judged or verdict["defenses"]:
        if (worst := verdict["defenses"][name]["worst"]) is None:
            return f"No transfer attack was run on {name}"
        if worst < threshold:
            return f"The worst case of {name} is {worst:g}%"
    return None


def to_verdict(args: argparse.Namespace, judged: list[str] | None = None) -> int:
    """Run, and hold the `judged` defenses, by default all, to `--fail-below`."""
    command, environment = _command(args)
    file = Path(environment[RESULTS_VARIABLE], VERDICT)
    if not {"-n", "--dry-run", "--dryrun"} & set(args.passed_on):
        file.unlink(missing_ok=True)  # So this run writes and prints it, even if nothing has changed.
    elif args.fail_below is not None:
        raise PubDefError("--fail-below needs a real run, and not a dry one.")
    with subprocess.Popen(command, env=environment) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    if process.returncode or args.fail_below is None:
        return process.returncode
    if not file.exists():
        raise PubDefError("--fail-below needs the verdict, which these targets do not make. Leave them out.")
    failure = _failure(json.loads(file.read_bytes()), judged, args.fail_below)
    outcome = f"{failure}, so it does not pass" if failure else "The worst case passes"
    print(f"{outcome} --fail-below {args.fail_below:g}.", file=sys.stderr)
    return FAILED if failure else 0


def main(args: argparse.Namespace) -> int:
    if args.fail_below is None:
        os.execve(sys.executable, *_command(args))
    return to_verdict(args)
