"""What the tables and the page need to know of a study. An edit to anything else does not rerun them."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePath

from pydantic import Field

from pubdef.inputs.models.settings import ModelSpec
from pubdef.study.defenses import Pretrained, Trained
from pubdef.study.departures import Departures, departures
from pubdef.study.lineage import is_published, lacks_ancestor, listed_as, same_weights
from pubdef.study.schema import Study
from pubdef.study.sources import EnsembleSource, LeakedSource, PublicSource, TrainedSource
from pubdef_core.attacks.methods import COMPOSITIONS, ESCALATED
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.settings import Section
from pubdef_core.threats import THREATS, Norm, ThreatModel

TRAININGS = {"linf": " against ℓ∞ attacks", "l2": " against ℓ2 attacks", "corruption": " on corrupted images"}
ADAPTATIONS = {"head": " with a new linear head", "finetune": ", fine-tuned on the task", None: ""}


class Facts(Section):
    """The settings of the jobs that write the tables and the page."""

    title: str | None = None
    paper: str | None = None
    departures: Departures | None = None
    dataset: str | None = None
    data_name: str | None = None
    epsilon: float
    norm: Norm = "linf"
    notes: list[str] = Field(default_factory=list)
    doubts: list[str] | None = None
    """What the study says that it lacks."""
    show_images: bool = False
    fail_below: float | None = None
    judged: str | None = None
    """The one defense that must reach `fail_below`. By default all must."""
    methods: dict[str, str]
    """Each defense's method."""
    paper_methods: int = 0
    """How many of the paper's 11 attacks are run."""
    paper_race: bool | None = None
    """Whether the paper's cells have the first stage of a race to themselves. Their lowest then runs on."""
    decoys: list[str] = Field(default_factory=list)
    """Attacks that start, wholly or in part, from a wrong label."""
    unbounded: list[str] = Field(default_factory=list)
    """Attacks that are not held to ε."""
    white_box: bool | None = None
    """Whether each defense that has a gradient is attacked with its own weights."""
    substitutes: list[str] = Field(default_factory=list)
    """Sources that are trained here, in the place of public models."""
    origins: dict[str, str] = Field(default_factory=dict)
    """For a fine-tuned defense, the one to compare it with: the user's own model, or else its start."""
    own: list[str] = Field(default_factory=list)
    """The ready-made defenses that are a user's own, or that name their ancestor."""
    own_on_hub: list[str] | None = None
    """Those of `own` that anyone can download."""
    ancestors: dict[str, str | None] = Field(default_factory=dict)
    """The public backbone that each of `own` comes from, where that is known. None means from none."""
    no_ancestor: list[str] = Field(default_factory=list)
    """The defenses that come from a user's own model whose ancestor is unknown."""
    published: list[str] = Field(default_factory=list)
    """The defenses that anyone can download, and whose worst case leaves out the attacks on themselves."""
    untested: list[str] = Field(default_factory=list)
    """The classes that have images, and no test image."""
    services: list[str] | None = None
    """Those of `own` that are behind a function, and so show no weights."""
    pairs: list[tuple[str, str]] = Field(default_factory=list)
    """Defenses to set beside one another."""
    repeats: dict[str, str] | None = None
    """For each seed of a repeated defense, that defense."""
    public_images: bool = False
    """Whether twins train on images that the defender never sees."""
    twins: list[str] = Field(default_factory=list)
    """The defenses that have a twin."""
    twin_sources: dict[str, str] = Field(default_factory=dict)
    """For a defense of an audit, the source that is trained by its very recipe, and so is its twin."""
    fine_tuned: list[str] = Field(default_factory=list)
    """Sources that the attacker has trained further, from another source."""
    attacker_images: int = 0
    """How many labelled images the attacker trains sources on."""
    staged: bool = False
    """Whether the search ends once a model is broken."""
    provisional: bool = False
    """Whether the search has yet to end."""
    awaited: list[str] = Field(default_factory=list)
    """The defenses that have no figure yet."""
    source_words: dict[str, str] = Field(default_factory=dict)
    """A plain description of each source."""
    attack_words: dict[str, str] = Field(default_factory=dict)
    """A plain description of each attack."""

    @property
    def threat(self) -> ThreatModel:
        return THREATS[self.norm](self.epsilon)

    @property
    def is_audit(self) -> bool:
        """Whether every defense is a user's own model or made from one. The papers then have no bearing."""
        return all(map(self.is_audited, self.methods))

    def root(self, name: str) -> str:
        """The defense that this one was first trained from, or itself."""
        if name in self.origins:
            return self.root(self.origins[name])
        return name

    def is_audited(self, name: str) -> bool:
        """Whether it is a user's own model or made from one, whatever the other defenses are."""
        return not self.paper and self.root(name) in self.own

    def so_far(self, scored: Collection[str]) -> "Facts":
        """Return the facts for a provisional verdict on the defenses that have been `scored`."""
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


