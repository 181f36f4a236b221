"""Decides whether a job must compute its output, or can take one that was made before.

There is one test: a folder can be taken if its stamp holds the job's fingerprint. Paths start at the results
folder, which is a job's working folder.
"""

import glob
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pubdef import artifacts
from pubdef.artifacts import EARLIER, STAMP, is_whole
from pubdef.plan.job import Job
from pubdef.run.results_folder import KEPT
from pubdef_core.errors import DamagedArtifactError
from pubdef_core.files import partial_path, write_json
from pubdef_core.provenance import digest

SHARED = ("prepare_data", "fit_head", "train", "check_model", "generate_attack")
"""The scripts whose fingerprint covers all that decides their output, so that studies can share it."""


def fingerprint_of(job: Job) -> str:
    """Hash a job's settings and the content of its inputs."""
    return digest(job.recipe(), [artifacts.content_digest(path) for path in job.reads])


def build(job: Job, output: Path, compute: Callable[[Path], None], *, forced: bool) -> None:
    """Make the job's output folder: take an earlier one, go on with an unfinished one, or start afresh.

    `compute` fills the folder that it is given. A `forced` job takes no finished folder.
    """
    fingerprint = fingerprint_of(job)
    partial = partial_path(output)
    # The output is still in its place if a job that outlived a killed run has just finished it.
    own = (output, KEPT / output)
    if forced:
        for folder in filter(is_whole, (partial, *own)):
            artifacts.remove(folder)
    else:
        for folder in own:
            if is_whole(folder, fingerprint):
                artifacts.move(folder, partial)
        for folder in _of_other_studies(job, output):
            if is_whole(folder, fingerprint) and not is_whole(partial, fingerprint):
                _link_if_intact(folder, partial, fingerprint)

    artifacts.complete_partial(output, {"fingerprint": fingerprint}, compute)
    if job.script == "prepare_data":
        _prefer_old_images(KEPT / output, partial, fingerprint)
    artifacts.move(partial, output)
    artifacts.remove(KEPT / output)


def _of_other_studies(job: Job, output: Path) -> list[Path]:
    """List the folders at the same path in the studies beside this one, and in its earlier audits."""
    owner = job.extras.get("owner")
    may_read_files = owner and owner.preprocess  # The fingerprint does not cover those files.
    if job.script not in SHARED or may_read_files:
        return []
    pattern = f"*/{glob.escape(str(output))}"
    return [*Path("..").glob(pattern), *Path(EARLIER).glob(pattern)]


def _link_if_intact(other: Path, partial: Path, fingerprint: str) -> None:
    """Hard-link another study's folder as `partial`, if it belongs to this user and is undamaged."""
    draft = partial_path(partial)
    artifacts.remove(draft)
    with suppress(OSError, DamagedArtifactError):  # Its own run may be replacing it.
        if other.stat().st_uid == os.getuid():
            artifacts.link_tree(other, draft)
            content = artifacts.hash_files(draft)
            if content == artifacts.content_digest(other):
                write_json(draft / STAMP, {"fingerprint": fingerprint, "content": content})
                artifacts.move(draft, partial)
    artifacts.remove(draft)


def _prefer_old_images(old: Path, new: Path, fingerprint: str) -> None:
    """Put the old store in the place of the new one if both hold the same images.

    A store also records the versions of libraries, and a change in those alone must not retrain every model.
    """
    if is_whole(old) and _images_in(old) == _images_in(new):
        write_json(old / STAMP, {**artifacts.read_stamp(old), "fingerprint": fingerprint})
        artifacts.move(old, new)


def _images_in(store: Path) -> list[object]:
    attributes = json.loads((store / "zarr.json").read_bytes())["attributes"]
    return [attributes.get(key) for key in ("digest", "task", "files", "taken_from")]
