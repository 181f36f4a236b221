from collections import Counter

import pytest
import timm
import torch
import transformers
from pydantic import TypeAdapter

from pubdef.inputs.models.fetch import find_layer
from pubdef.inputs.models.settings import ModelSpec
from pubdef.study.catalogue import entries, gflop, read
from pubdef_core.models.architectures.build import build_architecture
from pubdef_core.settings import Name


def paper_sources(dataset: str) -> list[str]:
    """The 24 sources of Sitawarin et al., Tables 5 to 7, in their order. Only they have a group."""
    return [
        f"{dataset}/{name}" for name, keys in read("catalogue").get(dataset, {}).items() if "group" in keys
    ]


@pytest.mark.parametrize(
    ("dataset", "groups", "attacks"),
    [
        ("cifar10", {"normal": 12, "linf": 4, "l2": 4, "corruption": 4}, 263),
        ("cifar100", {"normal": 12, "linf": 6, "corruption": 6}, 262),
        ("imagenet", {"normal": 12, "linf": 6, "corruption": 6}, 263),
    ],
)
def test_the_papers_sources(dataset, groups, attacks):
    sources = [entries()[name] for name in paper_sources(dataset)]
    assert Counter(source["group"] for source in sources) == groups
    assert sum(11 - len(source.get("skip", ())) for source in sources) == attacks
    assert all(("layer" in source) != ("skip" in source) for source in sources)


def test_entries_are_valid_and_five_are_trained_here():
    for name, keys in entries().items():
        TypeAdapter(Name).validate_python(name.partition("/")[2])
        if "train" not in keys:
            assert ModelSpec(**{key: keys[key] for key in keys.keys() - {"group", "skip"}}).hub in keys
    assert sum("train" in keys for keys in entries().values()) == 5


def test_every_network_that_cannot_be_built_here_has_its_count():
    for name, keys in entries().items():
        if "architecture" not in keys:
            assert gflop(ModelSpec(**{key: keys[key] for key in keys.keys() - {"group", "skip"}})), name


@pytest.mark.slow
def test_layers_exist():
    for name, keys in entries().items():
        family = name.partition("/")[2].partition("-")[0].removesuffix("50")
        with torch.device("meta"):
            if "train" in keys:
                network = build_architecture(keys["architecture"], (3, 32, 32), 100)
            elif "huggingface" in keys:
                config = transformers.AutoConfig.for_model(family)
                network = transformers.AutoModelForImageClassification.from_config(config)
            elif "timm" in keys and "layer" in keys:
                network = timm.create_model(keys["timm"])
            else:
                continue
        assert list(network.get_submodule(find_layer(network, keys["layer"])).parameters())
