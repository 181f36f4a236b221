"""Run a study, or go on with one that was interrupted.

Targets and other options after STUDY go to Snakemake: -n for a dry run, --keep-going, and so on.
"""

import argparse
import json
import math
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from pubdef.cli.claim import Claim
from pubdef.cli.launch import Launch, config_of, places, prepare
from pubdef.credentials import scrub
from pubdef.report.console import VERDICT, closing_words, read_verdict
from pubdef.run import lifeline
from pubdef.run.results_folder import GATE, is_provisional, require_own
from pubdef.run.settings import Settings
from pubdef.study.threshold import check_threshold
from pubdef_core.errors import PubDefError
from pubdef_core.progress import say
from pubdef_core.validation import validate

FAILED = 3
"""The exit status of a run that does not pass its gate."""
UNFINISHED = 4
"""The exit status if the time ran out before there was any verdict."""
GATE_RECORDS = (VERDICT, "tables/junit.xml", "tables/model-card.md", "report.html")
"""They say whether a model passed, so the last run's must not outlive the start of this one."""
DRY_RUN = re.compile(r"--dry.*|-[kpqwFf]*n[kpqwFf]*")
"""Snakemake's --dry-run, or its -n among other short flags."""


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
    """Add the options that `run` and `audit` share."""
    parser.add_argument(
        "--fail-below",
        type=_percent,
        metavar="PERCENT",
        help=f"exit with status {FAILED} unless the worst case is clearly above this accuracy, such as 50, "
        "and the figures can be trusted",
    )
    parser.add_argument(
        "--time-limit", type=_minutes, metavar="MINUTES", help="stop after this long, with the verdict so far"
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


def _threshold(args: argparse.Namespace) -> float | None:
    """Return the gate's threshold, whether it is given as --fail-below or after --config."""
    configured = config_of(args).get("fail_below")
    if args.fail_below is not None or configured is None:
        return args.fail_below
    return validate(Settings, {"fail_below": configured}).fail_below


def is_dry(args: argparse.Namespace) -> bool:
    dry = any(DRY_RUN.fullmatch(word) for word in args.passed_on)
    if dry and args.fail_below is not None:
        raise PubDefError("--fail-below needs a real run, and not a dry one.")
    return dry


def _show_stop(args: argparse.Namespace, results: Path, cause: str) -> None:
    """Print the verdict so far, and the way to go on. A final verdict in the results is an earlier run's."""
    if is_provisional(results):
        print(closing_words(results), flush=True)
    else:
        cause += " before there was a verdict"
    command = scrub(shlex.join(["pubdef", *args.words]))
    say(f"\nStopped {cause}. Finished work is kept, and this goes on from there:\n{command}")


def _seconds_left(args: argparse.Namespace) -> float | None:
    if args.time_limit is None:
        return None
    return max(0, 60 * args.time_limit - (time.monotonic() - args.started))


def _run(args: argparse.Namespace, launch: Launch) -> int:
    """Run Snakemake until it ends, the user stops it, or the time is up."""
    try:
        return lifeline.run(launch.command, launch.environment, _seconds_left(args))
    except KeyboardInterrupt:
        _show_stop(args, launch.results, "on request")
        raise
    except subprocess.TimeoutExpired:
        _show_stop(args, launch.results, "at the time limit")
    threshold = _threshold(args)
    if threshold is not None:
        say(f"It does not pass --fail-below {threshold:g}, since the search has not ended.")
        return FAILED
    if is_provisional(launch.results):
        return 0
    return UNFINISHED


def _withdraw_gate_records(results: Path) -> None:
    for name in GATE_RECORDS:
        (results / name).unlink(missing_ok=True)


def _gate_status(results: Path, threshold: float) -> int:
    """Print whether the verdict passes, and return that as an exit status."""
    verdict = read_verdict(results)
    if not verdict or verdict.get("fail_below") != threshold:
        raise PubDefError("--fail-below needs the verdict, which these targets do not make. Leave them out.")
    if verdict["passed"]:
        print(*verdict["reasons"], f"It passes --fail-below {threshold:g}.", file=sys.stderr)
        return 0
    print(*verdict["reasons"], f"It does not pass --fail-below {threshold:g}.", file=sys.stderr)
    return FAILED


def _run_to_gate(args: argparse.Namespace, launch: Launch) -> int:
    """Run, and make the verdict the exit status if there is a threshold."""
    recorded = launch.results / GATE  # The run writes it, since a profile or a config file may set the gate.
    recorded.unlink(missing_ok=True)
    status = _run(args, launch)
    threshold = json.loads(recorded.read_bytes()) if recorded.exists() else _threshold(args)
    if status or threshold is None:
        return status
    return _gate_status(launch.results, threshold)


def to_verdict(args: argparse.Namespace) -> int:
    """Run, print the verdict even if nothing has changed, and apply the gate."""
    launch = prepare(args)
    _withdraw_gate_records(launch.results)
    return _run_to_gate(args, launch)


def dry_run(args: argparse.Namespace) -> int:
    launch = prepare(args)
    return lifeline.run(launch.command, launch.environment)


def main(args: argparse.Namespace) -> int:
    if is_dry(args):
        return dry_run(args)
    file, results = places(args)
    require_own(file, results)
    with Claim(results) as claim:
        if claim.is_held and _threshold(args) is not None:  # Before the study is read, which may fail.
            _withdraw_gate_records(results)
        launch = prepare(args)
        claim.take()
        return _run_to_gate(args, launch)
