"""Nothing secret is stored or printed, and nothing untrusted is run."""

import io
import json
import os
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import pytest
import torch
from torch import nn

from pubdef.credentials import hide, reveal, scrub
from pubdef.inputs.hubs.factory import call
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core import PubDefError, load_model
from pubdef_core.data.stores import ImageStore
from tests.toys import fetched, image_store
from workflow_scripts.fetch_model import is_unchanged

SECRET = "hunter2hunter2"


@pytest.fixture
def images(tmp_path):
    return image_store(tmp_path / "test.zarr", 8)


class Touch:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def pickled(_):
    torch.save((Touch(),), buffer := io.BytesIO())
    return buffer.getvalue()


def replaced(old, new):
    def change(content):
        assert old.encode() in content
        return content.replace(old.encode(), new.encode())

    return change


def guarded(content):
    return json.dumps(
        json.loads(content) | {"guards_code": ["__import__('os').mkdir('ran') is None"]}
    ).encode()


@pytest.fixture(scope="module")
def program():
    network, file = nn.Sequential(nn.Flatten(), nn.Linear(64, 4)), io.BytesIO()
    batch = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(network, (torch.rand(2, 1, 8, 8),), dynamic_shapes=batch), file)
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def written(program, member, change):
    with zipfile.ZipFile("model.pt2", "w") as archive:
        for name, content in (program | {member: change(program.get(member))}).items():
            archive.writestr(f"model/{name}", content)
    return str(Path("model.pt2").resolve())


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("data/sample_inputs/model.pt", pickled),
        ("data/weights/model.pt", pickled),
        ("data/aotinductor/model/kernel.so", lambda _: b"code"),
        ("data/weights/model_weights_config.json", replaced('"use_pickle": false', '"use_pickle": true')),
        ("models/model.json", replaced('"Symbol(', "\"__import__('os').mkdir('ran') or Symbol(")),
        ("models/model.json", replaced("torch.ops.aten.linear.default", "torch.os.mkdir")),
        ("models/model.json", replaced('"linear"', '"x = print(1); linear"')),
    ],
)
def test_a_pt2_file_that_holds_code_needs_trust(program, images, tmp_path, monkeypatch, member, change):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PubDefError, match="trust_pickle"):
        fetched(tmp_path / "model", images, file=written(program, member, change))
    assert not Path("ran").exists()


