"""What others have published: models, such as `cifar10/resnet20`, and the papers' figures."""

import copy
from functools import cache
from typing import Any

import yaml

from pubdef_core.locations import STUDIES


@cache
def read(name: str) -> dict[str, dict[str, dict[str, Any]]]:
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    return dict(yaml.load((STUDIES / f"{name}.yaml").read_bytes(), loader))


def entries() -> dict[str, dict[str, Any]]:
    """A source's keys for each `dataset/name`. They are the caller's to change."""
    found = {
        f"{dataset}/{name}": keys
        for dataset, models in read("catalogue").items()
        for name, keys in models.items()
    }
    return {name: copy.deepcopy(keys) for name, keys in found.items()}


def published_rows(table: str, dataset: str) -> list[str]:
    return list(read("published")[table].get(dataset, ()))
