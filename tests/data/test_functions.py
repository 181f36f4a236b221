"""A function of the owner's that returns their dataset."""

import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, random_split

from pubdef.inputs.data import saving
from pubdef.inputs.data.copies import contents_of
from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.pixels import decode
from pubdef.inputs.data.readers import function, read_dataset
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.splits import splits_of
from pubdef.inputs.models.folder import learnt_by
from pubdef_core import PubDefError
from pubdef_core.data.task import Decoding
from tests.auditing.cases import Audit, as_files, command, even, linear, saved, write_study
from tests.workflow import in_process

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 9, 7, 3), np.uint8)
LABELS = [0, 1, 2] * 4
NAMES = ["shirt", "bag", "coat"]
OWN = """
from tests.data import test_functions

def load():
    return test_functions.HANDED.dataset()
"""
HANDED = SimpleNamespace()


class Named(list):
    def __init__(self, items, classes=NAMES):
        super().__init__(items)
        self.classes = classes


def pairs(convert=Image.fromarray, labels=LABELS):
    return [(convert(image), label) for image, label in zip(PIXELS, labels, strict=True)]


def as_tensor(image):
    return torch.from_numpy(image).permute(2, 0, 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PUBDEF_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def handing(monkeypatch):
    """Gives the data's keys for a function. It is called in this process, which saves importing torch."""
    Path("own.py").write_text(OWN)
    monkeypatch.setitem(sys.modules, "tests.data.test_functions", sys.modules[__name__])
    monkeypatch.setattr(function, "_call", lambda name: str(saving.save(name, Path("cache").absolute())))

    def spec(dataset, **keys):
        HANDED.dataset = dataset
        return function.with_saved_copy(DataSpec(function="own.py:load", **keys))

    return spec


def pixels_of(dataset, split="test"):
    return np.stack([np.asarray(decode(dataset.root / file)) for file in dataset.parts[split].files])


FORMS = {
    "pil": pairs,
    "floats": lambda: pairs(lambda image: as_tensor(image) / 255),
    "bytes": lambda: TensorDataset(torch.from_numpy(PIXELS).permute(0, 3, 1, 2), torch.tensor(LABELS)),
    "arrays": lambda: pairs(lambda image: image / 255, np.array(LABELS)[:, None]),
    "one-hot": lambda: pairs(np.asarray, np.eye(3)[LABELS]),
    "dicts": lambda: [{"id": 7, "img": image, "label": label} for image, label in pairs()],
    "triples": lambda: [(*pair, "a path") for pair in pairs()],
    "validation": lambda: {"val": pairs(), "unsupervised": None},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_item_gives_the_same_pixels_and_labels(handing, form):
    dataset = read_dataset(handing(FORMS[form]))
    assert list(dataset.parts) == ["test"]
    assert np.array_equal(pixels_of(dataset), PIXELS)
    assert dataset.parts["test"].labels.tolist() == LABELS


def test_pictures_keep_their_size_their_transparency_and_their_turn(handing):
    turned = Image.fromarray(PIXELS[0])
    turned.getexif()[0x0112] = 6
    pictures = [turned, Image.new("L", (300, 20), 9), Image.new("RGBA", (4, 4))]
    dataset = read_dataset(handing(lambda: list(zip(pictures, range(3), strict=True))))
    way = Decoding(upright=True, background="white")
    read = [decode(dataset.root / file, way) for file in dataset.parts["test"].files]
    assert [image.size for image in read] == [(9, 7), (300, 20), (4, 4)]
    assert read[2].getpixel((0, 0)) == (255, 255, 255)


def test_classes_keep_the_datasets_order_through_subsets(handing):
    dataset = read_dataset(handing(lambda: ConcatDataset([Subset(Named(pairs()), [2, 0]), Named(pairs())])))
    assert dataset.classes.names == NAMES
    assert dataset.parts["test"].labels.tolist() == [2, 0, *LABELS]


def test_a_split_that_lacks_a_class_is_matched_by_name(handing):
    test = Named(pairs(labels=[0, 1] * 6), ["shirt", "coat"])
    dataset = read_dataset(handing(lambda: {"train": Named(pairs()), "test": test}))
    assert dataset.parts["test"].labels.tolist() == [0, 2] * 6


def test_a_class_label_names_the_classes(handing):
    rows = Named([{"photo": image, "kind": label} for image, label in pairs()], None)
    rows.features = {"photo": object(), "kind": SimpleNamespace(names=NAMES)}
    assert read_dataset(handing(lambda: rows)).classes.names == NAMES


@pytest.mark.parametrize("form", ["pil", "torch", "numpy", "undecoded"])
def test_a_real_hugging_face_dataset(handing, form):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)})
    rows = datasets.Dataset.from_dict({"img": list(map(Image.fromarray, PIXELS)), "label": LABELS}, features)
    if form == "undecoded":
        rows = rows.cast_column("img", datasets.Image(decode=False))
    elif form != "pil":
        rows = rows.with_format(form)
    splits = datasets.DatasetDict(train=rows.select(range(6)), test=rows.select(range(6, 12)))
    dataset = read_dataset(handing(lambda: splits))
    assert dataset.classes.names == NAMES
    assert np.array_equal(pixels_of(dataset), PIXELS[6:])
    with pytest.raises(PubDefError, match="For a streaming dataset"):
        handing(rows.to_iterable_dataset)


