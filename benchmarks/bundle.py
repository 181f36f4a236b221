"""Fills `.bundle/` with what `benchmarks.gpu` needs on a machine that has no network.

That is a cut of CIFAR-10, its checkpoints, and wheels of the packages that the machine lacks, in the versions
that are installed here.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from importlib.metadata import requires, version
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.gpu import BUNDLE, CHECKOUT, CUT
from pubdef.downloads import cache_folder, download
from pubdef.inputs.data.readers import read_dataset
from pubdef.inputs.data.readers.named import download as download_data
from pubdef.inputs.data.settings import DataSpec, Split
from pubdef.plan.results import plan_file

IMAGES: dict[Split, int] = {"train": 1100, "test": 100}
LIMIT = 64 << 20
"""Bytes of the checkout and the bundle together."""


def lacking(requirements: Iterable[str], have: set[str]) -> set[str]:
    """These packages and all that they need, without those that the machine has."""
    found: set[str] = set()
    pending = [(Requirement(text), "") for text in requirements]
    while pending:
        needed, extra = pending.pop()
        name = canonicalize_name(needed.name)
        if name not in have and (not needed.marker or needed.marker.evaluate({"extra": extra})):
            extras = needed.extras | (set() if name in found else {""})
            pending += [(Requirement(text), own) for text in requires(name) or () for own in extras]
            found.add(name)
    return found


def pack_wheels(have: Path, python: str) -> None:
    names = {str(canonicalize_name(name)) for name in re.findall(r"^[\w.-]+", have.read_text(), re.MULTILINE)}
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    needed = lacking([*project["dependencies"], "pytest", "hypothesis"], names)
    command = [python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", str(BUNDLE / "wheels")]
    subprocess.run([*command, *(f"{name}=={version(name)}" for name in sorted(needed))], check=True)


def pack_study(npz: Path | None) -> None:
    download_data(spec := DataSpec(npz=npz) if npz else DataSpec(name="cifar10"))
    dataset = read_dataset(spec)
    arrays = {"classes": np.array(dataset.classes.names)}
    for split, count in IMAGES.items():
        part = dataset.parts[split]
        arrays[f"x_{split}"] = np.stack([*map(np.asarray, part.pictures(np.arange(count), BUNDLE))])
        arrays[f"y_{split}"] = part.labels[:count]
    np.savez_compressed(BUNDLE / "cifar10.npz", allow_pickle=False, **arrays)
    for job in plan_file(CUT).made_by("fetch_model").values():
        file = download(str(job["spec"].weights), job["spec"].sha256)
        copy = BUNDLE / "cache" / file.relative_to(cache_folder())
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--have", type=Path, help="that machine's `pip freeze`; without it, no wheels")
    parser.add_argument("--python", default=sys.executable, help="an interpreter of that machine's version")
    parser.add_argument("--npz", type=Path, help="CIFAR-10, in place of its download")
    options = parser.parse_args()
    shutil.rmtree(BUNDLE, ignore_errors=True)
    BUNDLE.mkdir()
    pack_study(options.npz)
    if options.have:
        pack_wheels(options.have, options.python)
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=CHECKOUT, text=True).split("\0")
    files = [*(CHECKOUT / name for name in tracked), *BUNDLE.rglob("*")]
    size = sum(file.stat().st_size for file in files if file.is_file())
    print(f"The checkout and {BUNDLE.name} hold {size / 2**20:.1f} MiB.")
    sys.exit(f"That is over {LIMIT >> 20} MiB." if size > LIMIT else 0)


if __name__ == "__main__":
    main()
