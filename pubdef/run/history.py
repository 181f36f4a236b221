"""Archives an audit's study, verdict and trained models, before a later audit replaces them."""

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
"""A dry run's copy of the results links to files of this many bytes or more."""


def _defenses(folder: Path) -> dict[str, str]:
    """Return the content's hash of each whole defense in a results folder, by name."""
    found = {}
    for model in folder.glob("defenses/*"):
        stamp = read_stamp(model)
        if model.suffix != ".partial" and "content" in stamp:
            found[model.name] = stamp["content"]
    return found


def _is_trained_here(model: Path) -> bool:
    with suppress(OSError, ValueError, KeyError):
        return "hub" not in json.loads((model / CARD).read_bytes())["provenance"]
    return True


def _state(study: Path) -> str:
    """Hash all that an archive would hold: the study, the verdict and the defenses."""
    files = (study, study.parent / "tables/verdict.json")
    return digest([file_digest(file) for file in files if file.exists()], _defenses(study.parent))[:8]


def _archive(study: Path, target: Path) -> None:
    """Copy the study and the reports to `target`, and hard-link the trained models there."""
    folder = study.parent
    draft = partial_path(target)
    remove(draft)
    draft.mkdir(parents=True)
    for file in (study, folder / "report.html"):
        if file.exists():
            shutil.copy2(file, draft / file.name)
    if (folder / "tables").exists():
        shutil.copytree(folder / "tables", draft / "tables")
    for name in _defenses(folder):
        if _is_trained_here(folder / "defenses" / name):
            link_tree(folder / "defenses" / name, draft / "defenses" / name, stamped=True)
    move(draft, target)


class Earlier:
    """The last audit in a folder, which is archived as this is made.

    `own` names the audited defense. A model that was trained from it never stays beside another of that name.
    """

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
        """Remove the defenses that do not belong to the new plan. A kill may leave no time after the run."""
        self.planned = plan.study.defenses.keys()
        own = Path("defenses", self.own)
        is_same_model = own in plan.jobs and (self.folder / plan.jobs[own].settings_file(own)).exists()
        for name in self.defenses:
            if name not in self.planned or (name in self.trained and not is_same_model):
                self._remove(name)

    def settle(self) -> None:
        """After the run, bring back what still belongs to the model. Delete an archive that adds nothing."""
        now = _defenses(self.folder)
        is_same_model = now.get(self.own) == self.defenses.get(self.own)
        for name, content in self.trained.items():
            if not is_same_model and now.get(name) == content:
                self._remove(name)
            elif is_same_model and name not in now and name not in self.planned:
                link_tree(self.archive / "defenses" / name, self.folder / "defenses" / name, stamped=True)
        if _state(self.study) != self.state:
            say(f"The earlier study, verdict and trained models are kept in {self.archive}.")
        elif self.is_new:
            remove(self.archive)


@contextmanager
def keeping_earlier(study: Path, own: str) -> Iterator[Earlier | None]:
    """Archive the last audit and withdraw its verdict, around an audit that replaces `study`."""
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
def copy_for_dry_run(folder: Path) -> Iterator[Path]:
    """Yield a temporary copy of the results, for a dry run to read and write. Large files are links."""

    def copy(source: str, target: str) -> None:
        if Path(source).stat().st_size < SMALL:
            shutil.copy2(source, target)
        else:
            Path(target).symlink_to(source)

    def ignore(parent: str, names: list[str]) -> list[str]:
        if ".zarr" in parent:  # Chunks are in c/, or are named c.0.0 and so on.
            return [name for name in names if name.partition(".")[0] == "c"]
        if parent == str(folder):
            return [EARLIER]
        return []

    with tempfile.TemporaryDirectory() as scratch:
        if folder.exists():
            shutil.copytree(folder, Path(scratch, folder.name), copy_function=copy, ignore=ignore)
        yield Path(scratch, folder.name).resolve()
