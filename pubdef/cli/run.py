"""Run a study, or go on with one that was interrupted.

Targets and other options after STUDY go to Snakemake: -n for a dry run, --keep-going, and so on.
"""

import argparse
import json
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from pubdef.credentials import scrub
from pubdef.locations import WORKFLOW
from pubdef.report.console import VERDICT, closing_words
from pubdef.run import lifeline
from pubdef.run.results_folder import GATE, is_provisional, lock, require_own
from pubdef.run.settings import RESULTS_VARIABLE, STUDY_VARIABLE, Settings, locate
from pubdef.study.loading import load_study
from pubdef.study.threshold import check_threshold
from pubdef_core.errors import PubDefError
from pubdef_core.progress import say
from pubdef_core.validation import validate

FAILED = 3
UNFINISHED = 4
"""The time ran out before there was any verdict."""
GATE_RECORDS = (VERDICT, "tables/junit.xml", "tables/model-card.md", "report.html")
"""They say whether a model passed, so the last run's must not outlive the start of this one."""
PROFILES = WORKFLOW / "profiles"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a ready study's name, or a study file")
    add_options(parser)


def _percent(text: str) -> float:
    try:
        return check_threshold(float(text.removesuffix("%")))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _minutes(text: str) -> float:
    minutes = float(text)
    if not 0 < minutes < math.inf:
        raise argparse.ArgumentTypeError("give a number of minutes above 0")
    return minutes


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-below",
        type=_percent,
        metavar="PERCENT",
        help=f"exit with {FAILED} unless the worst case is clearly this high, and the audit can be trusted",
    )
    parser.add_argument(
        "--time-limit", type=_minutes, metavar="MINUTES", help="stop then, with a provisional verdict"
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
        help="how to run: device, jobs_per_gpu, max_runtime, gpu_partition, cpu_partition, work_ahead",
    )
    parser.set_defaults(passed_on=[])


def _profile(name: str) -> str:
    """A bare name is a shipped profile if there is one. `./slurm` is the user's own."""
    return str(PROFILES / name) if name in {folder.name for folder in PROFILES.iterdir()} else name


def _config(args: argparse.Namespace) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in args.config if "=" in entry)


def _places(args: argparse.Namespace) -> tuple[Path, Path]:
    """The study's file, and its results folder."""
    return locate(args.study, args.results or _config(args).get("results", "results"))


def _command(args: argparse.Namespace) -> tuple[list[str], dict[str, str]]:
    config = _config(args)
    targets = [entry for entry in args.config if "=" not in entry]
    config.pop("results", None)
    if args.fail_below is not None:
        config["fail_below"] = f"{args.fail_below:f}"
    file, results = _places(args)
    load_study(file)  # A bad study leaves no folder behind.
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=results, buffering=0) as probe:
        probe.write(b"\0")  # On a full disk Snakemake would fail before our handlers are in place.

    # The default profile is spelled out, since Snakemake would announce it.
    defaults = yaml.safe_load((PROFILES / "default/config.yaml").read_bytes())
    options = [sys.executable, "-P", "-m", "snakemake", "--workflow-profile", "none"]
    options += [f"--{key}" if value is True else f"--{key}={value}" for key, value in defaults.items()]
    options += ["--config", *(f"{key}={value}" for key, value in config.items())] if config else []
    for name in args.profile:
        options += ["--profile", _profile(name)]
    if args.cores or not args.profile:
        options += ["--cores", args.cores or "all"]
    options += [
        "--snakefile",
        str(WORKFLOW / "Snakefile"),
        "--directory",
        str(results),
        *targets,
        *args.passed_on,
    ]
    # Not as --config, whose values Snakemake reads as YAML and hands to a cluster's shell.
    return options, os.environ | {STUDY_VARIABLE: str(file), RESULTS_VARIABLE: str(results)}


