"""How a study differs from the PubDef paper's experiment, which the ready study of its data set holds."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from pubdef.locations import STUDIES
from pubdef.study.catalogue import published_rows
from pubdef.study.defenses import Pretrained, Trained
from pubdef.study.loading import load_study
from pubdef.study.schema import Study
from pubdef.study.sources import TrainedSource
from pubdef_core.settings import Section

_NOT_OF_THE_MODEL = {"group", "skip", "only", "stage", "accuracy", "layer", "sha256", "gpus"}
_SPELLED_OUT = ("architecture", "epochs")


class Departures(Section):
    """The differences as sentences: those of the whole setting, and one for each defense that differs."""

    setting: list[str]
    defenses: dict[str, str]


def paper_row(name: str, method: str) -> str:
    """Name the paper's row for a defense. A `pretrained` one says by its own name which it is."""
    if method == "pretrained":
        return name
    if method == "standard":
        return "undefended"
    return method


@cache
def _papers_study(dataset: str) -> Study:
    return load_study(STUDIES / f"{dataset}.yaml")


def _model(entry: Section) -> dict[str, Any]:
    """Return the keys of an entry that say which model it is."""
    return {key: value for key, value in entry.settings().items() if key not in _NOT_OF_THE_MODEL}


def _methods(study: Study, source: str) -> set[str]:
    """Name the paper's attack methods that run from this source."""
    attacks = [attack for attack in study.attacks if attack.in_paper and study.contains(attack)]
    return {attack.method for attack in attacks if study.runs(source, attack)}


def _about_sources(study: Study, paper: Study) -> Iterator[str]:
    theirs = paper.single_sources()
    ours = study.single_sources()
    their_models = [_model(paper.sources[name]) for name in theirs]
    name_in_paper = {}
    for name in ours:
        model = _model(study.sources[name])
        if model in their_models:
            name_in_paper[name] = theirs[their_models.index(model)]
    shared = len(set(name_in_paper.values()))
    others = len(ours) - len(name_in_paper)
    if shared < len(theirs) or others:
        yield f"It has {shared} of the paper's {len(theirs)} sources, and {others} other(s)."

    trained = [name for name in ours if isinstance(study.sources[name], TrainedSource)]
    if trained:
        yield f"It trains {len(trained)} of its sources itself, by recipes that are not the paper's."

    run = {attack.method for attack in study.attacks if attack.in_paper}
    skipped = 0
    for name, original in name_in_paper.items():
        expected = run & _methods(paper, original)
        skipped += len(expected - _methods(study, name))
    if skipped:
        yield f"From the paper's sources it skips {skipped} attack(s) that it runs elsewhere."


def _about_setting(study: Study, paper: Study) -> Iterator[str]:
    if study.data.name != paper.data.name:
        yield f"Its images are {study.data.name or 'your own'}, and the paper's are {paper.data.name}."
    if study.data.train_size:
        yield f"It has at most {study.data.train_size:,} training images, and the paper all."
    if (study.norm, study.epsilon) != (paper.norm, paper.epsilon):
        ours = f"{study.threat} in {study.threat.symbol}"
        theirs = f"{paper.threat} in {paper.threat.symbol}"
        yield f"Its budget is {ours}, and the paper's is {theirs}."
    steps = sorted({attack.steps or study.steps for attack in study.attacks if attack.in_paper})
    if steps and steps != [paper.steps]:
        yield f"Its attacks take {' or '.join(map(str, steps))} step(s), and the paper's {paper.steps}."
    yield from _about_sources(study, paper)


def _about_training(ours: Trained, theirs: Trained, other_attacks: bool) -> Iterator[str]:
    """Name the keys in which two recipes differ, with both values for the main ones."""
    ignored = {"method", *_NOT_OF_THE_MODEL}
    if ours.init:
        ignored.add("architecture")
    keys = [key for key, value in ours if value != getattr(theirs, key) and key not in ignored]
    if other_attacks and hasattr(ours, "attacks"):
        keys.append("training_attacks")
    for key in _SPELLED_OUT:
        if key in keys:
            value = str(getattr(ours, key)).rpartition("/")[2]  # An own architecture's path is private.
            yield f"{key} ({value}, not {getattr(theirs, key)})"
    yield from (key for key in keys if key not in _SPELLED_OUT)


def _about_defense(name: str, study: Study, paper: Study) -> str | None:
    ours = study.defenses[name]
    row = paper_row(name, dict(ours)["method"])
    printed = [*published_rows("table-1", str(study.paper)), *published_rows("table-11", str(study.paper))]
    if row not in printed or row not in paper.defenses:
        return None
    theirs = paper.defenses[row]
    if isinstance(ours, Pretrained):
        is_theirs = isinstance(theirs, Pretrained) and _model(ours.model) == _model(theirs.model)
        if is_theirs or ours.model.released:
            return None
        return f"{name} is another model than the paper's."
    if not isinstance(ours, Trained):
        return None
    if not isinstance(theirs, Trained):
        return f"{name} is trained here, where the paper takes a published model."
    other_attacks = study.training_attacks != paper.training_attacks
    keys = list(_about_training(ours, theirs, other_attacks))
    if not keys:
        return None
    return f"{name} differs in {', '.join(keys)}."


def departures(study: Study) -> Departures | None:
    """Compare a study with the paper's. Return None unless the paper's Table 1 is shown beside its own."""
    if not study.paper or not published_rows("table-1", study.paper):
        return None
    paper = _papers_study(study.paper)
    about = {name: _about_defense(name, study, paper) for name in study.defenses}
    return Departures(
        setting=list(_about_setting(study, paper)),
        defenses={name: sentence for name, sentence in about.items() if sentence},
    )
