"""A store as PNG files and a table of labels."""

from pathlib import Path

import pandas as pd

from pubdef.export.contact_sheet import to_picture
from pubdef.export.destination import new_folder
from pubdef.report.tables import write_csv
from pubdef_core.data.chunks import read_attributes
from pubdef_core.data.stores import ImageStore, load_attack
from pubdef_core.errors import PubDefError

LABELS = "labels.csv"


def export_store(path: Path, output: Path, *, rounded: bool = False) -> int:
    """Return the number of images. Files are named by position, so no class's name reaches a path."""
    if (kind := read_attributes(path)["kind"]) not in ("images", "perturbations"):
        raise PubDefError(f"{path} holds {kind}, and only images and perturbations export as PNGs.")
    attack = load_attack(path) if kind == "perturbations" else None
    clean, copies = (ImageStore(path), 1) if attack is None else (attack.clean, attack.copies)
    if attack is not None and attack.delta.array.dtype.kind == "f" and not rounded:
        raise PubDefError(
            f"{path} holds fractions of a grey level, and rounding them to a PNG can undo the attack. "
            "Read it with pubdef_core.load_attack, or accept that with --round."
        )
    rows, originals = [], clean.attributes.get("files")
    with new_folder(output, path) as folder:
        for block in clean.blocks if attack is None else attack.blocks:
            images = clean.read(block)
            for copy in range(copies):
                shown = images if attack is None else attack.read(block, copy, images)
                for sample, pixels in enumerate(shown, clean.rows(block).start):
                    name = f"{sample:07d}-{copy}.png" if copies > 1 else f"{sample:07d}.png"
                    to_picture(pixels).save(folder / name)
                    label = int(clean.labels[sample])
                    rows.append((name, label, clean.task.classes[label], originals and originals[sample]))
        table = pd.DataFrame(sorted(rows), columns=["filename", "label", "class_name", "original"])
        write_csv(table if originals else table.drop(columns="original"), folder / LABELS)
    return len(rows)