def _threshold(args: argparse.Namespace) -> float | None:
    """The gate, whether it is given as --fail-below or after --config."""
    configured = _config(args).get("fail_below")
    if args.fail_below is not None or configured is None:
        return args.fail_below
    return validate(Settings, {"fail_below": configured}).fail_below


def is_dry(args: argparse.Namespace) -> bool:
    dry = any(re.fullmatch(r"--dry.*|-[kpqwFf]*n[kpqwFf]*", word) for word in args.passed_on)
    if dry and args.fail_below is not None:
        raise PubDefError("--fail-below needs a real run, and not a dry one.")
    return dry


@contextmanager
def owning(results: Path) -> Iterator[None]:
    """From before a study is written until its verdict is read, no other command has the results."""
    with lock(results, "command"):
        with lock(results, "run"):  # Plain Snakemake takes only this one.
            pass
        yield


def _show_stop(args: argparse.Namespace, results: Path, cause: str) -> None:
    """The verdict so far, and the way to go on. A final verdict in the results is an earlier run's."""
    if is_provisional(results):
        print(closing_words(results), flush=True)
    else:
        cause += " before there was a verdict"
    command = scrub(shlex.join(["pubdef", *args.words]))
    say(f"\nStopped {cause}. Finished work is kept, and this goes on from there:\n{command}")


def _launch(args: argparse.Namespace, command: list[str], environment: dict[str, str]) -> int:
    """Run Snakemake until it ends, the user stops it, or the time is up."""
    results = Path(environment[RESULTS_VARIABLE])
    seconds = args.time_limit and max(0, 60 * args.time_limit - (time.monotonic() - args.started))
    try:
        return lifeline.run(command, environment, seconds)
    except KeyboardInterrupt:
        _show_stop(args, results, "on request")
        raise
    except subprocess.TimeoutExpired:
        _show_stop(args, results, "at the time limit")
        if _threshold(args) is not None:
            say(f"It does not pass --fail-below {_threshold(args):g}, since the search has not ended.")
            return FAILED
        return 0 if is_provisional(results) else UNFINISHED


def _withdraw_gate_records(results: Path) -> None:
    for name in GATE_RECORDS:
        (results / name).unlink(missing_ok=True)


def _to_gate(args: argparse.Namespace, command: list[str], environment: dict[str, str]) -> int:
    """Run, and make the verdict the exit status. A profile or a config file may have set the gate."""
    results = Path(environment[RESULTS_VARIABLE])
    (results / GATE).unlink(missing_ok=True)
    status = _launch(args, command, environment)
    threshold = json.loads((results / GATE).read_bytes()) if (results / GATE).exists() else _threshold(args)
    if status or threshold is None:
        return status
    verdict = json.loads((results / VERDICT).read_bytes()) if (results / VERDICT).exists() else {}
    if verdict.get("fail_below") != threshold:
        raise PubDefError("--fail-below needs the verdict, which these targets do not make. Leave them out.")
    outcome = "It passes" if verdict["passed"] else "It does not pass"
    print(*verdict["reasons"], f"{outcome} --fail-below {threshold:g}.", file=sys.stderr)
    return 0 if verdict["passed"] else FAILED


def to_verdict(args: argparse.Namespace) -> int:
    """Run, print the verdict even if nothing has changed, and apply the gate."""
    command, environment = _command(args)
    _withdraw_gate_records(Path(environment[RESULTS_VARIABLE]))
    return _to_gate(args, command, environment)


def to_targets(args: argparse.Namespace) -> int:
    return lifeline.run(*_command(args))


def main(args: argparse.Namespace) -> int:
    if is_dry(args):
        return to_targets(args)
    file, results = _places(args)
    require_own(file, results)
    with ExitStack() as stack:
        existed = results.exists()
        if existed:
            stack.enter_context(owning(results))
            if _threshold(args) is not None:  # Before the study is read, which may fail.
                _withdraw_gate_records(results)
        command, environment = _command(args)
        if not existed:
            stack.enter_context(owning(results))
        return _to_gate(args, command, environment)
