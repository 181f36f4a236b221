"""What others have published: models, such as `cifar10/resnet20`, and the papers' figures."""

import copy
from functools import cache
from typing import Any

import yaml

from pubdef.inputs.models.settings import ModelSpec
from pubdef.locations import STUDIES


@cache
def read(name: str) -> dict[str, dict[str, dict[str, Any]]]:
    """Parse a YAML file beside the ready studies. Callers share the result, and must not change it."""
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    return dict(yaml.load((STUDIES / f"{name}.yaml").read_bytes(), loader))


def entries() -> dict[str, dict[str, Any]]:
    """Return a fresh copy of each catalogued source's keys, by `dataset/name`."""
    found = {}
    for dataset, models in read("catalogue").items():
        for name, keys in models.items():
            entry = copy.deepcopy(keys)
            entry.pop("gflop", None)
            found[f"{dataset}/{name}"] = entry
    return found


def gflop(spec: ModelSpec) -> float | None:
    """Return the cost of one forward pass, if the catalogue has counted this model at this input size."""
    if spec.adapt or spec.input_size:
        return None
    for models in read("catalogue").values():
        for keys in models.values():
            if "gflop" in keys and keys.get(spec.hub) == getattr(spec, spec.hub):
                return float(keys["gflop"])
    return None


def published_rows(table: str, dataset: str) -> list[str]:
    """Name the rows that a paper's table has for a data set."""
    return list(read("published")[table].get(dataset, ()))
