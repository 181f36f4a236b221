"""The catalogue of public models, which a study draws on with `catalogue: cifar10/resnet20`."""

import copy
from functools import cache
from typing import Any

import yaml

from pubdef_core.locations import STUDIES


@cache
def _read() -> dict[str, dict[str, dict[str, Any]]]:
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    return dict(yaml.load((STUDIES / "catalogue.yaml").read_bytes(), loader))


def entries() -> dict[str, dict[str, Any]]:
    """A source's keys for each `dataset/name`. They are the caller's to change."""
    found = {
        f"{dataset}/{name}": keys for dataset, models in _read().items() for name, keys in models.items()
    }
    return {name: copy.deepcopy(keys) for name, keys in found.items()}


def paper_sources(dataset: str) -> list[str]:
    """The 24 sources of Sitawarin et al., Tables 5 to 7, in their order. Only they have a group."""
    return [f"{dataset}/{name}" for name, keys in _read().get(dataset, {}).items() if "group" in keys]
