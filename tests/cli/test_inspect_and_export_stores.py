import csv
import re
import shutil
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pubdef.cli import export, inspect
from pubdef_core import load_attack
from pubdef_core.attacks.request import Request
from pubdef_core.attacks.settings import AttackSpec
from pubdef_core.attacks.writer import DeltaWriter
from pubdef_core.data.stores import ImageStore, write_images
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from pubdef_core.threats import Linf

CLASSES = ["=1+1", '../a, "b"', "café"]
CLEAN, ATTACK = Path("data/test.zarr"), Path("attacks/test/normal-a/pgd.zarr")
IMAGES = np.random.default_rng(0).integers(20, 236, (510, 3, 4, 6), np.uint8)
DELTA = np.random.default_rng(1).choice(np.int8([-8, 8]), IMAGES.shape)
LABELS = np.arange(510) % 3


def call(command, *arguments):
    parser = ArgumentParser()
    command.add_arguments(parser)
    return command.main(parser.parse_args(map(str, arguments)))


def write_attack(path, delta, method="pgd", epsilon=8 / 255, **options):
    attack = AttackSpec.model_validate(method).resolved(Linf(epsilon), 10)
    options = {"split": "test", "limit": len(delta)} | options
    request = Request(attack=attack, source="normal-a", seed=0, **options)
    writer = DeltaWriter(path, request, clean := ImageStore(CLEAN))
    for copy, block in writer.missing((0, 1)):
        part = delta[clean.rows(block)]
        mirrored = np.tile([0, 0, copy], (len(part), 1))
        writer.write(copy, block, {"delta": part, "crop": mirrored})
    writer.finish({"source_digest": "0"}, whole=True)
    return path


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    """Two blocks of images, and an attack on them."""
    monkeypatch.chdir(tmp_path)
    task = Task(classes=CLASSES, shape=(3, 4, 6))
    blocks = [IMAGES[:500], IMAGES[500:]]
    write_images(
        CLEAN, blocks, labels=LABELS, index=np.arange(510), shape=task.shape, task=task, attributes={}
    )
    write_attack(ATTACK, DELTA)


def pixels(file):
    return np.asarray(Image.open(file)).transpose(2, 0, 1)


def test_inspect_measures_the_budget_and_draws(capsys):
    assert call(inspect, ATTACK, "--sheet", "sheet.png") == 0
    out = capsys.readouterr().out
    assert "mean 8/255, largest 8/255" in out and f"mean {8 * 72**0.5 / 255:.4g}" in out
    assert re.search(r"source +normal-a", out) and re.search(r"source accuracy +33.3%", out)
    assert (pixels("sheet.png")[:, 14, 6] == IMAGES[0, :, 0, 0]).all()
    with pytest.raises(PubDefError, match="exists"):
        call(inspect, CLEAN, "--sheet", "sheet.png")
    assert call(inspect, CLEAN) == 0 and len(list(Path().glob("test-*.png"))) == 1


@pytest.mark.parametrize(
    ("store", "chunk"), [(CLEAN, "images/c/1/0/0/0"), (ATTACK, "delta/c/0/1/0/0/0"), (ATTACK, "l2/c/0/0")]
)
@pytest.mark.parametrize("kept", [None, 0, 20])
def test_inspect_names_a_damaged_chunk(store, chunk, kept, capsys):
    if kept is None:
        (store / chunk).unlink()
    else:
        (store / chunk).write_bytes((store / chunk).read_bytes()[:kept])
    assert call(inspect, store) == 1
    assert chunk in capsys.readouterr().err


def test_inspect_finds_swapped_chunks_and_lost_arrays(capsys):
    shutil.copyfile(ATTACK / "delta/c/0/0/0/0/0", ATTACK / "delta/c/0/1/0/0/0")
    assert call(inspect, ATTACK) == 1 and "digest" in capsys.readouterr().err
    shutil.rmtree(CLEAN / "index")
    assert call(inspect, CLEAN) == 1 and "'index'" in capsys.readouterr().err


