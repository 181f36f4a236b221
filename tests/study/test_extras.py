import subprocess
import sys
from importlib.machinery import PathFinder

import pytest

from pubdef.inputs.models import extras
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.errors import PubDefError

NEW = "cifar10/Linf/Wang2023Better_WRN-70-16"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The only place for packages: a RobustBench that must not be imported, and what it needs."""
    zoo = tmp_path / "robustbench" / "model_zoo"
    zoo.mkdir(parents=True)
    (zoo.parent / "__init__.py").write_text("raise AssertionError")
    (zoo / "cifar10.py").write_text("linf = [('Sehwag2020Hydra', {})]  # ('Wang2023Better_WRN-70-16', {})")
    (zoo / "cifar100.py").write_text('linf = [("Wang2023Better_WRN-70-16", {})]')
    (tmp_path / "torchdiffeq.py").touch()
    (tmp_path / "geotorch.py").touch()
    (tmp_path / "gdown-0.dist-info").mkdir()
    install_gdown(tmp_path, "7.0.1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(extras, "find_spec", lambda name: PathFinder.find_spec(name, [str(tmp_path)]))
    monkeypatch.setenv("PUBDEF_CACHE", str(tmp_path / "cache"))
    return tmp_path


def install_gdown(site, version):
    (site / "gdown-0.dist-info" / "METADATA").write_text(f"Name: gdown\nVersion: {version}\n")


def require(**keys):
    extras.require_packages([ModelSpec(**keys)])


@pytest.mark.parametrize(
    "name", ["cifar10/Linf/Sehwag2020Hydra", "linf/sehwag2020hydra", "Wang2023Better_WRN-70-16"]
)
def test_a_listed_model_passes_by_any_of_its_names(site, name):
    require(robustbench=name)


def test_a_robustbench_that_lacks_the_model_is_refused(site):
    with pytest.raises(PubDefError, match=f"does not list {NEW}.*torchattacks.*--force-reinstall"):
        require(robustbench=NEW)


@pytest.mark.parametrize("package", ["torchdiffeq", "geotorch"])
def test_what_robustbench_imports_is_required(site, package):
    (site / f"{package}.py").unlink()
    with pytest.raises(PubDefError, match=package):
        require(robustbench="Sehwag2020Hydra")


@pytest.mark.parametrize("keys", [{"robustbench": "Sehwag2020Hydra"}, {"huyvnphan": "densenet121"}])
def test_a_gdown_that_cannot_time_out_is_refused(site, keys):
    install_gdown(site, "5.1.0")
    with pytest.raises(PubDefError, match="gdown>=7"):
        require(**keys)


def test_an_archive_at_hand_needs_no_gdown(site):
    install_gdown(site, "5.1.0")
    require(huyvnphan="densenet121", weights="state_dicts.zip")
    extras.huyvnphan_archive().parent.mkdir(parents=True)
    extras.huyvnphan_archive().touch()
    require(huyvnphan="densenet121")


def test_the_check_imports_no_torch():
    code = (
        "import contextlib, sys\n"
        "from pubdef.inputs.models.extras import ModelSpec, PubDefError, require_packages\n"
        "with contextlib.suppress(PubDefError):\n"
        f"    require_packages([ModelSpec(robustbench='{NEW}')])\n"
        "assert not {'torch', 'robustbench', 'gdown', 'requests'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
