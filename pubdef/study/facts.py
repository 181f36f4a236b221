"""What the tables and the page need to know of a study. An edit to anything else does not rerun them."""

from collections.abc import Collection, Iterator
from pathlib import PurePath

from pydantic import Field

from pubdef.inputs.models.settings import ModelSpec
from pubdef.study.defenses import Pretrained, Trained
from pubdef.study.departures import Departures, departures
from pubdef.study.lineage import is_published, lacks_ancestor, listed_as
from pubdef.study.schema import Study
from pubdef.study.sources import EnsembleSource, LeakedSource, PublicSource, TrainedSource
from pubdef_core.attacks.methods import COMPOSITIONS, ESCALATED
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.settings import Section
from pubdef_core.threats import THREATS, Norm, ThreatModel

TRAININGS = {"linf": " against ℓ∞ attacks", "l2": " against ℓ2 attacks", "corruption": " on corrupted images"}


class Facts(Section):
    title: str | None = None
    paper: str | None = None
    departures: Departures | None = None
    dataset: str | None = None
    data_name: str | None = None
    epsilon: float
    norm: Norm = "linf"
    notes: list[str] = Field(default_factory=list)
    doubts: list[str] | None = None
    show_images: bool = False
    fail_below: float | None = None
    judged: str | None = None
    """The one defense that `fail_below` holds, if it does not hold them all."""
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
    """For a fine-tuned defense, the one to compare it with: the user's own model, or else its start."""
    own: list[str] = Field(default_factory=list)
    """The ready-made defenses that are a user's own, or that name their ancestor."""
    ancestors: dict[str, str | None] = Field(default_factory=dict)
    """The public backbone that each of those comes from, where that is known. None means from none."""
    no_ancestor: list[str] = Field(default_factory=list)
    """The defenses that come from a user's own model whose ancestor is unknown."""
    published: list[str] = Field(default_factory=list)
    """The defenses that anyone can download, and whose worst case leaves out the attacks on themselves."""
    untested: list[str] = Field(default_factory=list)
    """The classes that have images, and no test image."""
    services: list[str] | None = None
    """Those that are behind a function, and so show no weights."""
    pairs: list[tuple[str, str]] = Field(default_factory=list)
    """Defenses to set beside one another."""
    repeats: dict[str, str] | None = None
    """For each seed of a repeated defense, that defense."""
    public_images: bool = False
    """Whether twins train on images that the defender never sees."""
    twins: list[str] = Field(default_factory=list)
    """The defenses that have one."""
    twin_sources: dict[str, str] = Field(default_factory=dict)
    """For a defense of an audit, the source that is trained by its very recipe, and so is its twin."""
    fine_tuned: list[str] = Field(default_factory=list)
    """Sources that the attacker has trained further, from another source."""
    attacker_images: int = 0
    """The labelled images that they had for it."""
    staged: bool = False
    """Whether the search ends once a model is broken."""
    provisional: bool = False
    """Whether the search has yet to end."""
    awaited: list[str] = Field(default_factory=list)
    """The defenses that have no figure yet."""
    source_words: dict[str, str] = Field(default_factory=dict)
    attack_words: dict[str, str] = Field(default_factory=dict)

    @property
    def threat(self) -> ThreatModel:
        return THREATS[self.norm](self.epsilon)

    @property
    def is_audit(self) -> bool:
        """Whether every defense is a user's own model or made from one. The papers then have no bearing."""
        return all(map(self.is_audited, self.methods))

    def root(self, name: str) -> str:
        """The defense that this one was first trained from, or itself."""
        return self.root(self.origins[name]) if name in self.origins else name

    def is_audited(self, name: str) -> bool:
        """Whether it is a user's own model or made from one. No other defense of the study has a say."""
        return not self.paper and self.root(name) in self.own

    def so_far(self, scored: Collection[str]) -> "Facts":
        """For a provisional verdict on the defenses that have been `scored`."""
        known = {
            "provisional": True,
            "methods": {name: method for name, method in self.methods.items() if name in scored},
            "awaited": [name for name in self.methods if name not in scored],
            "origins": {name: origin for name, origin in self.origins.items() if name in scored},
            "pairs": [pair for pair in self.pairs if set(pair) <= set(scored)],
        }
        return self.model_copy(update=known)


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
    return listed_as(study.defenses, start) if start else None


def _origins(study: Study, own: Collection[str]) -> dict[str, str]:
    """For each fine-tuned defense, the user's own model that it comes from, or else its direct start."""
    starts = {name: _origin(study, name) for name in study.defenses}
    origins = {}
    for name, start in starts.items():
        chain = [name]
        while starts[chain[-1]] not in (None, *chain):  # The plan reports a circle.
            chain.append(str(starts[chain[-1]]))
        if start:
            origins[name] = chain[-1] if chain[-1] in own else start
    return origins


