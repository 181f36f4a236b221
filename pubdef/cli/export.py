"""Write a store as PNGs with labels, or a model as safetensors, a torch.export program and ONNX."""

import signal
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pubdef_core.errors import PubDefError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="STORE|MODEL", help="a .zarr store, or a model's folder")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="a new or empty folder (default: NAME-export here)"
    )
    parser.add_argument("--round", action="store_true", help="round a float attack to whole grey levels")
    parser.add_argument("--weights-only", action="store_true", help="leave out a model's programs")
    parser.add_argument("--no-onnx", action="store_true", help="leave out the ONNX program alone")


def main(args: Namespace) -> None:
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the draft is removed.
    try:
        _export(args)
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _export_model(args: Namespace, output: Path) -> None:
    from pubdef.export.model import DESCRIPTION, ONNX, export_model
    from pubdef.inputs.models.deployed import abstention_of

    is_random = export_model(args.path, output, program=not args.weights_only, onnx=not args.no_onnx)
    if any(output.rglob(ONNX)):
        what = "weights and checked torch.export and ONNX programs"
    elif args.weights_only:
        what = "weights"
    else:
        what = "weights and a checked torch.export program"
    if is_random:
        what += " for each member"
    print(f"Wrote {what} to {output}.")
    if (output / "native").is_dir():
        print(f"{output / 'native'} loads in the model's own library.")
    rule = abstention_of(args.path)
    if rule:
        print(
            f"Its figures hold only if it refuses {rule.words}. The files give scores, so your server "
            f"must apply that rule, as {output / DESCRIPTION} states it. Give it to their audit too."
        )
    if is_random:
        print(
            "This model is random, and one program would freeze a single draw. "
            f"Draw afresh for every query, as the policy in {output / DESCRIPTION} says."
        )


def _export_store(args: Namespace, output: Path) -> None:
    from pubdef.export.images import LABELS, export_store

    count = export_store(args.path, output, rounded=args.round)
    print(f"Wrote {count:,} PNGs and {LABELS} to {output}.")


def _export(args: Namespace) -> None:
    from pubdef.inputs.models.card import CARD

    if not args.path.exists():
        raise PubDefError(f"{args.path} does not exist.")
    name = args.path.resolve().name.removesuffix(".zarr")
    output = args.output or Path(f"{name}-export")
    if (args.path / CARD).is_file():
        _export_model(args, output)
    elif (args.path / "zarr.json").is_file():
        _export_store(args, output)
    else:
        raise PubDefError(f"{args.path} is neither a store, with a zarr.json, nor a model, with a {CARD}.")
