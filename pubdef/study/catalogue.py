"""What others have published: models, such as `cifar10/resnet20`, and the papers' figures."""

import copy
from functools import cache
from typing import Any

import yaml

from pubdef.inputs.models.settings import ModelSpec
from pubdef.locations import STUDIES


@cache
def read(name: str) -> dict[str, dict[str, dict[str, Any]]]:
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    return dict(yaml.load((STUDIES / f"{name}.yaml").read_bytes(), loader))


def entries() -> dict[str, dict[str, Any]]:
    """A source's keys for each `dataset/name`. They are the caller's to change."""
    found = {
        f"{dataset}/{name}": {key: value for key, value in keys.items() if key != "gflop"}
        for dataset, models in read("catalogue").items()
        for name, keys in models.items()
    }
    return {name: copy.deepcopy(keys) for name, keys in found.items()}


def gflop(spec: ModelSpec) -> float | None:
    """One image's forward pass, if the catalogue has counted this model at the size that it runs at."""
    if spec.adapt or spec.input_size:
        return None
    for models in read("catalogue").values():
        for keys in models.values():
            if "gflop" in keys and keys.get(spec.hub) == getattr(spec, spec.hub):
                return float(keys["gflop"])
    return None


def published_rows(table: str, dataset: str) -> list[str]:
    return list(read("published")[table].get(dataset, ()))