def test_inspect_finds_a_broken_budget(capsys):
    delta = DELTA.copy()
    delta[505] = 127
    assert call(inspect, write_attack(Path("wild.zarr"), delta)) == 1
    error = capsys.readouterr().err
    assert "1 image(s) exceed the budget of 8/255" in error and "1 image(s) leave the range" in error


def test_a_change_too_large_for_int8_is_no_damage(capsys, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(Linf, "stored_as", np.int8)  # As release 0.1.0 stored it.
        store = write_attack(Path("white.zarr"), (255 - IMAGES).astype(np.int8), epsilon=1.0)
    assert call(inspect, store, "--no-sheet") == 0 and "largest 235/255" in capsys.readouterr().out


def test_inspect_checks_a_store_without_its_clean_images(capsys):
    shutil.rmtree(CLEAN)
    assert call(inspect, ATTACK) == 0 and "Without its clean images" in capsys.readouterr().out


@pytest.mark.parametrize(("store", "expected"), [(CLEAN, IMAGES), (ATTACK, IMAGES + DELTA)])
def test_export_writes_every_image_exactly(store, expected):
    call(export, store, "-o", "out")
    with Path("out/labels.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert np.array_equal([pixels(Path("out", row["filename"])) for row in rows], expected)
    assert [int(row["label"]) for row in rows] == list(LABELS)
    assert [row["class_name"] for row in rows[:3]] == ["'=1+1", *CLASSES[1:]]


def test_export_replays_each_copys_flip():
    store = write_attack(Path("train.zarr"), DELTA[:2], split="train", copies=2, flip=True)
    Path("empty").mkdir()
    call(export, store, "-o", "empty")
    assert len(list(Path("empty").iterdir())) == 5
    assert np.array_equal(pixels("empty/0000001-1.png"), IMAGES[1, :, :, ::-1] + DELTA[1])
    assert call(inspect, store) == 0


def test_floats_are_rounded_only_on_request():
    store = write_attack(Path("cw.zarr"), np.full((2, 3, 4, 6), 0.75), "cw")
    with pytest.raises(PubDefError, match="--round"):
        call(export, store)
    call(export, store, "--round")
    assert np.array_equal(pixels("cw-export/0000000.png"), IMAGES[0] + 1)
    assert call(inspect, store) == 0


def test_export_leaves_other_files_alone_and_nothing_half_done():
    Path("mine").mkdir()
    Path("mine/labels.csv").write_text("mine")
    for output in ("mine", "mine/labels.csv", "mine/labels.csv/out", ATTACK / "out"):
        with pytest.raises(PubDefError, match="with -o"):
            call(export, ATTACK, "-o", output)
    with pytest.raises(PubDefError, match="absent does not exist"):
        call(export, "absent")
    with pytest.raises(PubDefError, match="neither a store"):
        call(export, "mine")
    (ATTACK / "delta/c/0/1/0/0/0").write_bytes(b"damaged")
    with pytest.raises(PubDefError, match="checksum"):
        call(export, ATTACK)
    assert sorted(path.name for path in Path().iterdir()) == ["attacks", "data", "mine"]
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]


def test_the_lines_in_the_docs_open_a_store():
    page = (Path(__file__).parents[2] / "docs/stores.md").read_text(encoding="utf-8")
    with_zarr, with_xarray = {}, {}
    for code, names in zip(
        re.findall(r"```python\n(.*?)```", page, re.S)[:2], (with_zarr, with_xarray), strict=True
    ):
        exec(code, names)
    assert (
        np.array_equal(with_zarr["attacked"], load_attack(ATTACK)[:8]) and with_zarr["names"][:3] == CLASSES
    )
    assert np.array_equal(with_xarray["attacked"], IMAGES + DELTA) and (with_xarray["largest"] == 8).all()