def _start(study: Study, name: str) -> str | None:
    """Name the defense that this one is fine-tuned from, if its `init` is or equals one."""
    recipe = study.defenses[name]
    if not isinstance(recipe, Trained) or not recipe.init:
        return None
    if not isinstance(recipe.init, str):
        return listed_as(study.defenses, recipe.init)
    if recipe.init in study.defenses and recipe.init != name:
        return recipe.init
    source = study.sources.get(recipe.init)
    if isinstance(source, PublicSource):
        return listed_as(study.defenses, source.model())
    return None


def _first_start(name: str, starts: Mapping[str, str | None]) -> str:
    """Follow the `starts` back from a defense, as far as they go."""
    visited = {name}
    start = starts[name]
    while start is not None and start not in visited:  # The plan reports a circle.
        name = start
        visited.add(name)
        start = starts[name]
    return name


def _origins(study: Study, own: Collection[str]) -> dict[str, str]:
    """For each fine-tuned defense, the user's own model that it comes from, or else its direct start."""
    starts = {name: _start(study, name) for name in study.defenses}
    origins = {}
    for name, start in starts.items():
        first = _first_start(name, starts)
        if start and first in own:
            origins[name] = first
        elif start:
            origins[name] = start
    return origins


def _model_name(spec: ModelSpec) -> str:
    """Return a model's name on its hub. A local path is cut to its last part."""
    name: str = getattr(spec, spec.hub)
    if PurePath(name).is_absolute():
        return PurePath(name).name
    return name


def _describe_source(source: Section) -> str:
    if isinstance(source, PublicSource):
        kind = "given" if source.is_private else "public"
        return f"the {kind} model {_model_name(source)}{ADAPTATIONS[source.adapt]}"
    if isinstance(source, TrainedSource):
        training = TRAININGS.get(source.group, "")
        if isinstance(source.train.init, str):
            return f"the source {source.train.init}, trained further{training}"
        return f"a substitute trained here{training}"
    if isinstance(source, EnsembleSource):
        return f"an ensemble of {len(source.ensemble)} sources"
    assert isinstance(source, LeakedSource)
    return f"a leaked copy of {source.defense}"


def _source_words(study: Study) -> dict[str, str]:
    words = {name: _describe_source(source) for name, source in study.sources.items()}
    for name in study.imported or ():
        words[name] = "another tool"
    for name in study.twins or ():
        words[f"{name}-twin"] = f"a twin of {name}"
    return words


def _attack_words(study: Study) -> dict[str, str]:
    words = {attack.name: attack.words for attack in study.columns}
    words["imported"] = "images made elsewhere"
    words[ESCALATED] = COMPOSITIONS[ESCALATED].words
    return words