def test_a_pt2_files_guards_are_not_run_and_its_pickle_is_once_trusted(
    program, images, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    model = load_model(fetched(tmp_path / "a", images, file=written(program, "models/model.json", guarded)))
    assert model(torch.rand(3, 1, 8, 8)).shape == (3, 4) and not Path("ran").exists()
    with suppress(PubDefError):  # Its example is no example any more.
        file = written(program, "data/sample_inputs/model.pt", pickled)
        fetched(tmp_path / "b", images, file=file, trust_pickle=True)
    assert Path("ran").exists()


PLAIN = "swordfish"
"""No pattern tells it from any other word."""


@pytest.fixture
def client(monkeypatch):
    """Stands for a service's library."""
    module = ModuleType("service")
    module.login = module.connect = lambda *_, **__: 4
    monkeypatch.setitem(sys.modules, "service", module)
    monkeypatch.setattr(os, "environ", dict(os.environ))


@pytest.mark.parametrize(
    ("settings", "copied"),
    [
        (f'API_KEY = "{PLAIN}"', True),
        (f'STRIPE: str = "{PLAIN}"', True),
        (f"# {PLAIN}", True),
        (f'"""Sign in with {PLAIN}."""', True),
        (f'from service import login\nlogin("{PLAIN}")', True),
        (f'import service\nDB_PASS = "{PLAIN}"\nDB = service.connect("me", DB_PASS)', True),
        (f'ACCOUNT = ("user", "{PLAIN}")\ndef upload():\n    return ACCOUNT', True),
        (f'API_KEY = "{PLAIN}"\nHEADERS = {{"X-Key": API_KEY}}', True),
        (f'if __name__ == "__main__":\n    print("{PLAIN}")', True),
        ('TABLE = {"small": [4, "M"], "large": [8, "M"]}\nWIDTH = TABLE["small"][0]', True),
        (f'import service\nWIDTH = service.connect("user", "{PLAIN}")', False),
        (f'CONFIG = {{"width": 4, "db": ("user", "{PLAIN}")}}\nWIDTH = CONFIG["width"]', False),
        (f'class Config:\n    width = 4\n    db = "{PLAIN}"\nWIDTH = Config.width', False),
        (f'import os\nos.environ["DB"] = "{PLAIN}"', False),
        (f'import os\nDB = os.environ.get("DB", "{PLAIN}")', False),
        (f'def fetch(token):\n    return 4\nT = "{PLAIN}"\nWIDTH = fetch(token=T)', False),
        (f'WIDTH = len("postgres://me:{PLAIN}@db/x"[:4])', False),
    ],
)
@pytest.mark.known_bad
def test_a_factorys_settings_reach_the_results_without_their_secret(
    images, client, tmp_path, settings, copied
):
    (tmp_path / "settings.py").write_text(f'WIDTH = 4\n{settings}\nLAYER = "Linear"\n')
    (tmp_path / "nets.py").write_text(
        "import settings\nfrom torch import nn\n"
        "def build():\n"
        "    return nn.Sequential(nn.Flatten(), getattr(nn, settings.LAYER)(64, settings.WIDTH))\n"
    )
    folder = fetched(tmp_path / "model", images, factory=f"{tmp_path}/nets.py:build")
    assert not any(PLAIN.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert (folder / "code/settings.py").exists() == copied
    if copied:
        (tmp_path / "settings.py").unlink()
    assert load_model(folder)(torch.rand(1, 1, 8, 8)).shape == (1, 4)


PARTS = f"""
import torch
from torch import nn
__all__ = ["REGISTRY", "DB_PASS", "squash"]
REGISTRY = {{}}
DB_PASS = "{PLAIN}"
torch.manual_seed(3)
SKIPPED = torch.rand(4)
OFFSET = torch.rand(4)

def register(kind):
    REGISTRY[kind.__name__.lower()] = kind
    return kind

def squash(x):
    return x.tanh() + OFFSET

@register
class Head(nn.Linear):
    gain = 1

    def forward(self, x):
        return self.gain * super().forward(x)

Head.gain = 3
"""
NETS = """
from parts import *
from parts import DB_PASS, squash as finish
from torch import nn

class Net(nn.Sequential):
    def forward(self, x):
        return finish(super().forward(x))

def build():
    return Net(nn.Flatten(), REGISTRY["head"](64, 4))

def report():
    return DB_PASS
"""


def test_the_copy_keeps_all_that_the_answers_depend_on(images, tmp_path):
    (tmp_path / "parts.py").write_text(PARTS)
    (tmp_path / "nets.py").write_text(NETS)
    folder = fetched(tmp_path / "model", images, factory=f"{tmp_path}/nets.py:build")
    own, x = call(tmp_path / "nets.py", "build")[0], torch.rand(2, 1, 8, 8)
    (tmp_path / "parts.py").unlink()
    assert PLAIN not in (folder / "code/parts.py").read_text()
    torch.testing.assert_close(load_model(folder)(x), own(x))


def test_a_factory_that_was_not_copied_is_stored_anew_when_it_moves(images, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/nets.py").write_text(
        f'from torch import nn\ndef build():\n    db = "{PLAIN}"\n'
        "    return nn.Sequential(nn.Flatten(), nn.Linear(64, 4))\n"
    )
    folder = fetched(tmp_path / "model", images, factory=f"{tmp_path}/a/nets.py:build")
    task = ImageStore(images).task
    assert is_unchanged(folder, ModelSpec(factory=f"{tmp_path}/a/nets.py:build"), task)
    (tmp_path / "a").rename(tmp_path / "b")
    assert not is_unchanged(folder, ModelSpec(factory=f"{tmp_path}/b/nets.py:build"), task)


def test_an_address_loses_its_credentials_and_keeps_its_identity(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    urls = [
        f"https://me:{SECRET}@example.org/w.pt",
        *(f"https://example.org/w.pt?t={SECRET}{n}" for n in "12"),
    ]
    public = [*map(hide, urls)]
    assert SECRET not in str(public) and len(set(public)) == 3 and [*map(reveal, public)] == urls
    assert hide("https://example.org/w.pt?download=true") == "https://example.org/w.pt?download=true"
    assert SECRET not in scrub(f"{urls} with url: /classify?key={SECRET} (Bearer {SECRET})")
    os.environ.clear()
    with pytest.raises(PubDefError, match="Set PUBDEF_URL_"):
        reveal(public[0])


def test_telemetry_is_off_before_any_runtime_is_imported():
    code = "import os, sys, pubdef_core; "
    code += "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).split() == [b"1", b"False"]
