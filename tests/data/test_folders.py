import os
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pubdef.inputs.data import shapes
from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.pixels import file_shape, fit
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec
from pubdef_core.data.stores import ImageStore
from pubdef_core.data.task import Decoding, Task
from pubdef_core.errors import PubDefError
from workflow_scripts.describe_data import describe_data
from workflow_scripts.prepare_data import prepare_data


def save(root, *names, size=(8, 8), mode="RGB"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new(mode, size, zlib.crc32(os.fsencode(name)) % (256 if mode == "L" else 2**24)).save(
            root / name
        )
    return root


def noise(height, width):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


@pytest.fixture
def prepare(tmp_path_factory):
    def run(split="test", **keys):
        spec, folder = DataSpec(**keys), tmp_path_factory.mktemp("results")
        describe_data(folder, spec=spec)
        task = Task.model_validate_json((folder / "task.json").read_text())
        store = Path(tempfile.mkdtemp(dir=folder))
        prepare_data(store, spec=spec, split=split, task=task)
        planned = dataset_info(spec)
        assert (planned.shape, planned.sizes[split]) == (task.shape, len(ImageStore(store)))
        return ImageStore(store)

    return run


def test_images_keep_their_labels_among_stray_files(tmp_path, prepare, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    for label, name in enumerate(("cat", "train")):
        (tmp_path / name / "more").mkdir(parents=True)
        for number, file in enumerate(("a.PNG", "b.bmp", "more/c.tiff")):
            Image.new("RGB", (8, 8), (label, number, 9)).save(tmp_path / name / file)
        for stray in (".DS_Store", "._a.png", "Thumbs.db"):
            (tmp_path / name / stray).write_text("not an image")
    (tmp_path / "train" / "more").rename(tmp_path / "cat" / ".hidden")
    save(tmp_path, "__MACOSX/cat/a.png", ".ipynb_checkpoints/a.png", "preview.png")
    (tmp_path / "cat" / "loop").symlink_to(tmp_path / "cat")
    store = prepare(folder=tmp_path)
    assert store.task.classes == ["cat", "train"]
    assert len(store) == 5
    assert set(store.labels[:2]) == {0, 1}
    assert store.read(0)[:, 0, 0, 0].tolist() == store.labels.tolist()
    assert [file.split("/")[0] for file in store.attributes["files"]] == [
        store.task.classes[label] for label in store.labels
    ]


@pytest.mark.parametrize(
    ("folders", "sizes"),
    [
        ({"train": 10, "test": 2}, (18, 2, 4)),
        ({"Train": 10, "val": 3, "test": 2}, (20, 6, 4)),
        ({"train": 10, "validation": 3}, (18, 2, 6)),
        ({"test": 2}, (0, 0, 4)),
    ],
)
def test_split_folders(tmp_path, folders, sizes):
    save(tmp_path, *(f"{split}/{c}/{i}.png" for split, n in folders.items() for c in "ab" for i in range(n)))
    planned = dataset_info(DataSpec(folder=tmp_path)).sizes
    train, validation, test = sizes
    assert (planned["train"] + planned["validation"], planned["test"]) == (train + validation, test)
    is_drawn = "val" not in folders and train > 0
    assert planned["validation"] in (range(1, 7) if is_drawn else [validation])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.png", "b.png"], "data.labels"),
        (["images/a.png"], "only class"),
        (["train/a/1.png", "train/b/1.png"], "no test/"),
        (["train/cat/1.png", "train/dog/1.png", "test/dogs/1.png"], "dogs is a class with no images"),
        (["1/a.png", "2/a.png", "10/a.png"], "data.label_type"),
        (["val/a/1.png", "valid/a/1.png"], "Keep one"),
    ],
)
def test_an_unclear_layout_is_refused(tmp_path, files, message):
    with pytest.raises(PubDefError, match=message):
        dataset_info(DataSpec(folder=save(tmp_path, *files)))


def test_an_empty_class_must_be_listed(tmp_path):
    (save(tmp_path, "a/1.png", "c/1.png") / "b").mkdir()
    with pytest.raises(PubDefError, match="b is empty"):
        dataset_info(DataSpec(folder=tmp_path))
    assert read_dataset(DataSpec(folder=tmp_path, classes=list("abc"))).parts["test"].labels.tolist() == [
        0,
        2,
    ]


