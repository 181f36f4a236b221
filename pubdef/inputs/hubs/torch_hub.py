"""An entry of a torch.hub repository: `owner/repository:entry`. The repository's code is run."""

import shutil
from pathlib import Path

import torch
from filelock import FileLock
from torch import nn

from pubdef.artifacts import remove
from pubdef.inputs.hubs.factory import CODE, call
from pubdef.inputs.hubs.published import Published
from pubdef.inputs.models.checkpoints import load_state, read_weights, supervised_loading
from pubdef.inputs.models.labels import DATASET_CLASSES
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.models.classifier import ModelConfig, Preprocessing
from pubdef_core.provenance import digest, file_digest

CHENYAOFO = "chenyaofo/pytorch-cifar-models"
CHENYAOFO_STATISTICS = {
    "cifar10": ([0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]),
    "cifar100": ([0.5070, 0.4865, 0.4409], [0.2673, 0.2564, 0.2761]),
}


def build(config: ModelConfig, folder: Path) -> nn.Module:
    options = config.options
    return call((folder / CODE / "hubconf.py").resolve(), options["entry"], pretrained=False)[0]


def _checkout(repository: str, revision: str | None) -> Path:
    """The repository's folder in torch.hub's own cache. It is downloaded if it is not there."""
    branches = ["main", "master"]
    github = repository
    if revision:
        branches = [revision]
        github = f"{repository}:{revision}"
    names = [f"{repository}_{branch}".replace("/", "_") for branch in branches]
    folders = [Path(torch.hub.get_dir()).resolve() / name for name in names]
    if not any(folder.is_dir() for folder in folders):
        try:
            torch.hub.list(github, trust_repo=True, skip_validation=True)
        except (OSError, RuntimeError, ImportError) as error:
            raise PubDefError(
                f"Could not get {github}: {error}. Try again, or put a clone at {folders[-1]}."
            ) from error
    return next(folder for folder in folders if folder.is_dir())


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    repository, _, entry = str(spec.torch_hub).rpartition(":")
    cache = Path(torch.hub.get_dir())
    cache.mkdir(parents=True, exist_ok=True)
    # torch.hub unpacks every repository through the same temporary names.
    with FileLock(cache / "pubdef.lock"), supervised_loading(spec.trust_pickle) as files:
        checkout = _checkout(repository, spec.revision)
        network, used = call(checkout / "hubconf.py", entry, pretrained=not spec.weights)
    if spec.weights:
        state, file = read_weights(spec)
        load_state(network, state, file)
        files = [file]
    remove(folder / CODE)
    shutil.copytree(checkout, folder / CODE, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    code = digest([file_digest(source) for source in used])
    options = {"entry": entry, "code": code}
    revision = spec.revision or checkout.name.rpartition("_")[2]
    model = Published(network, options, files=files, revision=revision)
    if repository == CHENYAOFO:
        dataset = entry.partition("_")[0]
        mean, std = CHENYAOFO_STATISTICS[dataset]
        model.preprocessing = Preprocessing(resize=(32, 32), mean=mean, std=std)
        model.classes = DATASET_CLASSES[dataset]
    return model
