import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)

MEMORY = Path("/dev/shm")
LONGEST_FILES = [
    "auditing/test_known_bad.py",
    "auditing/test_audit.py",
    "workflow/test_extensions.py",
    "workflow/test_runs.py",
    "workflow/test_staleness.py",
    "auditing/test_clean_accuracy.py",
    "paper/test_targets.py",
    "leaks/test_leak_plan.py",
    "defenses/test_methods.py",
    "workflow/test_torchrun.py",
    "auditing/test_gate_rules.py",
]


@pytest.fixture(scope="session")
def real_data():
    """Real images and public weights, as docs/findings.md lists them."""
    checkout = Path(__file__).parents[1]
    for folder in (checkout / "benchmarks/studies/data", checkout.parent / "shared/data"):
        if folder.is_dir():
            return folder
    pytest.skip("needs the real data in benchmarks/studies/data or ../shared/data")


def pytest_configure():
    """Temporary files go to memory if it has room. On a disk, deleting a store can outlast writing it."""
    if "TMPDIR" in os.environ or not MEMORY.is_dir():
        return
    runs_programs = not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    if runs_programs and shutil.disk_usage(MEMORY).free > 4 << 30:
        os.environ["TMPDIR"] = tempfile.tempdir = str(MEMORY)


def pytest_collection_modifyitems(items):
    """Workers take whole files in this order. With the longest first, they finish together."""
    places = {Path(__file__).parent / name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


def pytest_collection_finish():
    """The libraries' million objects live for good, and every full collection would search them."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def job_device(request, monkeypatch):
    """Jobs run on the CPU, even where there is a GPU, unless the test is marked `cuda`."""
    monkeypatch.setenv("PUBDEF_DEVICE", "cuda" if request.node.get_closest_marker("cuda") else "cpu")
    yield
    torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A folder with train and validation stores, and two trained models `a` and `b`."""
    from tests import toys

    root = tmp_path_factory.mktemp("toy")
    toys.image_store(root / "train.zarr", 256)
    toys.image_store(root / "validation.zarr", 64, seed=1)
    for name in "ab":
        toys.trained(root, root / name, {"method": "standard", "epochs": 4})
    return root