def _ancestors(study: Study, own: Mapping[str, Pretrained]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for name, entry in own.items():
        source = study.sources.get(str(entry.ancestor))
        if entry.ancestor and isinstance(source, PublicSource):
            found[name] = _model_name(source)
        elif entry.ancestor is not None:
            found[name] = entry.ancestor or None
    return found


def _recipe_itself(recipe: Trained) -> dict[str, object]:
    """Return a recipe's keys, without those that say where it starts, and on which images and devices."""
    return recipe.model_dump(exclude={"init", "with_validation", "gpus"})


def _comes_from(study: Study, name: object, ancestor: str, above: tuple[object, ...] = ()) -> bool:
    """Whether the source `name` is the source `ancestor`, or was fitted or trained from its weights."""
    if name == ancestor:
        return True
    if not isinstance(name, str) or name in above:  # The plan reports a circle.
        return False
    source = study.sources.get(name)
    if isinstance(source, TrainedSource):
        return _comes_from(study, source.train.init, ancestor, (*above, name))
    backbone = study.sources.get(ancestor)
    return bool(source and isinstance(backbone, PublicSource) and same_weights(source, backbone))


def _twin_sources(study: Study) -> Iterator[tuple[str, str]]:
    """Yield the entries of `Facts.twin_sources`."""
    for name in study.twins or ():
        recipe = study.defenses.get(name)
        if not isinstance(recipe, Trained):
            continue
        start = study.defenses.get(_start(study, name) or "")
        if not (isinstance(start, Pretrained) and start.ancestor):
            continue
        for source, entry in study.sources.items():
            is_same = isinstance(entry, TrainedSource) and _recipe_itself(entry.train) == _recipe_itself(
                recipe
            )
            if is_same and source != start.ancestor and _comes_from(study, source, start.ancestor):
                yield name, source
                break


def _is_fine_tuned(source: Section) -> bool:
    if isinstance(source, TrainedSource):
        return source.train.init is not None
    return isinstance(source, PublicSource) and source.adapt == "finetune"


def _is_own(entry: Pretrained) -> bool:
    return entry.model.is_private or bool(entry.ancestor)


def _repeats(study: Study) -> dict[str, str] | None:
    found: dict[str, str] = {}
    for name in study.repeats or ():
        found |= dict.fromkeys(study.repeats_of(name), name)
    return found or None


def _races_the_paper_alone(study: Study) -> bool:
    """Whether a race's first stage holds all of the paper's transfer cells, and no others."""
    stages: dict[bool, set[int]] = {True: set(), False: set()}
    for source, attack in study.pairs():
        if study.is_public(source) and study.contains(attack):
            stages[study.is_in_paper(source, attack)].add(study.stage_of(source, attack))
    if study.search != "race" or len(stages[True]) != 1:
        return False
    return all(stage > min(stages[True]) for stage in stages[False])


def _shows_images(study: Study) -> bool:
    """By default the page shows the images of a public data set, and not a user's own."""
    if study.show_images is None:
        return bool(study.data.name)
    return study.show_images


def facts_of(study: Study) -> Facts:
    """Gather the facts that follow from the study alone. The plan adds the gate, and what the data shows."""
    ready = {name: entry for name, entry in study.defenses.items() if isinstance(entry, Pretrained)}
    own = {name: entry for name, entry in ready.items() if _is_own(entry)}
    downloadable = [name for name in study.defenses if is_published(study.defenses, name)]
    origins = _origins(study, own)
    names = list(ready)
    first_against_others = [(names[0], other) for other in names[1:]]
    return Facts(
        title=study.title,
        paper=study.paper,
        departures=departures(study),
        dataset=study.data.name,
        data_name=study.data.name or PurePath(study.data.folder or study.data.npz or "").name,
        epsilon=study.epsilon,
        norm=study.norm,
        notes=study.notes or [],
        doubts=study.doubts,
        show_images=_shows_images(study),
        methods={name: dict(entry)["method"] for name, entry in study.defenses.items()},
        paper_methods=len({attack.method for attack in study.attacks if attack.in_paper}),
        paper_race=_races_the_paper_alone(study) or None,
        decoys=[attack.name for attack in study.attacks if _uses_decoy(study, attack)],
        unbounded=[attack.name for attack in study.attacks if not study.contains(attack)],
        white_box=bool(study.white_box),
        substitutes=[name for name, source in study.sources.items() if isinstance(source, TrainedSource)],
        origins=origins,
        own=list(own),
        own_on_hub=[name for name in downloadable if name in own] or None,
        ancestors=_ancestors(study, own),
        no_ancestor=[name for name in study.defenses if lacks_ancestor(study.defenses, name)],
        published=[name for name in downloadable if name not in own],
        services=[name for name, entry in own.items() if entry.model.predict] or None,
        pairs=[*first_against_others, *origins.items()],
        repeats=_repeats(study),
        public_images=bool(study.data.public_size),
        twins=study.twins or [],
        twin_sources=dict(_twin_sources(study)),
        fine_tuned=[name for name, source in study.sources.items() if _is_fine_tuned(source)],
        staged=study.is_staged,
        source_words=_source_words(study),
        attack_words=_attack_words(study),
    )
