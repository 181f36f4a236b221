"""Prints `keys.md` from the study's schema: `python docs/keys.py > docs/keys.md`."""

import ast
import inspect
import json
from itertools import pairwise

from pydantic.fields import FieldInfo

from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.models.settings import ModelSpec
from pubdef.study import ablations, defenses, leaks, schema, sources
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.data.task import Decoding
from pubdef_core.defenses import settings as core
from pubdef_core.settings import Section

HEADING = """\
# Study keys

This page is made from the schema that checks a [study file](study.md). A dash means that the key is off, or
that its meaning gives the default."""
SECTIONS: dict[str, list[type[Section]]] = {
    "The top level": [schema.Study],
    "`data`": [DataSpec, Decoding],
    "A ready-made model": [ModelSpec],
    "A source": [sources.Placed, sources.TrainedSource, sources.EnsembleSource, sources.LeakedSource],
    "An attack": [AttackSpec],
    "`training_attacks`": [schema.TrainingAttacks],
    "Any trained defense": [defenses.Training, core.Training, defenses.Trained],
    "`pretrained`": [defenses.Pretrained],
    "`adversarial`": [core.Adversarial],
    "`pubdef`": [defenses.PubDef, core.PubDef],
    "`pubdef-hardened`, besides those": [defenses.Hardened],
    "`pubdef-at`, besides those": [defenses.PubDefAdversarial, core.PubDefAdversarial],
    "`custom`": [defenses.Custom],
    "TRS and DVERGE": [defenses.EnsembleTraining, defenses.Trs, core.Trs, defenses.Dverge, core.Dverge],
    "`ensemble-at` and `ensemble-adtrain`": [defenses.Retrained],
    "`pool`": [defenses.Pool],
    "`game`": [schema.Game],
    "`ablations`": [ablations.Ablations],
    "`queries`": [ablations.Queries],
    "`leaks`": [leaks.Leaks],
}


def meanings(section: type[Section]) -> dict[str, str]:
    """The keys that a class documents, each by the string below it."""
    (definition,) = ast.parse(inspect.getsource(section)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(key.target): " ".join(ast.literal_eval(below.value).split())
        for key, below in pairwise(definition.body)
        if isinstance(key, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, [], {}) or isinstance(value, Section) or "AttackSpec" in repr(value):
        return "–"
    return "8/255" if value == 8 / 255 else json.dumps(value).replace('"', "")


def page() -> str:
    lines = [HEADING]
    for title, sections in SECTIONS.items():
        lines += ["", f"## {title}", "", "|Key|Default|Meaning|", "|---|---|---|"]
        for section in sections:
            for key, meaning in meanings(section).items():
                lines.append(f"|`{key}`|{default(section.model_fields[key])}|{meaning}|")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
