import pytest

from pubdef.inputs.imagenet import imagenet_names
from pubdef.inputs.models.labels import DATASET_CLASSES, match_classes
from pubdef_core.data.task import Task
from pubdef_core.errors import PubDefError

NAMES = imagenet_names()
WITH_TWO_CRANES = [name.partition(" (")[0] for name in NAMES]


def match(classes, data, indices=None, outputs=None):
    outputs = outputs or (1000 if classes in (None, "imagenet") else len(classes))
    return match_classes(classes, outputs, Task(classes=data, shape=(3, 8, 8), imagenet_indices=indices))


def test_by_name():
    assert match(["dog", "Oak tree", "cat, feline"], ["feline", "dog", "oak_tree"]) == [2, 0, 1]
    assert match(["a", "b"], ["a", "b"]) is None
    assert match(["LABEL_0", "LABEL_1"], ["a", "b"]) is None
    assert match(["cra", "apple"], ["apple", "crab"]) == [1, 0]
    assert match("imagenet", ["goldfish", "n01440764", "crane (machine)"]) == [1, 0, 517]


def test_by_imagenet_index():
    cranes = [NAMES[517], NAMES[134]], [517, 134]
    assert match(None, *cranes) == match(WITH_TWO_CRANES, *cranes) == [517, 134]
    assert match(["background", *WITH_TWO_CRANES], *cranes) == [518, 135]
    assert match(WITH_TWO_CRANES[::-1], NAMES[:2], [0, 1]) == [999, 998]


@pytest.mark.parametrize(
    ("classes", "data", "message"),
    [
        ("imagenet", ["crane", "tench"], r"'crane' fits several .* \[134, 517\]"),
        (["cat", "dog"], ["cat", "bird"], r"no output for 1 .*\(bird\)"),
        (["cat, feline", "dog"], ["cat", "feline"], "both fit"),
        (None, ["cat", "dog"], "classes: imagenet"),
    ],
)
def test_refusals(classes, data, message):
    with pytest.raises(PubDefError, match=message):
        match(classes, data)


def test_cifar100_is_in_alphabetical_order():
    names = DATASET_CLASSES["cifar100"]
    assert len(names) == 100 and names == sorted(set(names))
