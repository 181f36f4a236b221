import gzip
import hashlib
import pickle
import struct
import tempfile
import threading
import tracemalloc
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.readers import demo, read_dataset
from pubdef.inputs.data.readers.named import PUBLISHED
from pubdef.inputs.data.settings import DataSpec
from pubdef_core.data.chunks import Chunked
from pubdef_core.data.stores import ImageStore
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError
from workflow_scripts.describe_data import describe_data
from workflow_scripts.prepare_data import prepare_data

NCHW = np.random.default_rng(0).integers(256, size=(20, 3, 6, 8), dtype=np.uint8)
NHWC = np.ascontiguousarray(NCHW.transpose(0, 2, 3, 1))
LABELS = np.arange(20) % 2
DIGITS = np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8)


@pytest.fixture
def prepare(tmp_path):
    def run(split="test", into=None, **keys):
        spec = DataSpec(**keys)
        planned = dataset_info(spec)
        describe_data(tmp_path, spec=spec)
        task = Task.model_validate_json((tmp_path / "task.json").read_text())
        folder = into or Path(tempfile.mkdtemp(dir=tmp_path))
        prepare_data(folder, spec=spec, split=split, task=task)
        store = ImageStore(folder)
        assert (planned.shape, planned.sizes[split], planned.missing) == (task.shape, len(store), None)
        return store

    return run


@pytest.fixture
def npz(tmp_path):
    def write(save=np.savez, **arrays):
        save(tmp_path / "data.npz", **{"x_test": NHWC, "y_test": LABELS} | arrays)
        return tmp_path / "data.npz"

    return write


def publish(monkeypatch, name, **sizes):
    monkeypatch.setitem(PUBLISHED, name, PUBLISHED[name]._replace(sizes=sizes))


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def test_the_demo_is_small_and_credited():
    assert sum(file.stat().st_size for file in demo.FOLDER.iterdir() if file.is_file()) <= 10_000_000
    assert "Zalando" in (demo.FOLDER / "LICENSE").read_text()


def test_the_demo_holds_the_original_pixels(prepare):
    store = prepare(name="fashion-mnist-demo")
    assert store.labels[:5].tolist() == [9, 2, 1, 1, 6]
    # The hashes are those of the first images in the publishers' IDX files.
    assert hashlib.md5(store.images.read_all()).hexdigest() == "c2966db507694f43ec3513c9e1f623a8"
    train = read_dataset(DataSpec(name="fashion-mnist-demo")).parts["train"]
    pixels = np.ascontiguousarray(list(train.pictures(np.arange(25_000), Path())))
    assert (
        hashlib.md5(pixels.tobytes() + bytes(train.labels.tolist())).hexdigest()
        == "a78cd02a00638b5bf0bba0a6dc6ee76d"
    )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (NHWC, NCHW),
        (NCHW, NCHW),
        (NCHW[:, 0], NCHW[:, :1]),
        (np.asfortranarray(NHWC), NCHW),
        (NHWC.astype(np.int64), NCHW),
        (NHWC / np.float32(255), NCHW),
    ],
)
def test_npz_layouts_are_lossless(npz, prepare, save, images, expected):
    store = prepare(npz=npz(save, x_test=images), test_size=15)
    np.testing.assert_array_equal(store.read(0), expected[:15])


@pytest.mark.parametrize(
    "labels", [LABELS[:, None], LABELS.astype(float), np.eye(2)[LABELS], np.array([b"b", b"a"])[LABELS]]
)
def test_npz_labels(npz, labels):
    dataset = read_dataset(DataSpec(npz=npz(y_test=labels, classes=["b", "a"])))
    assert (dataset.classes.names, dataset.parts["test"].labels.tolist()) == (["b", "a"], LABELS.tolist())


def test_rows_that_are_among_the_training_images_are_left_out(npz, prepare):
    store = prepare(npz=npz(x_train=NHWC[5:], y_train=LABELS[5:]))
    assert sorted(store.origins) == [0, 1, 2, 3, 4]


