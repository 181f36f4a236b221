import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.imagenet import imagenet_index, imagenet_names, imagenet_wnids
from pubdef_core.errors import PubDefError


def save_npz(path, value=0):
    np.savez(path, x_test=np.full((4, 8, 8), value, np.uint8), y_test=[0, 1, 0, 1])
    return path


def save_folder(root):
    for name in ("cat", "dog"):
        (root / name).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(root / name / "a.png")
    return root


def test_named_data_is_planned_from_its_published_sizes():
    cifar = dataset_info(DataSpec(name="cifar10"))
    assert cifar.sizes == {"train": 45_000, "validation": 5_000, "public": 0, "test": 10_000}
    assert (cifar.classes, cifar.shape, cifar.missing) == (10, (3, 32, 32), None)
    imagenet = dataset_info(DataSpec(name="imagenet", test_size=10_000))
    assert (imagenet.sizes["validation"], imagenet.sizes["test"]) == (128_116, 10_000)
    assert "data.root" in imagenet.missing


@pytest.mark.parametrize(
    "origin",
    [
        {"npz": "/absent/a.npz", "train_size": 70_000, "public_size": 90_000},
        {"folder": "/absent"},
        {"folder": "/absent", "labels": "/absent/labels.csv"},
        {"folder": "/absent", "labels": "/absent/labels.csv", "train_size": 5},
        *({"name": name, "root": "/absent"} for name in ("mnist", "cifar100", "gtsrb", "imagenet")),
    ],
)
def test_absent_data_gives_estimates(origin):
    planned = dataset_info(DataSpec(test_size=123, **origin))
    assert "absent" in planned.missing
    assert planned.sizes["test"] == 123


def test_an_archive_is_signed_by_its_content(tmp_path):
    first, copy, other = (
        dataset_info(DataSpec(npz=save_npz(tmp_path / f"{name}.npz", value))).signature
        for name, value in (("a", 0), ("b", 0), ("c", 1))
    )
    assert first == copy != other


def test_a_folder_is_signed_by_its_images_wherever_it_lies(tmp_path):
    before = dataset_info(DataSpec(folder=save_folder(tmp_path / "here"))).signature
    moved = shutil.copytree(tmp_path / "here", tmp_path / "there")
    (moved / "cat" / "notes.txt").touch()
    assert dataset_info(DataSpec(folder=moved)).signature == before
    os.utime(moved / "cat" / "a.png", (0, 0))
    assert dataset_info(DataSpec(folder=moved)).signature == before


@pytest.mark.parametrize("large", [False, True])
def test_an_image_of_the_same_size_and_time_changes_the_signature(tmp_path, monkeypatch, large):
    monkeypatch.setenv("PUBDEF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("pubdef.inputs.data.listing.ALWAYS_READ", 0 if large else 1 << 20)
    spec = DataSpec(folder=save_folder(tmp_path / "images"))
    before, old = dataset_info(spec).signature, (file := spec.folder / "cat" / "a.png").stat()
    assert dataset_info(spec).signature == before and (tmp_path / "cache/signatures").exists() == large
    time.sleep(0.02)  # One tick of the file system's clock.
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert dataset_info(spec).signature != before


def test_planning_and_preparing_import_no_torch(tmp_path):
    script = """
import sys
from pathlib import Path
from pubdef.inputs.data.info import dataset_info
from workflow_scripts.describe_data import describe_data
from workflow_scripts.prepare_data import prepare_data
from pubdef.inputs.data.settings import DataSpec
from pubdef_core.data.task import Task
for name in ("cifar10", "imagenet"):
    dataset_info(DataSpec(name=name))
for keys in ({"name": "fashion-mnist-demo"}, {"npz": "a.npz", "classes": "imagenet"}, {"folder": "pets"}):
    spec = DataSpec(**keys)
    dataset_info(spec)
    describe_data(Path(), spec=spec)
    task = Task.model_validate_json(Path("task.json").read_text())
    prepare_data(Path("store"), spec=spec, split="test", task=task)
print(sorted({"torch", "timm", "pandas"} & sys.modules.keys()))
"""
    save_npz(tmp_path / "a.npz")
    save_folder(tmp_path / "pets")
    (tmp_path / "store").mkdir()
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"


def test_imagenet_names_are_unique_and_lead_back_to_their_index():
    names = imagenet_names()
    assert len({name.casefold() for name in names}) == 1000
    for aliases in (names, imagenet_wnids()):
        assert [imagenet_index(alias) for alias in aliases] == list(range(1000))
    assert [imagenet_index(name) for name in ("Tinca tinca", "Golden_Retriever", "unicorn")] == [0, 207, None]


@pytest.mark.parametrize("name", ["crane", "maillot", "Cardigan"])
def test_a_name_of_two_imagenet_classes_is_refused(name):
    with pytest.raises(PubDefError, match="more than one"):
        imagenet_index(name)
