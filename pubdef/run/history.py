"""A later audit in the same folder destroys nothing of an earlier one."""

import json
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pubdef.artifacts import EARLIER, link_tree, move, read_stamp, remove
from pubdef.inputs.models.card import CARD
from pubdef.plan.plan import Plan
from pubdef.run.results_folder import withdraw_reports
from pubdef_core.files import partial_path
from pubdef_core.progress import say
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


class Earlier:
    """The last audit in a folder. A model that was trained from the defense `own` never stays beside another
    model of that name."""

    def __init__(self, study: Path, own: str) -> None:
        self.study = study
        self.own = own
        self.folder = study.parent
        self.state = _state(study)
        self.defenses = _defenses(self.folder)
        self.planned: Collection[str] = self.defenses.keys()

        known = next((self.folder / EARLIER).glob(f"*-{self.state}"), None)
        self.is_new = not known
        self.archive = known or self.folder / EARLIER / f"{time.strftime('%Y%m%d-%H%M%S')}-{self.state}"
        if self.is_new:
            _archive(study, self.archive)
        self.trained = _defenses(self.archive)

    def _remove(self, name: str) -> None:
        remove(self.folder / "defenses" / name)
        remove(self.folder / "settings/defenses" / name)  # So that it is checked if it comes back.

    def make_way_for(self, plan: Plan) -> None:
        """Before the run, since a kill may leave no time afterwards."""
        self.planned = plan.study.defenses.keys()
        own = Path("defenses", self.own)
        is_same_model = own in plan.jobs and (self.folder / plan.jobs[own].settings_file(own)).exists()
        for name in self.defenses:
            if name not in self.planned or (name in self.trained and not is_same_model):
                self._remove(name)

    def settle(self) -> None:
        """After the run, bring back what still belongs to the model. An archive that adds nothing goes."""
        now = _defenses(self.folder)
        for name, content in self.trained.items():
            if now.get(self.own) != self.defenses.get(self.own):
                if now.get(name) == content:
                    self._remove(name)
            elif name not in now and name not in self.planned:
                link_tree(self.archive / "defenses" / name, self.folder / "defenses" / name, stamped=True)
        if _state(self.study) != self.state:
            say(f"The earlier study, verdict and trained models are kept in {self.archive}.")
        elif self.is_new:
            remove(self.archive)


@contextmanager
def keeping_earlier(study: Path, own: str) -> Iterator[Earlier | None]:
    """Around an audit that replaces `study`. However early it ends, the last one's verdict is out of view."""
    if not (study.exists() or _defenses(study.parent)):
        yield None
        return
    earlier = Earlier(study, own)
    withdraw_reports(study.parent)
    try:
        yield earlier
    finally:
        earlier.settle()


@contextmanager
def stand_in(folder: Path) -> Iterator[Path]:
    """A copy of the results for a dry run to look at and to mark. Large files are links."""

    def copy(source: str, target: str) -> None:
        if Path(source).stat().st_size < SMALL:
            shutil.copy2(source, target)
        else:
            Path(target).symlink_to(source)

    def ignore(parent: str, names: list[str]) -> list[str]:
        if ".zarr" in parent:  # Chunks are in c/, or are named c.0.0 and so on.
            return [name for name in names if name.partition(".")[0] == "c"]
        return [EARLIER] if parent == str(folder) else []

    with tempfile.TemporaryDirectory() as scratch:
        if folder.exists():
            shutil.copytree(folder, Path(scratch, folder.name), copy_function=copy, ignore=ignore)
        yield Path(scratch, folder.name).resolve()
