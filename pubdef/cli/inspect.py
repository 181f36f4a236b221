"""Show where a store came from, check every chunk and the budget, and draw a contact sheet."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pubdef_core.errors import PubDefError

if TYPE_CHECKING:
    from pubdef_core.data.stores import AttackStore, ImageStore

LISTED = 12
"""Items shown of a long list."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("store", type=Path, metavar="STORE", help="a .zarr folder in the results")
    sheet = parser.add_mutually_exclusive_group()
    sheet.add_argument("--sheet", type=Path, metavar="FILE", help="a new PNG (default: NAME-DIGEST.png here)")
    sheet.add_argument("--no-sheet", action="store_true", help="write nothing")


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_brief(item)}" for key, item in value.items())
    if isinstance(value, list):
        if any(isinstance(item, dict) for item in value):
            return f"{len(value):,} entries"
        listed = ", ".join(map(_brief, value[:LISTED]))
        return f"{listed}, … ({len(value):,} in all)" if len(value) > LISTED else listed
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)  # A class's name must not drive the terminal.


def _show(title: str, facts: dict[str, Any]) -> None:
    print(title)
    for key, value in facts.items():
        print(f"  {key:<18} {_brief(value)}")


def _show_arrays(store: Path, attributes: dict[str, Any]) -> None:
    from pubdef.export.integrity import array_names
    from pubdef_core.data.chunks import Chunked

    arrays = {name: Chunked(store, name).array for name in array_names(store, attributes)}
    _show("Arrays", {name: f"{a.dtype} {a.shape} in {a.nchunks:,} chunk(s)" for name, a in arrays.items()})


def _show_budget(store: Path, attributes: dict[str, Any], attacked: "AttackStore | None") -> list[str]:
    from pubdef.export.integrity import measure_budget
    from pubdef_core.data.chunks import Chunked

    budget = measure_budget(store, attributes, attacked)
    facts = {
        "allowed": f"{budget.allowed} in {budget.allowed.symbol}" if budget.allowed.on_grid else "no bound",
        "ℓ∞": f"mean {budget.linf.mean():.4g}/255, largest {budget.linf.max():.4g}/255",
        "ℓ2": f"mean {budget.l2.mean():.4g}, largest {budget.l2.max():.4g}",
        "unchanged": f"{(budget.linf == 0).mean():.1%} of the images",
        "no gradient": f"{Chunked(store, 'stuck').read_all().mean():.1%} of the images",
    }
    if attacked is not None and attributes.get("source_digest") and (store / "source_predicted").exists():
        right = Chunked(store, "source_predicted").read_all() == attacked.labels
        facts["source accuracy"] = f"{right.mean():.1%}"
    _show("Budget", facts)
    return list(budget.violations())


def _draw(store: "ImageStore | AttackStore", file: Path | None) -> None:
    from pubdef.export.contact_sheet import contact_sheet

    # The default name follows the content, so a file that has it is this very sheet.
    file = file or Path(f"{store.path.resolve().stem}-{store.attributes['digest'][:8]}.png")
    if not file.exists():
        sheet = contact_sheet(store)
        try:
            with file.open("xb") as opened:
                sheet.save(opened, "PNG")
        except OSError as error:
            raise PubDefError(f"{file} cannot be written: {error.strerror}. Name another --sheet.") from None
    print(f"Contact sheet: {file}")


def main(args: Namespace) -> int:
    from pubdef.export.integrity import damage, with_clean_images
    from pubdef_core.data.chunks import read_attributes
    from pubdef_core.data.stores import ImageStore

    if args.sheet and args.sheet.exists():
        raise PubDefError(f"{args.sheet} exists. Name a new file with --sheet.")
    attributes, pictured = read_attributes(args.store), None
    _show("Provenance", {key: value for key, value in attributes.items() if key != "task"})
    if not (problems := damage(args.store, attributes)):
        _show_arrays(args.store, attributes)
        if attributes["kind"] == "perturbations":
            if isinstance(found := with_clean_images(args.store), str):
                print(f"Without its clean images, the range of pixels goes unchecked and undrawn. {found}")
            else:
                pictured = found
            problems = _show_budget(args.store, attributes, pictured)
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        print(f"{args.store} is damaged:{listed}\nDelete it and run again to rebuild it.", file=sys.stderr)
        return 1
    print("Integrity: every chunk is present and sound.")
    drawn = ImageStore(args.store) if attributes["kind"] == "images" else pictured
    if drawn is not None and not args.no_sheet:
        _draw(drawn, args.sheet)
    return 0
