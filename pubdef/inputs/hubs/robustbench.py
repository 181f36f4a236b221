"""A model of RobustBench's zoo: `dataset/threat/ID`, or less where that is unambiguous."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import Mock, patch

import timm
from torch import Tensor, nn

from pubdef.downloads import cache_folder, download_from_drive
from pubdef.inputs.hubs.published import Published
from pubdef.inputs.models.checkpoints import State, supervised_loading
from pubdef.inputs.models.extras import INSTALL
from pubdef.inputs.models.labels import DATASET_CLASSES
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError, suggest
from pubdef_core.models.classifier import ModelConfig, Preprocessing

OUTPUTS = {"cifar10": 10, "cifar100": 100, "imagenet": 1000}


class LogProbabilities(nn.Module):
    """Takes the log of a model's probabilities, as the CARD decks give, so that they act as logits."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return (self.model(x) + 1e-30).log()


@cache
def _library() -> ModuleType:
    """Import RobustBench, with mocks for the absent modules that only its benchmark code needs."""
    unused = ("autoattack", "autoattack.state", "pkg_resources")
    absent = [name for name in unused if find_spec(name.partition(".")[0]) is None]
    sys.modules.update({name: Mock() for name in absent})
    try:
        return import_module("robustbench.utils")
    except ImportError as error:
        raise PubDefError(f"{error}. Run: {INSTALL['robustbench']}") from error
    finally:
        for name in absent:
            del sys.modules[name]


def _zoo() -> dict[str, dict[str, Any]]:
    return {
        f"{dataset.value}/{threat.value}/{name}": entry
        for dataset, threats in _library().all_models.items()
        for threat, models in threats.items()
        for name, entry in models.items()
        if threat.value != "corruptions_3d"
    }


def _full_name(name: str, task: Task) -> str:
    """Complete a name to `dataset/threat/ID`. Models for the task's data set are preferred."""
    zoo = _zoo()
    found = [key for key in zoo if f"/{key.lower()}".endswith(f"/{name.lower()}")]
    dataset = "imagenet" if task.imagenet_indices else f"cifar{len(task.classes)}"
    found = [key for key in found if key.startswith(f"{dataset}/")] or found
    if len(found) > 1:
        raise PubDefError(f"Several models have this name. Write one of {', '.join(found)}.")
    if not found:
        advice = "Write dataset/threat/ID."
        if name.count("/") == 2:
            advice = suggest(name, zoo)
        if len(advice) >= 200:  # It would list the whole zoo.
            advice = ""
        raise PubDefError(f"RobustBench has no such model. {advice}".strip())
    return found[0]


@contextmanager
def _on_cpu() -> Iterator[None]:
    """Make `.cuda()` do nothing. Bai2023's constructor calls it on constants that `forward` moves anyway."""
    with patch.object(Tensor, "cuda", lambda tensor, *_, **__: tensor):
        yield


def _as_logits(network: nn.Module, key: str) -> nn.Module:
    if key.endswith("CARD_Deck"):
        return LogProbabilities(network)
    return network


def _image_side(dataset: str, entry: dict[str, Any]) -> int:
    if dataset != "imagenet":
        return 32
    if entry.get("preprocessing") == "Crop288":
        return 288
    return 224


def build(config: ModelConfig, folder: Path) -> nn.Module:
    key = _full_name(config.options["name"], config.task)
    dataset, threat, name = key.split("/")
    # The zoo's own constructors for the models that it registers with timm fail or download.
    registered = f"{name}_{dataset}_{threat}".lower().replace("-", "_")
    if timm.is_model(registered):
        return timm.create_model(registered, num_classes=OUTPUTS[dataset])
    with _on_cpu(), patch("torchvision.models._api.WeightsEnum.verify", return_value=None):
        return _as_logits(_zoo()[key]["model"](), key)  # The patch keeps `Standard_R50` from downloading.


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    library = _library()
    key = _full_name(str(spec.robustbench), task)
    dataset, threat, name = key.split("/")
    entry = _zoo()[key]
    zoo_folder = cache_folder() / "robustbench"
    file = zoo_folder / dataset / threat / f"{name}.pt"
    # Its own downloader keeps whatever Google Drive answers, so the files are put in place first.
    identifiers = entry["gdrive_id"]
    if isinstance(identifiers, list):
        for number, identifier in enumerate(identifiers):
            download_from_drive(identifier, Path(f"{file}_m{number}.pt"))
    elif identifiers:
        download_from_drive(identifiers, file, spec.sha256)
    lenient = library._safe_load_state_dict

    def in_full(model: nn.Module, model_name: str, state: State, *rest: Any) -> nn.Module:
        """Require every weight. RobustBench's own loader forgives any that are absent."""
        missing = [weight for weight, _ in model.named_parameters() if weight not in state]
        if missing:
            raise PubDefError(f"{file} lacks {len(missing)} weights ({missing[0]}). Delete it and try again.")
        return lenient(model, model_name, state, *rest)

    strict = patch.object(library, "_safe_load_state_dict", in_full)
    with supervised_loading(spec.trust_pickle) as files, _on_cpu(), strict:
        try:
            network = library.load_model(name, zoo_folder, dataset, threat)
        except (RuntimeError, KeyError) as error:
            raise PubDefError(f"RobustBench could not load {file}: {str(error)[:300]}") from error
    side = _image_side(dataset, entry)
    steps = Preprocessing(resize=(side, side), channels=3)  # These models normalise for themselves.
    return Published(_as_logits(network, key), {"name": key}, steps, DATASET_CLASSES[dataset], files)
