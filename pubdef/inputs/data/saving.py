"""Calls a user's function for their dataset, and saves its images as PNG files. It runs in its own process.

Each picture is saved once, under the hash of its pixels. A dataset is a folder of links to those files. The
folder's name is the hash of all its items, so a change to any item makes a new folder.
"""

import hashlib
import json
import os
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pubdef.credentials import scrub
from pubdef.inputs.data.items import classes_of, orientation_of, read_item
from pubdef.inputs.data.readers.function import LISTING
from pubdef.inputs.data.settings import Split
from pubdef.inputs.data.split_names import split_in
from pubdef.user_code import blaming, imported, parse
from pubdef_core.errors import PubDefError, keys_behind
from pubdef_core.files import link_file, write_json
from pubdef_core.progress import track
from pubdef_core.provenance import digest

SAMPLE = 32
"""Items of each split that are read again. A transform that acts on one image in ten shows in 99.8%."""


class Item(NamedTuple):
    checksum: str
    label: int | str


@contextmanager
def _at(place: str) -> Iterator[None]:
    """Start the message of any error in the block with `place`."""
    try:
        with blaming("reading it"):
            yield
    except PubDefError as error:
        raise PubDefError(f"{place}: {error}") from error


def _check_dataset(dataset: Any) -> None:
    kind = type(dataset).__name__
    if hasattr(dataset, "batch_sampler"):
        raise PubDefError("it is a DataLoader. Return its .dataset.")
    if isinstance(dataset, str) or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise PubDefError(
            f"it is a {kind}, and a dataset with a length and numbered items is needed. "
            "For a streaming dataset, return a list of the items to use."
        )
    if isinstance(dataset, tuple) and len(dataset) <= 3:
        raise PubDefError("it is a tuple. Name the splits, as in {'train': ..., 'test': ...}.")
    if not len(dataset):
        raise PubDefError("it is empty.")


def _splits(returned: Any) -> dict[Split, Any]:
    """The datasets by split. A lone dataset is the test split, and so is validation if there is no test."""
    if not isinstance(returned, Mapping):
        returned = {"test": returned}
    names: dict[Split, str] = {}
    for name in returned:
        split = split_in(str(name))
        if split and names.setdefault(split, name) != name:
            raise PubDefError(f"'{names[split]}' and '{name}' both look like the {split} images. Keep one.")
    if "test" not in names and "validation" in names:
        names["test"] = names.pop("validation")
    if "test" not in names:
        raise PubDefError(
            f"It returns the splits {list(returned)}, and none is 'test' or 'validation'. Add one or, to use "
            "a split's images as test images, return that dataset alone."
        )
    for name in names.values():
        with _at(f"The dataset '{name}'"):
            _check_dataset(returned[name])
    return {split: returned[names[split]] for split in sorted(names)}


def _read(split: Split, dataset: Any, row: int) -> tuple[Item, Image.Image]:
    with _at(f"Item {row} of the {split} images"):
        picture, label = read_item(dataset, row)
        pixels = hashlib.sha256(picture.tobytes()).hexdigest()
        checksum = digest(picture.mode, picture.size, dict(orientation_of(picture)), pixels)
    return Item(checksum, label), picture


def _sample(split: Split, dataset: Any) -> list[Item]:
    rows = np.linspace(0, len(dataset) - 1, SAMPLE, dtype=int).tolist()
    return [_read(split, dataset, row)[0] for row in rows]


def _refuse_random(splits: Mapping[Split, Any], again: Callable[[], Mapping[Split, Any]]) -> None:
    """Stop if reading the items again, or calling the function `again`, gives other items."""
    samples = {split: _sample(split, dataset) for split, dataset in splits.items()}
    for split, dataset in splits.items():
        if _sample(split, dataset) != samples[split]:
            raise PubDefError(
                f"The {split} images change each time that they are read. Take the random transforms out "
                "of the dataset. Training here crops and mirrors by itself."
            )
    if {split: _sample(split, dataset) for split, dataset in again().items()} != samples:
        raise PubDefError(
            "It returns other items each time that it is called, so the test images may be some that the "
            "model was trained on. Give its split or shuffle the seed that training used."
        )


def _create(file: Path, write: Callable[[Path], object]) -> None:
    """Write the file unless it exists. Each writer has its own draft, since two commands may run at once."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{secrets.token_hex(8)}")
        write(draft)
        draft.replace(file)


def _kept_as(checksum: str, home: Path) -> Path:
    return home / "pictures" / checksum[:2] / f"{checksum}.png"


def _keep(split: Split, dataset: Any, home: Path) -> list[Item]:
    items = []
    for row in track(range(len(dataset)), f"Reading the {split} images, image"):
        item, picture = _read(split, dataset, row)
        as_png = partial(picture.save, format="PNG", compress_level=1, exif=orientation_of(picture))
        _create(_kept_as(item.checksum, home), as_png)
        items.append(item)
    return items


def _labels(split: Split, items: list[Item], own: list[str] | None, classes: list[str]) -> list[int | str]:
    """Renumber a split's labels from its `own` classes to `classes`.

    An ImageFolder that lacks a class gives the later classes other numbers.
    """
    labels = [item.label for item in items]
    for row, label in enumerate(labels):
        if isinstance(label, int) and (label < 0 or (own and label >= len(own))):
            raise PubDefError(
                f"Item {row} of the {split} images has the label {label}, which is no class. "
                "Leave out the images that have no labels."
            )
    if not own or own == classes:
        return labels
    extra = [name for name in own if name not in classes]
    if extra:
        raise PubDefError(f"The {split} images have the class '{extra[0]}', which another split lacks.")
    return [classes.index(own[label]) if isinstance(label, int) else label for label in labels]


def save(function: str, home: Path) -> Path:
    """Call `FILE.py:FUNCTION`, save what it returns, and return the dataset's folder under `home`."""
    origin, name = parse(function)
    with imported(origin, name) as (call, _):

        def returned() -> dict[Split, Any]:
            with blaming("The call"):
                return _splits(call())

        splits = returned()
        _refuse_random(splits, returned)
        items = {split: _keep(split, dataset, home) for split, dataset in splits.items()}
        own = {}
        for split, dataset in splits.items():
            with _at(f"The {split} dataset"):
                own[split] = classes_of(dataset)

    classes = max(filter(None, [own.get("train"), *own.values()]), key=len, default=[])
    labels = {split: _labels(split, items[split], own[split], classes) for split in splits}
    listing = {"classes": classes, "labels": labels}
    folder = home / digest(listing, items)[:32] / name
    for split, listed in items.items():
        for row, item in enumerate(listed):
            _create(folder / split / f"{row}.png", partial(link_file, _kept_as(item.checksum, home)))
    _create(folder / LISTING, partial(write_json, value=listing))
    return folder


def main(function: str, home: str, reply: str) -> None:
    """Save the dataset, and write its folder or the error to the JSON file `reply`."""
    # Relative paths in the function then mean the same, wherever the command was started.
    os.chdir(Path(parse(function)[0]).parent)
    outcome: dict[str, object]
    try:
        outcome = {"folder": str(save(function, Path(home)))}
    except PubDefError as error:
        outcome = {"error": scrub(str(error)), "keys": keys_behind(error)}
    except OSError as error:
        problem = f"Its images cannot be saved in {home} ({error.strerror})."
        outcome = {"error": f"{problem} Set PUBDEF_CACHE to a folder that you can write to."}
    Path(reply).write_text(json.dumps(outcome), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