def test_a_sorted_archive_is_mixed_and_index_leads_back(npz, prepare):
    labels = np.sort(LABELS)
    store = prepare("train", npz=npz(np.savez_compressed, x_train=255 - NHWC, y_train=labels))
    index = Chunked(store.path, "index").read_all()
    assert set(store.labels[:2]) == {0, 1}
    np.testing.assert_array_equal(store.labels, labels[index])
    np.testing.assert_array_equal(store.read(0), 255 - NCHW[index])


@pytest.mark.parametrize(
    ("arrays", "keys", "message"),
    [
        ({"x_test": NHWC / 64 - 2}, {}, r"x_test.*\[0, 1\]"),
        ({"x_test": NHWC.astype(float)}, {}, r"x_test.*\[0, 1\]"),
        ({"x_test": NHWC.reshape(20, -1)}, {}, "x_test has shape"),
        ({"x_test": NHWC[:, :3]}, {}, "first or last"),
        ({"y_test": LABELS[:5]}, {}, "each of the 20 images"),
        ({"y_test": LABELS + 0.5}, {}, r"y_test\[0\]"),
        ({"y_test": LABELS + 1}, {}, "data.label_base"),
        ({"y_test": LABELS * 2, "classes": ["a", "b"]}, {}, r"y_test\[1\].*fits no class"),
        ({"classes": np.array(["a", "b"], object)}, {}, "pickled"),
        ({"classes": ["a", "a"]}, {}, "'a' twice"),
        ({"classes": ["a", "b"]}, {"classes": ["b", "a"]}, "either list"),
        ({"classes": ["a", "b"]}, {"classes": "imagenet"}, "either list"),
        ({"x_train": NHWC}, {}, "no array 'y_train'"),
        ({"x_train": NHWC[:, :4], "y_train": LABELS}, {}, "data.image_size"),
    ],
)
def test_a_bad_archive_stops_the_plan(npz, arrays, keys, message):
    with pytest.raises(PubDefError, match=message):
        dataset_info(DataSpec(npz=npz(**arrays), **keys))


def test_a_truncated_archive_is_named(npz):
    path = npz()
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(PubDefError, match=r"data\.npz is not a whole"):
        dataset_info(DataSpec(npz=path))


def test_a_second_attempt_gives_the_same_store(npz, prepare):
    def files(store):
        return {path: path.read_bytes() for path in store.path.rglob("*") if path.is_file()}

    store = prepare(npz=npz())
    whole = files(store)
    store.images.file(0).write_bytes(b"cut short")
    (store.path / "zarr.json").unlink()
    assert files(prepare(npz=npz(), into=store.path)) == whole