class Flipping(Named):
    def __getitem__(self, row):
        image, label = super().__getitem__(row)
        return np.fliplr(image) if torch.rand(()) < 0.5 else image, label


def seeded_flips():
    torch.manual_seed(0)
    return {"train": Flipping(pairs(np.asarray)), "test": pairs()}


REFUSED = {
    "as if it were normalised": lambda: pairs(lambda image: as_tensor(image) / 127.5 - 1),
    "float64 pixels from": lambda: pairs(lambda image: 1.0 * image),
    "The train images change each time": seeded_flips,
    "other items each time that it is called": lambda: random_split(pairs(), [6, 6])[1],
    "none is 'test' or 'validation'": lambda: {"train": pairs()},
    "both look like the test images": lambda: {"test": pairs(), "test_2": pairs()},
    "Return its .dataset": lambda: DataLoader(pairs()),
    "Name the splits": lambda: (pairs(), pairs()),
    "it is a NoneType": lambda: None,
    "it is empty": list,
    "the label -1, which is no class": lambda: pairs(labels=[-1] * 12),
    "each image needs one class": lambda: pairs(labels=[[1, 1, 0]] * 12),
    "Name one 'label'": lambda: [{"image": PIXELS[0], "fine": 0, "coarse": 1}],
    r"of shape \(189,\)": lambda: pairs(np.ravel),
    "classes differ": lambda: ConcatDataset([Named(pairs()), Named(pairs(), NAMES[::-1])]),
    "The call failed: ZeroDivisionError": lambda: 1 / 0,
}


@pytest.mark.parametrize("says", REFUSED)
def test_what_would_give_a_wrong_figure_is_refused(handing, says):
    with pytest.raises(PubDefError, match=says):
        handing(REFUSED[says])


def test_any_change_gives_another_signature_and_a_lost_file_comes_back(handing):
    changed = pairs(np.array)
    changed[5][0][0, 0, 0] ^= 1
    others = [changed, pairs(labels=[1, *LABELS[1:]]), Named(pairs())]
    first = handing(pairs)
    signature = dataset_info(first).signature
    assert signature not in [dataset_info(handing(lambda other=other: other)).signature for other in others]
    (first.folder / "test/3.png").unlink()
    assert dataset_info(handing(pairs)).signature == signature


