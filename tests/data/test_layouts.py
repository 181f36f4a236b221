"""Data as Kaggle, Roboflow, Keras and MedMNIST hand it out is read, or gets a message with the cause."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec
from pubdef_core.errors import PubDefError
from pubdef_core.provenance import digest
from tests.data.test_folders import save


def pets(*folders):
    return [f"{folder}/{name}/{n}.png" for folder in folders for name in ("cat", "dog") for n in (1, 2)]


@pytest.mark.parametrize(
    ("folders", "ignored"),
    [
        ({"train": "training_set/training_set", "test": "test_set/test_set"}, []),
        ({"train": "dataset/training_set", "test": "dataset/test_set"}, ["dataset/single_prediction/1.png"]),
        ({"train": "seg_train/seg_train", "test": "seg_test/seg_test"}, ["seg_pred/seg_pred/1.png"]),
        ({"train": "train/train", "validation": "valid/valid", "test": "test/test"}, []),
        ({"train": "pets/pets/train", "test": "pets/pets/validation"}, []),
        ({"train": "Training Data", "validation": "ValidationData", "test": "testset"}, []),
        ({"train": "train/images", "test": "test/images"}, []),
        ({"train": "train", "test": "test1"}, []),
        ({"train": "train", "test": "test"}, pets("train_old", "val_old")),
        ({"test": "test_set"}, []),
        ({"test": "archive/PetImages"}, []),
    ],
)
def test_splits_are_found_and_never_become_classes(tmp_path, folders, ignored):
    dataset = read_dataset(DataSpec(folder=save(tmp_path, *pets(*folders.values()), *ignored)))
    assert dataset.classes.names == ["cat", "dog"]
    assert dataset.parts.keys() == folders.keys()
    for split, folder in folders.items():
        assert dataset.parts[split].files == pets(folder)
        assert dataset.parts[split].labels.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "folders",
    [
        ["bullet_train", "test_tube"],
        ["doll", "train_set"],
        ["bullet_train/a", "test_tube/b"],
        ["cat/images", "dog/images"],
    ],
)
def test_classes_never_become_splits(tmp_path, folders):
    dataset = read_dataset(DataSpec(folder=save(tmp_path, *(f"{folder}/1.png" for folder in folders))))
    assert dataset.classes.names == [folder.partition("/")[0] for folder in folders]


def test_listed_classes_may_hold_the_same_folders(tmp_path):
    for folders in (["day"], ["day", "night"]):
        spec = DataSpec(folder=save(tmp_path, *pets(*folders)), classes=["day", "night"])
        assert len(read_dataset(spec).parts["test"].labels) == 4 * len(folders)


@pytest.mark.parametrize(
    ("images", "others", "message"),
    [
        ([*pets("train"), "test/1.png"], [], "its images have no labels"),
        ([*pets("train"), "test/unknown/1.png"], [], "its images have no labels"),
        ([*pets("train/train"), "test/test/1.png"], [], "its images have no labels"),
        (["train/cat.0.png", "train/dog.0.png", "test1/1.png"], [], "not read from file names"),
        (["train_images/1.png", "test_images/2.png"], ["train.csv"], r"train\.csv holds the labels"),
        (["test/2.png"], ["test/_annotations.coco.json"], "detection"),
        (["train/images/1.png", "test/images/2.png"], ["train/labels/1.txt"], "detection"),
        (["images/1.png", "masks/1.png"], [], "segmentation"),
        (pets(".", "pets"), [], "second copy"),
        (pets("fold1", "fold2"), [], "which level"),
        (["cat/train/1.png", "cat/test/1.png", "dog/train/1.png", "dog/test/1.png"], [], "which level"),
        (pets("training_set/training_set"), [], "no test/"),
        (pets("training_set", "test_a", "test_b"), [], "Keep one"),
    ],
)
def test_a_layout_that_cannot_be_read_names_the_cause(tmp_path, images, others, message):
    save(tmp_path, *images)
    for name in others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(PubDefError, match=message):
        dataset_info(DataSpec(folder=tmp_path))


def test_roboflow_tables_in_each_split(tmp_path):
    for split in ("train", "valid", "test"):
        save(tmp_path, f"{split}/a_jpg.rf.1.png", f"{split}/b_jpg.rf.2.png")
        table = "filename, Dog, Big cat\na_jpg.rf.1.png, 0, 1\nb_jpg.rf.2.png, 1, 0\n"
        (tmp_path / split / "_classes.csv").write_text(table)
    dataset = read_dataset(DataSpec(folder=tmp_path))
    assert dataset.classes.names == ["Dog", "Big cat"]
    assert dataset.parts["validation"].files == ["valid/a_jpg.rf.1.png", "valid/b_jpg.rf.2.png"]
    assert [part.labels.tolist() for part in dataset.parts.values()] == [[1, 0]] * 3
    before = dataset_info(DataSpec(folder=tmp_path)).signature
    (tmp_path / "test/_classes.csv").write_text(table.replace("0, 1", "1, 0"))
    assert dataset_info(DataSpec(folder=tmp_path)).signature != before


def with_table(root, text, name="labels.csv"):
    save(root, "train/7.png", "train/b.png", "test/c.png", "test/d.png")
    (root / name).write_text(text)
    return DataSpec(folder=root, labels=root / name)


@pytest.mark.parametrize(
    "text",
    [
        "image_id,label\n7,1\nb,0\n",
        "image_id,label\n7.0,1\nb,0\n",
        "id,breed\n7,pug\nb,collie\n",
        "id_code,diagnosis\n7,1\nb,0\n",
        "id,has_cactus\n7.png,1\nb.png,0\n",
        "filename,class\ntrain/7.png,dog\ntrain/b.png,cat\n",
        "lesion_id,image_id,dx,age\nL1,7,nv,80\nL2,b,mel,45\n",
        "id,image,label,category\n1,7,1,x\n2,b,0,y\n",
        "File,pets\n\nImage ID,Class\n7,1\nb,0\n",
        "image_id,scab,healthy\n7,0,1\nb,1.0,0.0\n",
    ],
)
def test_tables_with_other_headings(tmp_path, text):
    test = read_dataset(with_table(tmp_path, text)).parts["test"]
    assert test.files == ["train/7.png", "train/b.png"]
    assert test.labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,class,species\n7,a,b\n", "'class' or 'species'"),
        ("image,age,kind\n7,31,cat\n", "line 2.*Name the column of labels"),
        ("image,cat,dog\n7,0,1\nb,1,1\n", "line 3.*marks 2 classes"),
        ("image,cat,dog\n7,0,0\n", "line 2.*marks 0 classes"),
        ("filepaths,labels,data set\n7,cat,train\nb,dog,valid\n", "line 3.*all test images"),
        ("path,label,is_valid\n7,cat,False\nb,dog,True\n", "line 3.*all test images"),
        ("id,label\n7,cat\nb,dog\nc,cat\nd,dog\n", "under train/ and test/"),
        ("label,pixel0,pixel1\n1,0,0\n", "holds pixels"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, text, message):
    with pytest.raises(PubDefError, match=message):
        dataset_info(with_table(tmp_path, text))


def test_a_sample_submission_holds_no_labels(tmp_path):
    with pytest.raises(PubDefError, match="placeholders"):
        dataset_info(with_table(tmp_path, "id,label\nc,0\nd,0\n", "sample_submission.csv"))


def archive(root, names, shape=(28, 28), labels=((0,), (1,), (2,), (1,))):
    rng = np.random.default_rng(0)
    arrays = {}
    for images, targets in names:
        arrays[images] = rng.integers(256, size=(4, *shape), dtype=np.uint8)
        arrays[targets] = np.array(labels, np.uint8)
    np.savez_compressed(root / "data.npz", **arrays)
    return DataSpec(npz=root / "data.npz")


MEDMNIST = {
    "train": ("train_images", "train_labels"),
    "validation": ("val_images", "val_labels"),
    "test": ("test_images", "test_labels"),
}
STANDARD_TEST = ("x_test", "y_test")


@pytest.mark.parametrize(
    "names",
    [
        MEDMNIST,
        {"train": ("X_train", "Y_train"), "test": ("X_test", "y_test")},
        {"train": ("trainX", "trainY"), "test": ("validX", "validY")},
        {"test": ("images", "labels")},
        {"train": ("x_train", "y_train"), "validation": ("x_valid", "y_valid"), "test": STANDARD_TEST},
        MEDMNIST | {"test": STANDARD_TEST},
    ],
)
def test_archives_with_other_names(tmp_path, names):
    spec = archive(tmp_path, names.values())
    dataset = read_dataset(spec)
    assert dataset.parts.keys() == names.keys()
    for split, (images, _) in names.items():
        assert dataset.parts[split].labels.tolist() == [0, 1, 2, 1]
        read = np.stack(list(dataset.parts[split].pictures(np.arange(4), tmp_path)))
        np.testing.assert_array_equal(read[..., 0], np.load(spec.npz)[images])


@pytest.mark.parametrize(
    ("others", "splits", "is_read"),
    [
        ([], {"test"}, False),
        ([("test_images", "train_labels")], {"test"}, False),
        ([("x_val", "y_val"), ("x_valid", "y_valid")], {"validation", "test"}, False),
        ([("x_valid", "y_valid")], {"validation", "test"}, True),
    ],
)
def test_only_arrays_of_other_names_that_are_read_mark_the_signature(tmp_path, others, splits, is_read):
    spec = archive(tmp_path, [STANDARD_TEST, *others])
    with zipfile.ZipFile(spec.npz) as file:
        content = digest(
            {Path(entry.filename).stem: (entry.CRC, entry.file_size) for entry in file.infolist()}
        )
    dataset = read_dataset(spec)
    assert dataset.parts.keys() == splits
    assert (dataset.signature() != content) == is_read


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (MEDMNIST.values(), {"shape": (28, 28, 28)}, "Volumes"),
        (MEDMNIST.values(), {"labels": [(0, 1), (1, 1), (1, 0), (0, 0)]}, r"labels\[1\].*multi-label"),
        ([MEDMNIST["train"]], {}, "no array 'x_test'; it has train_images"),
        ([("arr_0", "arr_1")], {}, "it has arr_0, arr_1"),
        ([MEDMNIST["test"], ("test_x", "test_y")], {}, "Keep one"),
    ],
)
def test_an_archive_that_cannot_be_read_names_the_cause(tmp_path, names, keys, message):
    with pytest.raises(PubDefError, match=message):
        dataset_info(archive(tmp_path, names, **keys))
