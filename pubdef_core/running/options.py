"""Two things that Snakemake does not tell a workflow, read from its command line and its profiles."""

import os
import re
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

import yaml


def forced(arguments: Sequence[str]) -> list[str]:
    """The rules and outputs that may have been forced. `*` stands for all."""
    if any(re.fullmatch(r"--forcea.*|-[kpqw]*F.*", word) for word in arguments):
        return ["*"]
    if not any(re.fullmatch(r"--force(r.*)?|-[kpqw]*[fR].*", word) for word in arguments):
        return []
    named = (re.sub(r"^(--forcer\w*=|-[kpqw]*R)", "", word) for word in arguments)
    return [os.path.relpath(word) for word in named if word]


def submits(arguments: Sequence[str]) -> bool:
    """Whether jobs go to a cluster. A profile that is given by name alone is taken to be a cluster's."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--executor", "-e")
    parser.add_argument("--profile", action="append")
    given = parser.parse_known_args(arguments)[0]
    executor = None
    for profile in map(Path, given.profile or filter(None, [os.environ.get("SNAKEMAKE_PROFILE")])):
        files = [profile] if profile.is_file() else list(profile.glob("config*.yaml"))
        for settings in [yaml.safe_load(file.read_bytes()) or {} for file in files] or [{"executor": "any"}]:
            executor = settings.get("executor", executor)
    return (given.executor or executor) not in (None, "local", "dryrun", "touch")
