"""The life of one job: take the rule's arguments, and reuse, resume or compute its output."""

import gc
import json
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from filelock import FileLock
from pydantic import TypeAdapter

from pubdef_core import artifacts
from pubdef_core.disk import no_room
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest
from pubdef_core.running import gpus, torchrun
from pubdef_core.running.context import PRIVATE, Context
from pubdef_core.running.staleness import withdraw_reports
from pubdef_core.study.data import Task
from pubdef_core.study.identity import paths_in, released_settings

KEPT = PRIVATE / "kept"
"""Hard links to the artifacts that a run began with, since Snakemake deletes an output before its job."""


@cache
def load(function: str) -> Callable[..., Any]:
    gc.disable()  # Importing torch makes a million objects that live for good.
    try:
        return resolve_name(function)
    finally:
        gc.freeze()
        gc.enable()


class Job:
    """`params` are the rule's, a JSON line each. All but the one named `job` decide the result."""

    def __init__(self, function: str, rule: str, params: str) -> None:
        lines = [json.loads(line) for line in params.splitlines()]
        self.function, self.rule, self.params = function, rule, params
        (self.facts,) = [line["job"] for line in lines if isinstance(line, dict) and "job" in line]
        self.settings = [line for line in lines if line != {"job": self.facts}]
        self.output = Path(self.facts["output"])
        named = {k: value for line in self.settings if isinstance(line, dict) for k, value in line.items()}
        self.given = self.facts["inputs"] | named | self.facts["located"]
        if self.given.get("shards"):
            self.function = "pubdef_core.data.writer:merge_shards"
        # A check of accuracy lets a job go ahead, and has no other say in its result.
        inputs = [paths for name, paths in self.facts["inputs"].items() if name not in ("checks", "records")]
        self.inputs = [path for paths in inputs for path in ([paths] if isinstance(paths, str) else paths)]

    def arguments(self) -> dict[str, Any]:
        """Those that the function takes, as the types that it declares."""
        types = get_type_hints(load(self.function), include_extras=True)
        kinds = {name: Path if kind is Task else kind for name, kind in types.items() if name in self.given}
        text, context = json.dumps(self.given), Context.inherited(Path())
        for known_as, place in context.functions.items() if context else ():
            text = text.replace(json.dumps(known_as), json.dumps(place))
        given = json.loads(text)
        return {name: TypeAdapter(kind).validate_python(given[name]) for name, kind in kinds.items()}

    def work(self, folder: Path) -> None:
        arguments = self.arguments()
        if "task" in arguments:
            arguments["task"] = Task.model_validate_json((arguments["task"] / "task.json").read_bytes())
        load(self.function)(folder, **arguments)

    def compute(self, folder: Path, context: Context) -> None:
        os.environ["PUBDEF_DEVICE"], devices = context.device, self.facts["devices"]
        if devices and context.device != "cpu" and context.session == os.getsid(0):
            gpus.occupy(devices, context.jobs_per_gpu)
        torchrun.launch(devices, self.params) if devices > 1 else self.work(folder)

    def released_fingerprint(self) -> str | None:
        """What release 0.1.0 stamped on this output. Its test scores may be stale, and are made again."""
        if self.output.parent == Path("predictions/test") or 1 not in self.settings:
            return None
        later = [("notes", []), ("heats", []), ("white_box", True), ("white_box", False)]
        arguments = {name: value for name, value in self.arguments().items() if (name, value) not in later}
        contents = map(artifacts.content_digest, dict.fromkeys(paths_in(arguments)))
        return digest(released_settings(arguments, self.given.get("signature", "")), list(contents))

    def build(self, context: Context) -> None:
        """An earlier output stands if the settings and the inputs' content are the same."""
        fingerprint = digest(self.settings, [artifacts.content_digest(Path(path)) for path in self.inputs])
        stamp = {"fingerprint": fingerprint, "inputs": self.inputs}
        partial = artifacts.partial_path(self.output)
        forced = {"*", self.rule, *self.facts["names"]}.intersection(context.forced)
        os.environ["PUBDEF_REUSE"] = "" if forced else "scores"
        # The output itself is there if a job that outlived its run has just finished it.
        for earlier in (partial, self.output, KEPT / self.output):
            found = artifacts.read_stamp(earlier)
            if (
                found.get("fingerprint")
                and "inputs" not in found
                and found["fingerprint"] == self.released_fingerprint()
            ):
                artifacts.write_json(earlier / artifacts.STAMP, found | stamp)
            if forced and "content" in found:
                artifacts.remove(earlier)
            elif artifacts.is_whole(earlier, fingerprint) and earlier != partial:
                artifacts.move(earlier, partial)
        artifacts.complete_partial(self.output, stamp, lambda folder: self.compute(folder, context))
        artifacts.move(partial, self.output)
        artifacts.remove(KEPT / self.output)

    def run(self, *, folder: bool) -> None:
        if torchrun.params():
            torchrun.end_with_job()
            return self.work(artifacts.partial_path(self.output))
        os.chdir(self.facts["results"])
        context = Context.inherited(Path())
        assert context, "Only the workflow starts a job."
        withdraw_reports(context)
        # A killed run may leave a job of its own running. The two must not share a folder.
        with FileLock(PRIVATE / "locks" / digest(str(self.output))[:24]):
            self.build(context) if folder else self.compute(self.output, context)


def main(function: str, folder: bool) -> int:
    job = Job(function, sys.argv[1], torchrun.params() or sys.stdin.read())
    try:
        job.run(folder=folder)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not (message := error if isinstance(error, PubDefError) else no_room(error, "it")):
            raise
        print(f"Error in {job.output}: {message}", file=sys.stderr)
        return 1
    return 0
