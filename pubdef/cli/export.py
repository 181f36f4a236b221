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


def _export(args: Namespace) -> None:
    from pubdef.inputs.models.card import CARD

    if not args.path.exists():
        raise PubDefError(f"{args.path} does not exist.")
    output = args.output or Path(f"{args.path.resolve().name.removesuffix('.zarr')}-export")
    if (args.path / CARD).is_file():
        from pubdef.export.model import DESCRIPTION, ONNX, export_model
        from pubdef.inputs.models.deployed import abstention_of

        is_random = export_model(args.path, output, program=not args.weights_only, onnx=not args.no_onnx)
        what = "weights" if args.weights_only else "weights and a checked torch.export program"
        what = "weights and checked torch.export and ONNX programs" if any(output.rglob(ONNX)) else what
        print(f"Wrote {what}{' for each member' if is_random else ''} to {output}.")
        if (output / "native").is_dir():
            print(f"{output / 'native'} loads in the model's own library.")
        if rule := abstention_of(args.path):
            print(
                f"Its figures hold only if it refuses {rule.words}. The files give scores, so your server "
                f"must apply that rule, as {output / DESCRIPTION} states it. Give it to their audit too."
            )
        if is_random:
            print(
                "This model is random, and one program would freeze a single draw. "
                f"Draw afresh for every query, as the policy in {output / DESCRIPTION} says."
            )
    elif (args.path / "zarr.json").is_file():
        from pubdef.export.images import LABELS, export_store

        print(f"Wrote {export_store(args.path, output, rounded=args.round):,} PNGs and {LABELS} to {output}.")
    else:
        raise PubDefError(f"{args.path} is neither a store, with a zarr.json, nor a model, with a {CARD}.")
