"""The options that `init` and `audit` share: a user's images, their model, and who attacks it."""

import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pubdef_core.errors import PubDefError

if TYPE_CHECKING:
    from pubdef_core.auditing.starter import Wishes

ORIGINS = {
    "factory": ("FILE.py:FUNCTION", "a function that builds the network"),
    "timm": ("NAME", "a timm model"),
    "huggingface": ("NAME", "a Hugging Face model, or the folder that one was saved to"),
    "file": ("FILE", "an ONNX, TorchScript or .pt2 file"),
    "predict": ("FILE.py:FUNCTION", "a function from a uint8 NHWC array to labels, class names or scores"),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", type=Path, metavar="IMAGES", help="a folder of images, or an .npz file")

    model = parser.add_argument_group("your model")
    origin = model.add_mutually_exclusive_group(required=True)
    for key, (form, meaning) in ORIGINS.items():
        origin.add_argument(f"--{key}", metavar=form, help=meaning)
    model.add_argument("--weights", metavar="FILE", help="a checkpoint's path or URL")
    model.add_argument("--mean", nargs="+", type=float, metavar="X", help="the normalisation that it expects")
    model.add_argument("--std", nargs="+", type=float, metavar="X", help="given with --mean")
    model.add_argument("--input-size", type=int, metavar="PIXELS", help="the side that it resizes images to")
    model.add_argument("--jpeg", type=int, metavar="QUALITY", help="images reach it as JPEG")
    model.add_argument("--resize", type=int, metavar="PIXELS", help="images are resized on their way to it")
    model.add_argument(
        "--previous", metavar="FILE", help="another version's weights, file or function, to compare"
    )

    data = parser.add_argument_group("your images")
    data.add_argument("--labels", type=Path, metavar="FILE", help="the table of labels of a flat folder")
    data.add_argument("--label-type", choices=("name", "index"), help="how to read labels that are numbers")
    data.add_argument("--label-base", type=int, choices=(0, 1), help="the first index")
    data.add_argument("--classes", nargs="+", metavar="NAME", help="the classes in order, or just: imagenet")
    data.add_argument("--image-size", type=int, metavar="PIXELS", help="resize the images to this side")
    data.add_argument("--test-size", type=int, metavar="N", help="use only this many test images")
    data.add_argument(
        "--no-flip", action="store_true", help="mirroring changes a label, as on signs and digits"
    )

    attacker = parser.add_argument_group("the attacker")
    attacker.add_argument("--epsilon", help="default: 8/255 for small images, and 4/255 for large ones")
    attacker.add_argument(
        "--backbone", metavar="NAME", help="the public model that yours was fine-tuned from, or: none"
    )
    attacker.add_argument(
        "--source",
        action="append",
        default=[],
        metavar="MODEL",
        help="in place of the default backbones: a public one, FILE.py:FUNCTION, or a model's file",
    )
    attacker.add_argument("--seed", type=int, default=0, help="of every random choice")


def _existing(path: str | Path, what: str) -> Path:
    if not (found := Path(path).expanduser()).exists():
        raise PubDefError(f"{what}: there is no {path}.")
    return found.resolve()


def _located(key: str, value: str, option: str) -> Path | str:
    """Where a value names a local file, a Path to it."""
    file, _, function = value.rpartition(":")
    if key in ("factory", "predict"):
        return Path(f"{_existing(file, option)}:{function}") if file.endswith(".py") else value
    if key in ("timm", "huggingface"):
        return str(Path(value).resolve()) if Path(value, "config.json").exists() else value
    return value if re.match(r"https?://", value) else _existing(value, option)


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _model(args: Namespace) -> dict[str, Any]:
    places = {
        key: _located(key, value, f"--{key}")
        for key in (*ORIGINS, "weights")
        if (value := getattr(args, key))
    }
    serving = _given({"resize": args.resize, "jpeg": args.jpeg}) or None
    return places | _given(
        {"mean": args.mean, "std": args.std, "input_size": args.input_size, "serving": serving}
    )


def _data(args: Namespace) -> dict[str, Any]:
    images = _existing(args.images, "IMAGES")
    keys = {
        "folder" if images.is_dir() else "npz": images,
        "labels": args.labels and _existing(args.labels, "--labels"),
        "classes": "imagenet" if args.classes == ["imagenet"] else args.classes,
        "flip": False if args.no_flip else None,
    }
    return _given(
        keys | {key: getattr(args, key) for key in ("label_type", "label_base", "image_size", "test_size")}
    )


def as_name(text: str) -> str:
    return re.sub(r"[^\w+-]+", "-", text).strip("-+")[:60] or "audit"


def _sources(args: Namespace) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for value in args.source:
        if ":" in value:
            name, source = value.rpartition(":")[2], {"factory": _located("factory", value, "--source")}
        elif Path(value).is_file():
            name, source = Path(value).stem, {"file": _existing(value, "--source")}
        else:
            name, source = value.rpartition("/")[2], _located("timm", value, "--source")  # type: ignore[assignment]
        if found.setdefault(as_name(name), source) != source:
            raise PubDefError(f"Two sources would be called '{name}'. Rename one.")
    return found


def wishes(args: Namespace, *, harden: bool | None) -> "Wishes":
    data, model, sources = _data(args), _model(args), _sources(args)
    key = "weights" if args.weights else next(key for key in ORIGINS if key in model)
    previous = args.previous and model | {key: _located(key, args.previous, "--previous")}
    backbone = args.backbone and (
        "none" if args.backbone.lower() == "none" else str(_located("timm", args.backbone, ""))
    )
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # It would draw one for every cached model.

    from pubdef_core.auditing.starter import Wishes

    return Wishes(data, model, harden, args.epsilon, backbone, sources, previous, args.seed)
