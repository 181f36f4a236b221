"""Which edits to a user's file rerun one of its functions."""

import pytest

from pubdef.study.code_identity import code_identity
from pubdef_core.provenance import digest, file_digest

IDEAS = '''"""My attack and my loss."""

import torch
from torch import nn

STEPS = 10
WEIGHT: float = 2 / 3
SHARED = 1


def _margin(logits):
    return logits.amax(1) * SHARED


class Net(nn.Module):
    """A network."""

    def forward(self, x):
        return x + 5


# It takes sign steps.
@torch.enable_grad()
def attack(model, images, labels, epsilon, sizes: list[int] | None = None):
    loss = _margin(model(images)) * STEPS
    return images + epsilon * loss


def loss(model, images, labels):
    """It meets no attack."""
    return _margin(model(images)).mean() * WEIGHT


if __name__ == "__main__":
    print(attack, loss, vars(Net))
'''
ALL = {"attack", "loss", "Net"}


@pytest.fixture
def rerun(tmp_path):
    """The functions of `file` that get another identity when `old` becomes `new` in the files."""

    def identities(files, file):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        code_identity.cache_clear()
        return {name: code_identity(f"{tmp_path / file}:{name}") for name in ALL}

    def changed(files, old, new, file="ideas.py"):
        assert any(old in text for text in files.values())
        before = identities(files, file)
        after = identities({name: text.replace(old, new) for name, text in files.items()}, file)
        return {name for name in ALL if before[name] != after[name]}

    return changed


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("images + epsilon", "images - epsilon", {"attack"}),
        ("# It takes", "# Now it takes", {"attack"}),
        ("enable_grad", "no_grad", {"attack"}),
        ("STEPS = 10", "STEPS = 11", {"attack"}),
        (".mean()", ".sum()", {"loss"}),
        ("2 / 3", "1 / 3", {"loss"}),
        ("x + 5", "x + 6", {"Net"}),
        ("amax", "amin", {"attack", "loss"}),
        ("SHARED = 1", "SHARED = 2", {"attack", "loss"}),
        ("\n\ndef loss", "\n\ndef another(model):\n    return 1\n\n\ndef loss", set()),
        ("print(", "repr(", set()),
        ("import torch\n", "import torch\nimport numpy\n", ALL),
        ("SHARED = 1", "SHARED = 1\ntorch.set_default_dtype(torch.float64)", ALL),
        ("SHARED = 1", "SHARED = 1\nUNREAD = torch.manual_seed(1)", ALL),
        ("SHARED = 1", "SHARED = 1\ntorch.backends.cudnn.enabled = False", ALL),
        ("STEPS = 10", "STEPS = 10 +", ALL),
        ("STEPS = 10", "STEPS = 10\nnonlocal STEPS", ALL),
    ],
)
def test_an_edit_reruns_just_the_functions_that_it_can_change(rerun, old, new, expected):
    assert rerun({"ideas.py": IDEAS}, old, new) == expected


@pytest.mark.parametrize(
    "code",
    [
        "def a():\n    return 'OLD'\ndef b():\n    return a()\ndef loss():\n    return [b() for _ in 'ab']",
        "def a():\n    return 'OLD'\nloss = lambda f=a: f()",
        "def a():\n    global X\n    X = 'OLD'\na()\ndef loss():\n    return X",
        "X = []\nY = X  # OLD\nY += [1]\ndef loss():\n    return X",
        "X = {}\nX['k'] = 'OLD'\ndef loss():\n    return X",
        "X = []\ndef a(y=X.append('OLD')):\n    pass\ndef loss():\n    return X",
        "X = []\nclass A:\n    X.append('OLD')\ndef loss():\n    return X",
        "X = []\n@X.append\ndef a():\n    return 'OLD'\ndef loss():\n    return X[0]()",
        "X = 'OLD'; Y = 2\ndef loss():\n    return X",
        "def sum():\n    return 'OLD'\ndef loss():\n    return sum()",
        "def a():\n    return 'OLD'\ndef loss(name):\n    return globals()[name]()",
        "import sys as s\nA = 'OLD'\ndef loss(name):\n    return getattr(s.modules[__name__], name)",
        "class A:\n    pass\nclass B(A):\n    x = 'OLD'\ndef loss():\n    return A.__subclasses__()[0].x",
        "class A:\n    x = 'OLD'\ndef loss(y: 'A'):\n    pass",
        "def __getattr__(name):\n    return 'OLD'",
        "if __name__ == '__main__':\n    pass\nelse:\n    X = 'OLD'\ndef loss():\n    return X",
    ],
)
def test_what_reaches_a_function_by_a_detour_reruns_it(rerun, code):
    assert "loss" in rerun({"ideas.py": code}, "OLD", "NEW")


@pytest.mark.parametrize(
    ("file", "files"),
    [
        ("ideas.py", {"ideas.py": "import near", "near.py": "from far import *", "far.py": "X = 'OLD'"}),
        ("ideas.py", {"ideas.py": "from folder.helper import X", "folder/helper.py": "X = 'OLD'"}),
        ("ideas.py", {"ideas.py": "import importlib\nimportlib.import_module('a')", "a.py": "X = 'OLD'"}),
        ("ideas.py", {"ideas.py": "import a\nX = 'OLD'", "a.py": "def f():\n    from ideas import X"}),
        ("p/ideas.py", {"p/ideas.py": "from . import a", "p/__init__.py": "", "p/a.py": "X = 'OLD'"}),
        ("p/ideas.py", {"p/ideas.py": "from p.a import X", "p/__init__.py": "", "p/a.py": "X = 'OLD'"}),
        ("p/ideas.py", {"p/ideas.py": "", "p/__init__.py": "X = 'OLD'"}),
    ],
)
def test_an_edit_to_an_imported_file_reruns_every_function(rerun, file, files):
    assert rerun(files, "OLD", "NEW", file) == ALL


def test_a_file_that_is_not_imported_has_no_say(rerun):
    assert (
        rerun({"ideas.py": "from torch import *\nfrom torch import nn", "nn.py": "OLD"}, "OLD", "NEW")
        == set()
    )


def test_a_file_of_one_function_keeps_the_name_that_its_stored_results_have(tmp_path):
    files = {
        tmp_path / "ideas.py": "import helper\n\n\ndef loss():\n    pass\n",
        tmp_path / "helper.py": "X = 1",
    }
    for file, text in files.items():
        file.write_text(text)
    stored = digest(sorted(map(file_digest, files)))[:16]
    assert code_identity(f"{tmp_path}/ideas.py:loss") == f"ideas.py@{stored}:loss"
