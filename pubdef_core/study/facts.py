"""What the tables and the page need to know of a study. An edit to anything else does not rerun them."""

from pydantic import Field

from pubdef_core.study.attacks import AttackSpec
from pubdef_core.study.base import Section, grey_levels
from pubdef_core.study.defenses import Pretrained, Trained
from pubdef_core.study.models import ModelSpec
from pubdef_core.study.schema import Study
from pubdef_core.study.sources import PublicSource, TrainedSource


class Facts(Section):
    title: str | None = None
    paper: str | None = None
    dataset: str | None = None
    epsilon: float
    methods: dict[str, str]
    """Each defense's method."""
    paper_methods: int = 0
    """How many of the paper's 11 attacks are run."""
    decoys: list[str] = Field(default_factory=list)
    """Attacks that start, wholly or in part, from a wrong label."""
    unbounded: list[str] = Field(default_factory=list)
    stand_ins: list[str] = Field(default_factory=list)
    """Sources that are trained here."""
    origins: dict[str, str] = Field(default_factory=dict)
    """For a fine-tuned defense, the defense that it started from."""


def _uses_decoy(study: Study, attack: AttackSpec) -> bool:
    parts = (study.attack_named(name, "attacks") for name in attack.of)
    return bool(attack.decoy) or any(_uses_decoy(study, part) for part in parts)


def _origin(study: Study, name: str) -> str | None:
    recipe = study.defenses[name]
    start = recipe.init if isinstance(recipe, Trained) else None
    if isinstance(start, str):
        if start in study.defenses and start != name:
            return start
        source = study.sources.get(start)
        start = source.model() if isinstance(source, PublicSource) else None
    if start is None:
        return None

    def identity(spec: ModelSpec) -> dict[str, object]:
        return spec.model_dump(exclude={"accuracy"})

    ready = {other: entry.model for other, entry in study.defenses.items() if isinstance(entry, Pretrained)}
    return next((other for other, model in ready.items() if identity(model) == identity(start)), None)


def facts_of(study: Study) -> Facts:
    budget = grey_levels(study.epsilon)
    return Facts(
        title=study.title,
        paper=study.paper,
        dataset=study.data.name,
        epsilon=study.epsilon,
        methods={name: dict(entry)["method"] for name, entry in study.defenses.items()},
        paper_methods=len({attack.method for attack in study.attacks if attack.in_paper}),
        decoys=[attack.name for attack in study.attacks if _uses_decoy(study, attack)],
        unbounded=[a.name for a in study.attacks if a.method == "cw" or grey_levels(a.epsilon or 0) > budget],
        stand_ins=[name for name, source in study.sources.items() if isinstance(source, TrainedSource)],
        origins={name: origin for name in study.defenses if (origin := _origin(study, name))},
    )
