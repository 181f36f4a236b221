"""A later audit in the same folder destroys nothing of an earlier one."""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pubdef_core.artifacts import EARLIER, link_tree, move, partial_path, read_stamp, remove
from pubdef_core.models.card import CARD
from pubdef_core.provenance import digest, file_digest

SMALL = 1 << 20


def _defenses(folder: Path) -> dict[str, str]:
    """The content of each whole one."""
    stamps = {
        model.name: read_stamp(model) for model in folder.glob("defenses/*") if model.suffix != ".partial"
    }
    return {name: stamp["content"] for name, stamp in stamps.items() if "content" in stamp}


def _is_trained_here(model: Path) -> bool:
    with suppress(OSError, ValueError, KeyError):
        return "hub" not in json.loads((model / CARD).read_bytes())["provenance"]
    return True


def _state(study: Path) -> str:
    files = (study, study.parent / "tables/verdict.json")
    return digest([file_digest(file) for file in files if file.exists()], _defenses(study.parent))[:8]


def _archive(study: Path, target: Path) -> None:
    """Models are hard links, so they take room only once the results hold others."""
    folder, draft = study.parent, partial_path(target)
    remove(draft)
    draft.mkdir(parents=True)
    for source in filter(Path.exists, (study, folder / "report.html", folder / "tables")):
        (shutil.copytree if source.is_dir() else shutil.copy2)(source, draft / source.name)
    for model in filter(_is_trained_here, (folder / "defenses" / name for name in _defenses(folder))):
        link_tree(model, draft / "defenses" / model.name, stamped=True)
    move(draft, target)


@contextmanager
def keeping_earlier(study: Path, planned: Collection[str], own: str) -> Iterator[None]:
    """Around a run that replaces `study`. A model that was trained from the defense `own` never stays
    beside another model of that name."""
    folder, state, before = study.parent, _state(study), _defenses(study.parent)
    if not (study.exists() or before):
        yield
        return
    known = next((folder / EARLIER).glob(f"*-{state}"), None)
    archive = known or folder / EARLIER / f"{time.strftime('%Y%m%d-%H%M%S')}-{state}"
    if not known:
        _archive(study, archive)
    trained = _defenses(archive)
    for name in before.keys() - set(planned):
        remove(folder / "defenses" / name)
        remove(
            folder / "settings/defenses" / name
        )  # So that it is checked against its inputs if it comes back.
    try:
        yield
    finally:
        now = _defenses(folder)
        for name, content in trained.items():
            if now.get(own) != before.get(own):
                if now.get(name) == content:
                    remove(folder / "defenses" / name)
            elif name not in planned:
                link_tree(archive / "defenses" / name, folder / "defenses" / name, stamped=True)
        if _state(study) != state:
            print(f"The earlier study, verdict and trained models are kept in {archive}.", file=sys.stderr)
        elif not known:
            remove(archive)


@contextmanager
def stand_in(folder: Path) -> Iterator[Path]:
    """A copy of the results for a dry run to look at and to mark. Large files are links."""

    def copy(source: str, target: str) -> None:
        if Path(source).stat().st_size < SMALL:
            shutil.copy2(source, target)
        else:
            Path(target).symlink_to(source)

    def ignore(parent: str, names: list[str]) -> list[str]:
        return ["c"] if ".zarr" in parent else [EARLIER] if parent == str(folder) else []  # Chunks are in c/.

    with tempfile.TemporaryDirectory() as scratch:
        if folder.exists():
            shutil.copytree(folder, Path(scratch, folder.name), copy_function=copy, ignore=ignore)
        yield Path(scratch, folder.name).resolve()
