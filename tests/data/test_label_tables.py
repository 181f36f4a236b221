import pytest
from PIL import Image

from pubdef.inputs.data.info import dataset_info
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.settings import DataSpec
from pubdef_core.errors import PubDefError


@pytest.fixture
def table(tmp_path):
    (tmp_path / "images").mkdir()
    for name in "abc":
        Image.new("RGB", (8, 8)).save(tmp_path / "images" / f"{name}.png")

    def write(text, encoding="utf-8", **keys):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return DataSpec(folder=tmp_path, labels=tmp_path / "labels.csv", **keys)

    return write


def rows(*labels):
    return "filename,label\n" + "".join(
        f"{name}.png,{label}\n" for name, label in zip("abc", labels, strict=False)
    )


@pytest.mark.parametrize(
    "text",
    [
        "filename,label\na.png,dog\nb.png,NA\n",
        "\ufefffilename;label\r\na.png;dog\r\nb.png;NA\r\n;\r\n",
        "filename\tlabel\ra.png\tdog\rb.png\tNA",
        'sep=,\nPets, 2024\n\n"File Name", "Label"\n"a.png", "dog"\n\n b.png ,NA\u00a0\n',
        ',Label,note,filename,\n0,dog,"big; brown, old",a.png,\n1,NA,,b.png,\n',
        "filename,label\nimages\\a.png,dog\n./images/b.png,NA\n",
        "filename,label\na,dog\nB.PNG,NA\nfilename,label\na.png,dog\n",
    ],
)
def test_tables_as_spreadsheets_save_them(table, text):
    dataset = read_dataset(table(text))
    assert dataset.classes.names == ["NA", "dog"]
    assert list(dataset.parts) == ["test"]
    assert dataset.parts["test"].files == ["images/a.png", "images/b.png"]
    assert dataset.parts["test"].labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("labels", "keys", "expected"),
    [
        (("0", "2.0", "10"), {}, [0, 2, 10]),
        (("0E+00", "3.000000000000000000e+00", "1.200E+03"), {}, [0, 3, 1200]),
        (("ｃａｔ", "dog."), {"classes": ["dog", "cat"]}, [1, 0]),
        (("1", "2"), {"label_base": 1}, [0, 1]),
        (("1", "2"), {"label_base": 0}, [1, 2]),
        (("1", "2"), {"classes": ["a", "b", "c"]}, [1, 2]),
        (("Dog", "cat"), {"classes": ["dog", "cat"]}, [0, 1]),
        (("50", "30"), {"classes": [30, 50]}, [1, 0]),
        (("1", "2"), {"classes": [1, 2, 3], "label_type": "name"}, [0, 1]),
        (("1", "2"), {"classes": [1, 2, 3], "label_type": "index"}, [1, 2]),
        (("n01440764", "goldfish", "crane (machine)"), {"classes": "imagenet"}, [0, 1, 517]),
        (("1", "1000"), {"classes": "imagenet", "label_base": 1}, [0, 999]),
    ],
)
def test_labels_are_names_or_indices(table, labels, keys, expected):
    assert read_dataset(table(rows(*labels), **keys)).parts["test"].labels.tolist() == expected


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (rows(1, 2, 3), {}, "data.label_base"),
        (rows(1, 2), {"classes": [1, 2, 3]}, "line 2.*data.label_type"),
        (rows(5, 1000), {"classes": "imagenet"}, "line 3.*'1000'.*data.label_base"),
        (rows(5, "1.000"), {"classes": "imagenet"}, "line 3.*whole numbers"),
        (rows("tench", "crane"), {"classes": "imagenet"}, r"line 3.*crane \(bird\)"),
        (rows("cat", "dgo"), {"classes": ["cat", "dog"]}, "line 3.*Did you mean 'dog'"),
        (rows("cat", "dog", 1), {"classes": ["cat", "dog"]}, "line 4.*mix"),
        (rows(0, 1, "#N/A"), {}, "line 4.*#N/A"),
        (rows("cat", "dog", "#N/A"), {}, "line 4.*#N/A"),
        (rows(0, -1), {}, "line 3.*'-1'"),
        (rows(0, "1.2E+03"), {}, "line 3.*not a class index"),
        (rows("cat", "cat."), {}, "one class or two"),
        ("filename,label,split\na.png,cat,train\nb.png,dog,test\n", {}, "line 3.*'split'"),
        (rows("cat", "Cat"), {}, "one class or two"),
        (rows("cat", ""), {}, "line 3.*has no label"),
        (rows("cat", "dog,big"), {}, "line 3.*more cells"),
        (rows("cat", '"dog', "cat"), {}, "line 4.*quotes"),
        (rows("cat", "dog") + "a.png,dog\n", {}, "line 2.*line 4"),
        (rows("cat", "dog") + "z.png,dog\n", {}, "line 4.*no image 'z.png'"),
        (rows(), {}, "no rows"),
        ("a.png,cat\nb.png,dog\n", {}, "'filename' and 'label'"),
        ("filename,label,Label\na.png,cat,dog\n", {}, "more than one column"),
        (rows("café", "tea"), {"encoding": "cp1252"}, "CSV UTF-8"),
    ],
)
def test_a_bad_table_stops_the_plan_and_names_the_place(table, text, keys, message):
    with pytest.raises(PubDefError, match=f"labels.csv.*{message}"):
        dataset_info(table(text, **keys))


def test_a_name_shared_by_two_files_is_refused(table, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "images" / "a.jpg")
    with pytest.raises(PubDefError, match=r"images/a\.jpg or images/a\.png"):
        dataset_info(table("filename,label\na,cat\nb,dog\n"))


def test_the_signature_follows_the_labels(table):
    first, again, swapped = (dataset_info(table(rows(*labels))).signature for labels in ("xy", "xy", "yx"))
    assert first == again != swapped
