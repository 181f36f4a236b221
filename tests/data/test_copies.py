"""A test image counts once, and only if it is no copy of a training or validation image."""

import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from pubdef.inputs.data import copies
from pubdef.inputs.data.copies import contents_of, contents_of_array, distinct_rows
from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec
from pubdef.inputs.data.splits import select_splits, splits_of
from pubdef.plan.results import make_plan
from pubdef.study.schema import Study
from pubdef_core.errors import PubDefError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PUBDEF_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(copies, "_known", {})


def scenes(count, seed=0, side=32):
    """Smooth random pictures, as uint8 NHWC."""
    coarse = np.random.default_rng(seed).integers(256, size=(count, 4, 4, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(image).resize((side, side)) for image in coarse])


def noisy(images, levels=2, seed=0):
    noise = np.random.default_rng(seed).normal(0, levels, images.shape)
    return (images + noise).round().clip(0, 255).astype(np.uint8)


def compressed(images, quality=75):
    files = [io.BytesIO() for _ in images]
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image).save(file, "JPEG", quality=quality)
    return np.stack([Image.open(file) for file in files])


def alternating(images):
    return np.arange(len(images)) % 2


def as_folder(root, suffix="png", **splits):
    for split, images in splits.items():
        for number, image in enumerate(images):
            folder = root / split / "ab"[number % 2]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.{suffix}")
    return DataSpec(folder=root)


def as_archive(root, **splits):
    arrays = {f"x_{split}": images for split, images in splits.items()}
    arrays |= {f"y_{split}": alternating(images) for split, images in splits.items()}
    np.savez_compressed(root / "images.npz", **arrays)
    return DataSpec(npz=root / "images.npz")


def counts(spec):
    info = dataset_info(spec)
    return info.sizes["test"], info.copies


def kept(images, labels=None):
    labels = np.zeros(len(images), int) if labels is None else labels
    return distinct_rows(contents_of_array(images.transpose(0, 3, 1, 2), labels).groups).tolist()


either_origin = pytest.mark.parametrize("save", [as_folder, as_archive])
any_copy = pytest.mark.parametrize("copy", [np.copy, noisy, compressed])


@either_origin
@any_copy
def test_fourteen_images_ten_times_each_are_fourteen(tmp_path, save, copy):
    images = scenes(14)
    repeated = np.concatenate([images, copy(np.tile(images, (9, 1, 1, 1)))])
    assert counts(save(tmp_path, test=repeated)) == (14, 126)


@either_origin
@any_copy
def test_copies_of_training_and_validation_images_are_left_out(tmp_path, save, copy):
    train, validation = scenes(10, 1), scenes(6, 2)
    test = np.concatenate([copy(train[:4]), copy(validation[:2]), scenes(8, 3)])
    assert counts(save(tmp_path, train=train, val=validation, test=test)) == (8, 6)


@either_origin
def test_validation_images_matter_without_training_images(tmp_path, save):
    assert counts(save(tmp_path, val=scenes(4, 1), test=scenes(10))) == (10, 0)
    assert counts(save(tmp_path, val=noisy(scenes(4)), test=scenes(10))) == (6, 4)


@either_origin
def test_it_is_a_stop_if_every_test_image_is_a_training_frame_with_noise(tmp_path, save):
    spec = save(tmp_path, train=scenes(20), test=noisy(scenes(20)))
    with pytest.raises(PubDefError, match="All 20 test images are copies"):
        dataset_info(spec)


@pytest.mark.parametrize("side", [32, 301, 1100])
def test_files_saved_again_as_jpeg_count_once(tmp_path, side):
    as_folder(tmp_path, test=scenes(4, side=side), suffix="bmp")
    assert counts(as_folder(tmp_path, test=scenes(4, side=side), suffix="jpg")) == (4, 4)


def test_no_picture_is_on_both_sides_of_a_drawn_split(tmp_path):
    images = np.concatenate([scenes(40), noisy(scenes(40))])
    spec = as_folder(tmp_path, test=images).model_copy(update={"test_share": 0.5})
    dataset = read_dataset(spec)
    splits = splits_of(dataset, spec)
    numbers = np.array([int(file[7:-4]) % 40 for file in dataset.parts["test"].files])
    test = numbers[splits["test"].index].tolist()
    assert len(test) == len(set(test))
    assert set(test) == set(range(40)) - {
        *numbers[splits["train"].index],
        *numbers[splits["validation"].index],
    }


def test_an_archive_with_its_own_test_images_keeps_its_order(tmp_path):
    spec = as_archive(tmp_path, train=scenes(30, 1), test=scenes(20, 2))
    dataset = read_dataset(spec)
    searched = splits_of(dataset, spec)
    for name, selection in select_splits(dataset.parts, spec).items():
        assert searched[name].index.tolist() == selection.index.tolist()


