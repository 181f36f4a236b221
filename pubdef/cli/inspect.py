"""Show where a store came from, check every chunk and the budget, and draw a contact sheet."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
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


def _brief_list(items: list[Any]) -> str:
    if any(isinstance(item, dict) for item in items):
        return f"{len(items):,} entries"
    listed = ", ".join(map(_brief, items[:LISTED]))
    if len(items) > LISTED:
        return f"{listed}, … ({len(items):,} in all)"
    return listed


def _brief(value: Any) -> str:
    """Put any attribute of a store on one line."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_brief(item)}" for key, item in value.items())
    if isinstance(value, list):
        return _brief_list(value)
    if isinstance(value, float):
        return f"{value:g}"
    if not str(value).isprintable():  # A class's name must not drive the terminal.
        return repr(str(value))
    return str(value)


def _show(title: str, facts: dict[str, Any]) -> None:
    print(title)
    for key, value in facts.items():
        print(f"  {key:<18} {_brief(value)}")


def _show_arrays(store: Path, attributes: dict[str, Any]) -> None:
    from pubdef.export.integrity import array_names
    from pubdef_core.data.chunks import Chunked

    described = {}
    for name in array_names(store, attributes):
        array = Chunked(store, name).array
        described[name] = f"{array.dtype} {array.shape} in {array.nchunks:,} chunk(s)"
    _show("Arrays", described)


def _open_attack(store: Path) -> "AttackStore | None":
    """Open perturbations together with their clean images. If those are lost, say so and return None."""
    from pubdef.export.integrity import with_clean_images

    found = with_clean_images(store)
    if isinstance(found, str):
        print(f"Without its clean images, the range of pixels is not checked and no sheet is drawn. {found}")
        return None
    return found


def _show_budget(store: Path, attributes: dict[str, Any], attacked: "AttackStore | None") -> list[str]:
    """Print the size of the perturbations, and return the ways in which they break their budget."""
    from pubdef.export.integrity import measure_budget
    from pubdef_core.data.chunks import Chunked

    budget = measure_budget(store, attributes, attacked)
    allowed = "no bound"
    if budget.allowed.on_grid:
        allowed = f"{budget.allowed} in {budget.allowed.symbol}"
    facts = {
        "allowed": allowed,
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


def _report_damage(store: Path, problems: Sequence[str]) -> int:
    listed = "".join(f"\n  {problem}" for problem in problems)
    print(f"{store} is damaged:{listed}\nDelete it and run again to rebuild it.", file=sys.stderr)
    return 1


def main(args: Namespace) -> int:
    from pubdef.export.integrity import damage
    from pubdef_core.data.chunks import read_attributes
    from pubdef_core.data.stores import ImageStore

    if args.sheet and args.sheet.exists():
        raise PubDefError(f"{args.sheet} exists. Name a new file with --sheet.")
    attributes = read_attributes(args.store)
    _show("Provenance", {key: value for key, value in attributes.items() if key != "task"})
    problems = damage(args.store, attributes)
    if problems:
        return _report_damage(args.store, problems)
    _show_arrays(args.store, attributes)

    pictured: ImageStore | AttackStore | None = None
    if attributes["kind"] == "images":
        pictured = ImageStore(args.store)
    elif attributes["kind"] == "perturbations":
        pictured = _open_attack(args.store)
        problems = _show_budget(args.store, attributes, pictured)
        if problems:
            return _report_damage(args.store, problems)
    print("Integrity: every chunk is present and sound.")
    if pictured is not None and not args.no_sheet:
        _draw(pictured, args.sheet)
    return 0