def _origin_name(spec: ModelSpec) -> str:
    return PurePath(name).name if PurePath(name := getattr(spec, spec.hub)).is_absolute() else name


def _source_words(study: Study, name: str) -> str:
    source = study.sources[name]
    if isinstance(source, PublicSource):
        how = {"head": " with a new linear head", "finetune": ", fine-tuned on the task", None: ""}[
            source.adapt
        ]
        return f"the {'given' if source.is_private else 'public'} model {_origin_name(source)}{how}"
    if isinstance(source, TrainedSource) and isinstance(source.train.init, str):
        return f"the source {source.train.init}, trained further{TRAININGS.get(source.group, '')}"
    if isinstance(source, TrainedSource):
        return f"a stand-in trained here{TRAININGS.get(source.group, '')}"
    if isinstance(source, EnsembleSource):
        return f"an ensemble of {len(source.ensemble)} sources"
    assert isinstance(source, LeakedSource)
    return f"a leaked copy of {source.defense}"


def _ancestors(study: Study, own: dict[str, Pretrained]) -> Iterator[tuple[str, str | None]]:
    for name, entry in own.items():
        if entry.ancestor is not None:
            source = study.sources.get(str(entry.ancestor))
            yield name, _origin_name(source) if isinstance(source, PublicSource) else entry.ancestor or None


def _recipe_itself(recipe: Trained) -> dict[str, object]:
    """Its keys, without those that say where it starts and which images it has."""
    return recipe.model_dump(exclude={"init", "with_validation"})


def _twin_sources(study: Study, origins: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name in study.twins or ():
        recipe = study.defenses.get(name)
        start = study.defenses.get(origins.get(name, ""))
        if not (isinstance(recipe, Trained) and isinstance(start, Pretrained) and start.ancestor):
            continue
        for source, entry in study.sources.items():
            if not (isinstance(entry, TrainedSource) and isinstance(entry.train.init, str)):
                continue
            if _recipe_itself(entry.train) == _recipe_itself(recipe):
                yield name, source


def _is_fine_tuned(source: Section) -> bool:
    if isinstance(source, TrainedSource):
        return source.train.init is not None
    return isinstance(source, PublicSource) and source.adapt == "finetune"


def _is_own(entry: Pretrained) -> bool:
    return entry.model.is_private or bool(entry.ancestor)


def facts_of(study: Study) -> Facts:
    own = {n: d for n, d in study.defenses.items() if isinstance(d, Pretrained) and _is_own(d)}
    origins = _origins(study, own)
    ready = [name for name, entry in study.defenses.items() if isinstance(entry, Pretrained)]
    return Facts(
        title=study.title,
        paper=study.paper,
        departures=departures(study),
        dataset=study.data.name,
        data_name=study.data.name or PurePath(study.data.folder or study.data.npz or "").name,
        epsilon=study.epsilon,
        methods={name: dict(entry)["method"] for name, entry in study.defenses.items()},
        paper_methods=len({attack.method for attack in study.attacks if attack.in_paper}),
        decoys=[attack.name for attack in study.attacks if _uses_decoy(study, attack)],
        unbounded=[attack.name for attack in study.attacks if not study.contains(attack)],
        stand_ins=[name for name, source in study.sources.items() if isinstance(source, TrainedSource)],
        origins=origins,
        norm=study.norm,
        notes=study.notes or [],
        doubts=study.doubts,
        show_images=bool(study.data.name) if study.show_images is None else study.show_images,
        own=list(own),
        services=[name for name, entry in own.items() if entry.model.predict] or None,
        ancestors=dict(_ancestors(study, own)),
        no_ancestor=[name for name in study.defenses if lacks_ancestor(study.defenses, name)],
        published=[name for name in study.defenses if name not in own and is_published(study.defenses, name)],
        pairs=[*((ready[0], other) for other in ready[1:]), *origins.items()],
        repeats={seed: name for name in study.repeats or () for seed in study.repeats_of(name)} or None,
        public_images=bool(study.data.public_size),
        twins=study.twins or [],
        twin_sources=dict(_twin_sources(study, origins)),
        fine_tuned=[name for name, source in study.sources.items() if _is_fine_tuned(source)],
        staged=study.is_staged,
        source_words={name: _source_words(study, name) for name in study.sources}
        | dict.fromkeys(study.imported or (), "another tool")
        | {f"{name}-twin": f"a twin of {name}" for name in study.twins or ()},
        attack_words={attack.name: attack.words for attack in study.columns}
        | {"imported": "images made elsewhere", ESCALATED: COMPOSITIONS[ESCALATED].words},
    )
