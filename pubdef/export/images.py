"""A store as PNG files and a table of labels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from pubdef.export.contact_sheet import to_picture
from pubdef.export.destination import new_folder
from pubdef.report.tables import write_csv
from pubdef_core.data.chunks import read_attributes
from pubdef_core.data.stores import AttackStore, ImageStore, load_attack
from pubdef_core.errors import PubDefError

LABELS = "labels.csv"


def _images(clean: ImageStore, attack: AttackStore | None) -> Iterator[tuple[str, int, np.ndarray]]:
    """Each image's file name, its position among the clean images, and its pixels.

    Files are named by position, so that no class's name can end up in a path.
    """
    if attack is None:
        for block in clean.blocks:
            for sample, pixels in enumerate(clean.read(block), clean.rows(block).start):
                yield f"{sample:07d}.png", sample, pixels
        return
    for block in attack.blocks:
        originals = clean.read(block)
        for copy in range(attack.copies):
            suffix = f"-{copy}" if attack.copies > 1 else ""
            for sample, pixels in enumerate(attack.read(block, copy, originals), clean.rows(block).start):
                yield f"{sample:07d}{suffix}.png", sample, pixels


def export_store(path: Path, output: Path, *, rounded: bool = False) -> int:
    """Write a store of images or of perturbations to the new folder `output`, and count the images."""
    kind = read_attributes(path)["kind"]
    if kind == "images":
        attack = None
        clean = ImageStore(path)
    elif kind == "perturbations":
        attack = load_attack(path)
        clean = attack.clean
        if attack.delta.array.dtype.kind == "f" and not rounded:
            raise PubDefError(
                f"{path} holds fractions of a grey level, and rounding them to a PNG can undo the attack. "
                "Read it with pubdef_core.load_attack, or accept that with --round."
            )
    else:
        raise PubDefError(f"{path} holds {kind}, and only images and perturbations export as PNGs.")

    files = clean.attributes.get("files")
    rows = []
    with new_folder(output, path) as folder:
        for name, sample, pixels in _images(clean, attack):
            to_picture(pixels).save(folder / name)
            label = int(clean.labels[sample])
            row = {"filename": name, "label": label, "class_name": clean.task.classes[label]}
            if files:
                row["original"] = files[sample]
            rows.append(row)
        write_csv(pd.DataFrame(rows).sort_values("filename", ignore_index=True), folder / LABELS)
    return len(rows)