@pytest.mark.parametrize(("kind", "labels"), [("name", [0, 1, 2]), ("index", [0, 10, 2])])
def test_numbered_folders_are_read_as_the_study_says(tmp_path, kind, labels):
    spec = DataSpec(folder=save(tmp_path, "0/a.png", "10/a.png", "2/a.png"), label_type=kind)
    assert read_dataset(spec).parts["test"].labels.tolist() == labels


def test_wordnet_folders_are_imagenet_classes(tmp_path, prepare):
    task = prepare(folder=save(tmp_path, "n01440764/a.png", "n03126707/a.png")).task
    assert (task.classes, task.imagenet_indices) == (["tench", "crane (machine)"], [0, 517])
    store = prepare(folder=tmp_path, classes="imagenet")
    assert (sorted(store.labels), store.task.shape) == ([0, 517], (3, 224, 224))


@pytest.mark.parametrize(
    ("first", "second", "shape"),
    [
        ({"size": (12, 10), "mode": "L"}, {"size": (12, 10), "mode": "L"}, (1, 10, 12)),
        ({"mode": "L"}, {}, (3, 8, 8)),
        ({}, {"size": (9, 8)}, (3, 224, 224)),
        ({"size": (257, 257)}, {"size": (257, 257)}, (3, 224, 224)),
    ],
)
def test_default_shape(tmp_path, prepare, first, second, shape):
    save(save(tmp_path, "a/1.png", **first), "b/1.png", **second)
    assert prepare(folder=tmp_path).read(0).shape == (2, *shape)


def test_an_odd_image_that_planning_missed_is_not_silently_converted(tmp_path, prepare, monkeypatch):
    monkeypatch.setattr(shapes, "SAMPLE", 2)
    save(save(tmp_path, "a/1.png", "a/2.png", "b/1.png", mode="L"), "b/2.png")
    with pytest.raises(PubDefError, match=r"data\.channels"):
        prepare(folder=tmp_path)


def test_large_training_images_keep_a_margin(tmp_path, prepare):
    save(tmp_path, "train/a/1.png", "train/b/1.png", "test/a/1.png")
    assert prepare("train", folder=tmp_path, image_size=224).read(0).shape == (1, 3, 256, 256)
    assert prepare("validation", folder=tmp_path, image_size=224).read(0).shape == (1, 3, 224, 224)


def test_a_training_image_that_is_read_whole_gets_a_mirrored_margin(tmp_path):
    Image.fromarray(noise(100, 150)).save(file := tmp_path / "a.png")
    shape, decoding = (3, 70, 70), Decoding(crop="stretch")
    stored = fit(file, task=shape, stored=(3, 80, 80), decoding=decoding)
    np.testing.assert_array_equal(
        stored[:, 5:75, 5:75], fit(file, task=shape, stored=shape, decoding=decoding)
    )


@pytest.mark.parametrize(
    ("name", "mode", "colour", "expected"),
    [
        ("grey.png", "L", 7, (7, 7, 7)),
        ("bits.png", "1", 1, (255, 255, 255)),
        ("deep.png", "I;16", 100 * 257, (100, 100, 100)),
        ("deep.pgm", "I;16", 100 * 257, (100, 100, 100)),
        ("clear.png", "RGBA", (9, 9, 9, 0), (9, 9, 9)),
        ("solid.png", "RGBA", (1, 2, 3, 255), (1, 2, 3)),
        ("palette.gif", "P", (10, 20, 30), (10, 20, 30)),
        ("print.jpg", "CMYK", (255, 0, 0, 0), (0, 255, 255)),
    ],
)
def test_colour_modes(tmp_path, name, mode, colour, expected):
    Image.new(mode, (8, 8), colour).save(tmp_path / name)
    assert tuple(fit(tmp_path / name, task=(3, 8, 8), stored=(3, 8, 8))[:, 4, 4]) == expected


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tiff", "a.webp"])
def test_exif_rotation(tmp_path, name):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / name, exif=exif)
    assert file_shape(tmp_path / name, upright=True) == (3, 32, 16)
    assert file_shape(tmp_path / name)[1:] == Image.open(tmp_path / name).convert("RGB").size[::-1]
    pixels = fit(tmp_path / name, task=(3, 32, 16), stored=(3, 32, 16), decoding=Decoding(upright=True))
    np.testing.assert_allclose(pixels.transpose(1, 2, 0).astype(int), upright, atol=16)