def test_copies_have_only_the_test_images_stored_anew(tmp_path):
    spec = as_archive(tmp_path, train=scenes(10, 1), test=scenes(10))
    sources = {"a": {"timm": "resnet18.a1_in1k"}}
    study = Study(
        data=spec, epsilon=8 / 255, sources=sources, attacks=["pgd"], defenses={"b": {"method": "standard"}}
    )
    info = dataset_info(spec)
    plans = [make_plan(study, info.model_copy(update={"copies": count})) for count in (0, 1)]
    for split, is_kept in (("train", True), ("validation", True), ("test", False)):
        without, with_copies = (plan.jobs[Path(f"data/{split}.zarr")]["signature"] for plan in plans)
        assert without == info.signature
        assert (with_copies == without) == is_kept


def test_a_size_beyond_the_distinct_images_names_the_copies(tmp_path):
    spec = as_archive(tmp_path, test=np.tile(scenes(4), (3, 1, 1, 1)))
    with pytest.raises(PubDefError, match="only 4 test images after 8 copies"):
        dataset_info(spec.model_copy(update={"test_size": 10}))


def test_a_public_data_set_keeps_its_copies(tmp_path):
    dataset = read_dataset(as_archive(tmp_path, train=scenes(4), test=scenes(4)))
    assert contents_of(dataset, DataSpec(name="cifar10")) == {}
    assert len(splits_of(dataset, DataSpec(name="cifar10"))["test"].index) == 4


def test_images_are_decoded_again_only_when_they_change(tmp_path, monkeypatch):
    spec = as_folder(tmp_path, test=scenes(4))
    assert counts(spec) == (4, 0)
    with monkeypatch.context() as later:
        later.setattr(copies, "_known", {})
        later.setattr(copies, "sketch", None)
        assert counts(spec) == (4, 0)
    Image.fromarray(scenes(4)[0]).save(tmp_path / "test/a/2.png")
    assert counts(spec) == (3, 1)


@given(st.lists(st.integers(0, 11), max_size=30), st.sampled_from([np.copy, noisy]))
def test_adding_copies_changes_nothing(rows, copy):
    images = scenes(12)
    assert kept(np.concatenate([images, copy(images[rows])])) == list(range(12))


@pytest.mark.parametrize(("side", "levels"), [(8, 25), (32, 20), (224, 20)])
def test_one_pattern_under_heavy_noise_is_many_images(side, levels):
    pattern = 96 + scenes(1, side=side) // 4
    assert len(kept(noisy(pattern.repeat(20, 0), levels))) == 20


def test_plain_colours_are_copies_only_if_equal():
    greys = np.array([7, 8, 9, 8], np.uint8).reshape(4, 1, 1, 1)
    assert kept(np.tile(greys, (1, 8, 8, 1))) == [0, 1, 2]


def test_a_picture_in_other_colours_is_another():
    grey = np.tile(64 + scenes(1)[..., :1] // 2, 3)
    tinted = (grey + np.array([30, -15, 0])).astype(np.uint8)
    assert kept(np.concatenate([grey, tinted])) == [0, 1]


def test_pages_with_other_words_differ():
    pages = [Image.new("RGB", (224, 224), "white") for _ in range(10)]
    for number, page in enumerate(pages):
        digits = np.random.default_rng(number).integers(10, size=(14, 34)).astype(str)
        ImageDraw.Draw(page).multiline_text((8, 8), "\n".join(map("".join, digits)), "black")
    assert len(kept(np.stack(pages))) == 10


def test_a_faint_defect_is_no_copy_of_the_sound_part():
    parts = scenes(1, side=128).repeat(2, 0)
    parts[1, 60:62, 60:62] ^= 16
    assert kept(parts, np.array([0, 1])) == [0, 1]


def test_cut_outs_that_differ_in_their_alpha_channel_alone_differ(tmp_path):
    for colour in (0, 255):
        images = np.full((4, 32, 32, 4), colour, np.uint8)
        images[..., 3] = scenes(4)[..., 0]
        assert counts(as_folder(tmp_path / str(colour), test=images)) == (4, 0)


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_real_images_stay_apart_and_their_copies_do_not(real_data, name):
    with np.load(real_data / f"{name}.npz") as archive:
        images, labels = archive["x_test"][:1000], archive["y_test"][:1000]
    images = np.concatenate([images, compressed(images[:50]), noisy(images[:50])])
    labels = np.concatenate([labels, labels[:50], labels[:50]])
    assert kept(images.reshape(*images.shape[:3], -1), labels) == list(range(1000))


def test_a_jpeg_file_has_the_checksum_of_its_pixels(tmp_path):
    spec = as_folder(tmp_path, test=scenes(4, side=301), suffix="jpg")
    dataset = read_dataset(spec)
    part = dataset.parts["test"]
    pixels = np.stack([np.asarray(Image.open(dataset.root / file)) for file in part.files])
    decoded = contents_of_array(pixels.transpose(0, 3, 1, 2), part.labels)
    assert contents_of(dataset, spec)["test"].checksums.tolist() == decoded.checksums.tolist()
