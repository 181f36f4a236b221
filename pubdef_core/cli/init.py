"""Write a commented study that audits your model on your images, and hardens it if it can."""

import re
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from pubdef_core.errors import PubDefError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", type=Path, metavar="IMAGES", help="a folder of images, or an .npz file")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("study.yaml"), metavar="FILE", help="default: study.yaml"
    )
    parser.add_argument("--epsilon", help="default: 8/255 for small images, and 4/255 for large ones")

    model = parser.add_argument_group("your model")
    origin = model.add_mutually_exclusive_group(required=True)
    origin.add_argument("--factory", metavar="FILE.py:FUNCTION", help="a function that builds the network")
    origin.add_argument("--timm", metavar="NAME", help="a timm model")
    origin.add_argument("--huggingface", metavar="NAME", help="a Hugging Face model")
    model.add_argument("--weights", metavar="FILE", help="a checkpoint's path or URL")
    model.add_argument("--mean", nargs="+", type=float, metavar="X", help="the normalisation that it expects")
    model.add_argument("--std", nargs="+", type=float, metavar="X", help="given with --mean")

    data = parser.add_argument_group("your images")
    data.add_argument("--labels", type=Path, metavar="FILE", help="the table of labels of a flat folder")
    data.add_argument("--label-type", choices=("name", "index"), help="how to read labels that are numbers")
    data.add_argument("--label-base", type=int, choices=(0, 1), help="the first index")
    data.add_argument("--classes", nargs="+", metavar="NAME", help="the classes in order, or just: imagenet")
    data.add_argument("--image-size", type=int, metavar="PIXELS", help="resize the images to this side")
    data.add_argument(
        "--no-flip", action="store_true", help="mirroring changes a label, as on signs and digits"
    )


def _existing(path: str | Path, what: str) -> Path:
    if not (found := Path(path).expanduser()).exists():
        raise PubDefError(f"{what}: there is no {path}.")
    return found.resolve()


def _model(args: Namespace) -> dict[str, Any]:
    keys = {key: getattr(args, key) for key in ("factory", "timm", "huggingface", "weights", "mean", "std")}
    file, _, function = (args.factory or "").rpartition(":")
    if file.endswith(".py"):
        keys["factory"] = Path(f"{_existing(file, '--factory')}:{function}")
    if args.weights and not re.match(r"https?://", args.weights):
        keys["weights"] = _existing(args.weights, "--weights")
    return {key: value for key, value in keys.items() if value is not None}


def _data(args: Namespace) -> dict[str, Any]:
    images = _existing(args.images, "IMAGES")
    keys = {
        "folder" if images.is_dir() else "npz": images,
        "labels": args.labels and _existing(args.labels, "--labels"),
        "classes": "imagenet" if args.classes == ["imagenet"] else args.classes,
    } | {key: getattr(args, key) for key in ("label_type", "label_base", "image_size")}
    return {key: value for key, value in keys.items() if value is not None}


def main(args: Namespace) -> None:
    if args.output.exists():
        raise PubDefError(f"{args.output} exists, and is left as it is. Name a new file with -o.")
    data, model = _data(args), _model(args)

    from pubdef_core.cli.starter import write_starter

    warning = write_starter(args.output, data, model, epsilon=args.epsilon, flip=not args.no_flip)
    print(f"Wrote {args.output}.")
    print(warning or f"Read it, then start it with: pubdef run {shlex.quote(str(args.output))}")