@pytest.mark.parametrize("size", [(375, 500), (500, 333), (299, 299), (100, 130), (256, 256)])
def test_large_images_are_cropped_as_torchvision_does(size):
    from torchvision.transforms.functional import center_crop, resize

    expected = np.asarray(center_crop(resize(Image.fromarray(noise(*size)), 256), 224))
    pixels = fit(noise(*size), task=(3, 224, 224), stored=(3, 224, 224))
    np.testing.assert_allclose(pixels.transpose(1, 2, 0).astype(int), expected, atol=1)


def test_an_image_of_the_tasks_size_is_untouched(tmp_path):
    Image.fromarray(noise(224, 224)).save(tmp_path / "a.png")
    pixels = fit(tmp_path / "a.png", task=(3, 224, 224), stored=(3, 224, 224))
    np.testing.assert_array_equal(pixels.transpose(1, 2, 0), noise(224, 224))


@pytest.mark.parametrize("kept", [0, 20, 1500])
def test_a_broken_image_is_named(tmp_path, prepare, kept):
    file = save(tmp_path, "a/1.png", "b/cut.png", size=(32, 32)) / "b" / "cut.png"
    Image.fromarray(noise(32, 32)).save(file)
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(PubDefError, match=r"cut\.png cannot be read"):
        prepare(folder=tmp_path)


@pytest.mark.parametrize("side", [9_000, 50_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (save(tmp_path, "a/1.png", "b/1.png") / "a" / "huge.ppm").write_bytes(b"P6 %d %d 255 " % (side, side))
    with pytest.raises(PubDefError, match=r"huge\.ppm has more than 80,000,000 pixels"):
        dataset_info(DataSpec(folder=tmp_path))


@pytest.mark.parametrize("folder", ["photos", "photos/images"])
def test_real_photos(real_data, prepare, folder):
    table = real_data / "photos" / "labels.csv"
    store = prepare(folder=real_data / folder, labels=table, classes="imagenet", test_size=20)
    rows = [line.split(",") for line in table.read_text().splitlines()[1:21]]
    assert [Path(file).name for file in store.attributes["files"]] == [name for name, _ in rows]
    assert store.labels.tolist() == [int(label) for _, label in rows]
    assert store.task.imagenet_indices == list(range(1000))


def test_twelve_bits_in_sixteen_need_their_range(tmp_path, prepare):
    for name, value in (("a", 4095), ("b", 2048)):
        (tmp_path / name).mkdir()
        Image.new("I;16", (8, 8), value).save(tmp_path / name / "scan.png")
    with pytest.raises(PubDefError, match=r"data\.white_level.*4095 if they hold 12 bits"):
        prepare(folder=tmp_path)
    with pytest.raises(PubDefError, match=r"reaches \d+, above data\.white_level"):
        prepare(folder=tmp_path, white_level=1023)
    assert set(prepare(folder=tmp_path, white_level=4095).read(0).ravel()) == {255, 128}


def test_a_class_folder_whose_name_is_not_utf_8_is_named(tmp_path, prepare):
    with pytest.raises(PubDefError, match=r"caf\\xe9.*not UTF-8"):
        prepare(folder=save(tmp_path, "tea/1.png", os.fsdecode(b"caf\xe9/1.png")))


def test_real_traffic_signs_hold_out_whole_tracks(real_data, prepare):
    stores = [prepare(split, folder=real_data / "gtsrb") for split in ("test", "validation", "train")]
    tracks = [{file.rpartition("_")[0] for file in store.attributes["files"]} for store in stores]
    assert sum(map(len, tracks)) == len(set.union(*tracks))
    test = stores[0]
    assert (len(test.task.classes), test.task.shape) == (43, (3, 32, 32))
    assert [int(Path(file).parent.name) for file in test.attributes["files"]] == test.labels.tolist()
    assert prepare(name="gtsrb", root=real_data / "gtsrb").attributes["digest"] == test.attributes["digest"]