def test_an_archive_is_never_in_memory_whole(npz, prepare):
    images = np.zeros((5_000, 64, 64, 3), np.uint8)
    path = npz(np.savez_compressed, x_test=images, y_test=np.arange(len(images)) // 2_500)
    tracemalloc.start()
    try:
        prepare(npz=path)
        assert tracemalloc.get_traced_memory()[1] < images.nbytes / 2
    finally:
        tracemalloc.stop()


def test_real_cifar(real_data, prepare):
    store = prepare(npz=real_data / "cifar10.npz", test_size=600)
    with np.load(real_data / "cifar10.npz") as original:
        np.testing.assert_array_equal(store.images.read_all(), original["x_test"][:600].transpose(0, 3, 1, 2))
        assert store.task.classes == original["classes"].tolist()


def save_idx(folder):
    folder.mkdir(parents=True)
    for prefix in ("train", "t10k"):
        for name, array in (("images-idx3", DIGITS), ("labels-idx1", LABELS.astype(np.uint8))):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return folder


@pytest.mark.parametrize(("name", "folder"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")])
def test_a_local_copy_of_mnist(tmp_path, prepare, name, folder):
    save_idx(tmp_path / folder / "raw")
    store = prepare("train", name=name, root=tmp_path)
    np.testing.assert_array_equal(store.read(0)[:, 0], DIGITS[2:])
    assert store.task.dataset == name


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves a generated MNIST on loopback, as torchvision's only mirror."""
    from torchvision.datasets import MNIST

    served = save_idx(tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(MNIST, "resources", [(name, md5(served / name)) for name, _ in MNIST.resources])
        monkeypatch.setenv("PUBDEF_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("pubdef.downloads.PAUSES", (0, 0))
        publish(monkeypatch, "mnist", train=20, test=20)
        yield served
        server.shutdown()


def test_a_download_is_cached(mirror, prepare):
    np.testing.assert_array_equal(prepare(name="mnist").read(0)[:, 0], DIGITS)
    mirror.rename(mirror.with_name("gone"))
    assert len(prepare("validation", name="mnist")) == 2


@pytest.mark.parametrize("answer", [b"<html>Sign in</html>", b"\x1f\x8b\x08"])
def test_a_bad_download_leaves_nothing_cached(mirror, prepare, tmp_path, answer):
    (mirror / "t10k-images-idx3-ubyte.gz").write_bytes(answer)
    with pytest.raises(PubDefError, match="mnist could not be downloaded"):
        prepare(name="mnist")
    assert not list((tmp_path / "cache" / "datasets").glob("*/"))


@pytest.mark.parametrize(("name", "key"), [("cifar10", "labels"), ("cifar100", "fine_labels")])
def test_cifar_in_its_published_layout(tmp_path, prepare, monkeypatch, name, key):
    from torchvision import datasets

    kind = getattr(datasets, name.upper())
    folder = tmp_path / kind.base_folder
    folder.mkdir()
    images = np.random.default_rng(0).integers(256, size=(20, 3, 32, 32), dtype=np.uint8)
    for listed in ("train_list", "test_list"):
        files = [folder / file for file, _ in getattr(kind, listed)]
        for file in files:
            file.write_bytes(pickle.dumps({"data": images.reshape(20, -1), key: LABELS.tolist()}))
        monkeypatch.setattr(kind, listed, [[file.name, md5(file)] for file in files])
    meta = folder / kind.meta["filename"]
    meta.write_bytes(pickle.dumps({kind.meta["key"]: ["apple", "bee"]}))
    monkeypatch.setitem(kind.meta, "md5", md5(meta))
    publish(monkeypatch, name, train=20 * len(kind.train_list), test=20)

    for root in (tmp_path, folder):
        store = prepare(name=name, root=root)
        np.testing.assert_array_equal(store.read(0), images)
        assert store.task.classes == ["apple", "bee"]
    files[0].write_bytes(b"damaged")
    with pytest.raises(PubDefError, match="incomplete or damaged"):
        prepare(name=name, root=tmp_path)


def save_grey(path, level):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 30), (level,) * 3).save(path, "PPM" if path.suffix == ".ppm" else "PNG")


def test_gtsrb_in_torchvisions_layout(tmp_path, prepare):
    base = tmp_path / "gtsrb"
    for label in (0, 42):
        for track, frame in np.ndindex(3, 2):
            save_grey(base / f"GTSRB/Training/{label:05}/{track:05}_{frame:05}.ppm", label)
        save_grey(base / f"GTSRB/Final_Test/Images/{label:05}.ppm", label)
    (base / "GT-final_test.csv").write_text("Filename;Width;ClassId\n00042.ppm;40;42\n00000.ppm;40;0\n")
    for split, size in (("test", 2), ("train", 10)):
        store = prepare(split, name="gtsrb", root=tmp_path)
        assert store.read(0).shape == (size, 3, 32, 32)
        assert store.read(0)[:, 0, 0, 0].tolist() == store.labels.tolist()


def test_a_local_copy_of_imagenet(tmp_path, prepare, monkeypatch):
    root = tmp_path / "imagenet"
    for label, wnid in ((1, "n01443537"), (134, "n02012849")):
        for split, number in ((split, number) for split in ("train", "val") for number in range(2)):
            save_grey(root / split / wnid / f"{number}.JPEG", label)
    save_grey(root / "test" / "unlabelled.JPEG", 0)
    store = prepare(name="imagenet", root=root, test_size=2)
    assert sorted(store.labels) == [1, 134]
    assert store.read(0)[:, 0, 0, 0].tolist() == store.labels.tolist()
    assert (len(store.task.classes), store.task.shape) == (1000, (3, 224, 224))

    monkeypatch.setitem(PUBLISHED, "imagenet", PUBLISHED["imagenet"]._replace(classes=2))
    with pytest.raises(PubDefError, match="has 4 train images, and imagenet has 1,281,167"):
        prepare(name="imagenet", root=root)