def test_it_is_split_and_rid_of_copies_as_a_folder_of_the_same_images_is(handing):
    images, labels = even(60)
    images, labels = images.repeat(2, 0), labels.repeat(2)
    as_files("images", images, labels)

    def split(spec):
        dataset = read_dataset(spec)
        checksums = contents_of(dataset, spec)["test"].checksums
        return {name: (set(checksums[s.index]), s.copies) for name, s in splits_of(dataset, spec).items()}

    found = split(handing(lambda: list(zip(images, labels, strict=True)), test_share=0.3))
    assert found == split(DataSpec(folder=Path("images"), test_share=0.3))
    assert found["test"][1] == len(found["test"][0]) > 0


@pytest.mark.filterwarnings("ignore")
def test_an_audit_calls_it_for_each_command_and_sees_a_change(handing, monkeypatch):
    in_process.install(monkeypatch)
    monkeypatch.setattr("pubdef.plan.ladder.FURTHER_LENGTHS", ())
    images, labels = even(140)
    calls = []

    def audited(labels):
        HANDED.dataset = lambda: calls.append(1) or list(zip(images, labels, strict=True))
        return Audit().on("own.py:load", results="results/own-load")

    assert audited(labels).passed
    assert len(calls) == 2
    assert "own.py:load" in Path("results/own-load/own-load.yaml").read_text()
    relabelled = np.where(np.arange(140) < 28, (labels + 1) % 3, labels)
    assert audited(relabelled).verdict["defenses"]["deployed"]["clean"] == 80


@pytest.mark.filterwarnings("ignore")
def test_hardening_splits_it_and_records_the_training_images(handing, monkeypatch):
    in_process.install(monkeypatch)
    HANDED.dataset = lambda: list(zip(*even(150), strict=True))
    model = saved(linear(), "mine")
    words = ["audit", "own.py:load", "--factory", model["factory"], "--weights", model["weights"]]
    words += ["--abstain-below", 0.8, "--harden", *Audit(gate=10).options()]
    for key in ("defenses.hardened.epochs=1", "escalate=false", "twins=null", "white_box=false"):
        words += ["--set", key]
    outcome = command(*words, results="results/own-load")
    assert outcome.verdict["defenses"]["hardened"]["abstention"]["below"] == 0.8
    learnt = learnt_by(Path("results/own-load/defenses/hardened"))
    assert len(learnt) + outcome.verdict["data"]["images"] == 150

    as_files("images", *even(150))
    spec = DataSpec(folder=Path("images"))
    assert learnt < set(contents_of(read_dataset(spec), spec)["test"].checksums.tolist())


FROM_A_FILE = """
import numpy as np, torch

def load():
    print("loading")
    arrays = np.load("images.npz")
    return torch.utils.data.TensorDataset(*(torch.tensor(arrays[key]) for key in ("x_test", "y_test")))
"""


def test_planning_calls_it_in_another_process_from_its_own_folder():
    Path("project").mkdir()
    with chdir("project"):
        Path("own.py").write_text(FROM_A_FILE)
        mine = {"method": "pretrained", "model": {"factory": "nets.py:build"}}
        write_study(defenses={"mine": mine})
        Path("study.yaml").write_text("extends: images.yaml\ndata: {function: 'own.py:load'}")
    code = (
        "import sys, pathlib; from pubdef.plan.results import plan_file\n"
        "plan = plan_file(pathlib.Path('project/study.yaml').resolve())\n"
        "print(plan.sizes['test'], 'torch' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert run.stdout == "140 False\n", run.stderr


def test_a_missing_file_stops_only_a_real_run():
    assert "no file absent.py" in dataset_info(DataSpec(function="absent.py:load")).missing


def test_a_refused_layout_points_to_the_function():
    Path("flat").mkdir()
    Image.fromarray(PIXELS[0]).save("flat/cat.1.png")
    Path("rows.parquet").write_bytes(b"PAR1")
    for spec in (DataSpec(folder=Path("flat")), DataSpec(npz=Path("rows.parquet"))):
        with pytest.raises(PubDefError, match=r"FILE\.py:FUNCTION"):
            read_dataset(spec)
    Path("own.py").touch()
    assert "own.py:FUNCTION" in command("audit", "own.py", "--file", "rows.parquet").said
