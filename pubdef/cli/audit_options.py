"""The options that `init` and `audit` share: a user's images, their model, and who attacks it."""

import os
import re
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from pubdef.audit.recipe import without_twin
from pubdef.cli.key_options import DATA_KEYS, MODEL_KEYS, as_options, option
from pubdef.credentials import hide
from pubdef.inputs.models.settings import CODE_KEYS
from pubdef.study.loading import saved_folder
from pubdef_core.errors import PubDefError, keys_behind

if TYPE_CHECKING:  # It imports torch, which --help should not wait for.
    from pubdef.audit.make_study import AuditOptions

ORIGINS = {
    "factory": ("FILE.py:FUNCTION", "a function that builds the network"),
    "timm": ("NAME", "a timm model"),
    "huggingface": ("NAME", "a Hugging Face model, or the folder that one was saved to"),
    "file": ("FILE", "an ONNX, TorchScript or .pt2 file"),
    "predict": ("FILE.py:FUNCTION", "a function from a uint8 NHWC array to labels, class names or scores"),
}
"""The ways to give a model, each with its form and its help."""
OF_ONE_VERSION = ("sha256", "revision", "accuracy")
"""The model's keys that --previous does not share."""


def _add_model(parser: ArgumentParser) -> None:
    model = parser.add_argument_group("your model")
    origin = model.add_mutually_exclusive_group(required=True)
    for key, (form, meaning) in ORIGINS.items():
        origin.add_argument(f"--{key}", metavar=form, help=meaning)
    model.add_argument("--weights", metavar="FILE", help="a checkpoint's path or URL")
    model.add_argument(
        "--preprocess", metavar="FILE.py:FUNCTION", help="your function from a PIL image to the model's input"
    )
    model.add_argument("--model-output", metavar="NAME", help="which of several outputs classifies")
    for key, arguments in MODEL_KEYS.items():
        model.add_argument(option(key), **arguments)
    model.add_argument(
        "--model-classes",
        nargs="+",
        metavar="NAME",
        help="the class of each output, in order, if those are not the data's classes",
    )
    model.add_argument("--jpeg", type=int, metavar="QUALITY", help="your server compresses images as JPEG")
    model.add_argument("--resize", type=int, metavar="PIXELS", help="your server resizes images to this side")
    model.add_argument(
        "--previous",
        metavar="FILE",
        help="compare with an earlier version, which takes the place of --weights, --file or --predict",
    )


def _add_data(parser: ArgumentParser) -> None:
    data = parser.add_argument_group("your images")
    data.add_argument("--labels", type=Path, metavar="FILE", help="the table of labels of a flat folder")
    data.add_argument("--classes", nargs="+", metavar="NAME", help="the classes in order, or just: imagenet")
    for key, arguments in DATA_KEYS.items():
        data.add_argument(option(key), **arguments)
    data.add_argument("--no-flip", action="store_true", help="never mirror an image in training")
    data.add_argument("--show-images", action="store_true", help="put some test images into the report")


def _add_attacker(parser: ArgumentParser) -> None:
    attacker = parser.add_argument_group("the attacker")
    attacker.add_argument(
        "--epsilon", help="how far each pixel may move (default: 8/255 in small images, 4/255 in large ones)"
    )
    attacker.add_argument(
        "--sweep", nargs="+", metavar="EPSILON", help="also attack at these budgets, such as 2/255 4/255"
    )
    attacker.add_argument(
        "--backbone",
        metavar="NAME",
        help="the public model that yours was fine-tuned from, such as resnet18.a1_in1k. Give none if yours "
        "was trained from scratch",
    )
    attacker.add_argument(
        "--source",
        action="append",
        default=[],
        metavar="MODEL",
        help="attack from this model too, beside the ancestor and the default backbones. Give a public name "
        "such as resnet50.a1_in1k, FILE.py:FUNCTION, or a TorchScript or .pt2 file. It may be repeated",
    )
    attacker.add_argument(
        "--no-default-sources", action="store_true", help="attack from the ancestor and --source alone"
    )
    attacker.add_argument("--seed", type=int, default=0, help="the seed of every random choice (default: 0)")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "images",
        type=Path,
        metavar="IMAGES",
        help="a folder of images, an .npz file, or FILE.py:FUNCTION, which returns a dataset",
    )
    _add_model(parser)
    _add_data(parser)
    _add_attacker(parser)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="set any other key of the study, as in defenses.hardened.epochs=20",
    )


def _existing(path: str | Path, what: str) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise PubDefError(f"{what}: there is no {path}.")
    return found.resolve()


def _located(key: str, value: str, what: str) -> Path | str:
    """Return the value of a model's `key`, as a Path if it names a local file. Errors start with `what`."""
    if key in CODE_KEYS:
        file, _, function = value.rpartition(":")
        if not file.endswith(".py"):
            return value
        return Path(f"{_existing(file, what)}:{function}")
    if key in ("timm", "huggingface"):
        return saved_folder(value, Path.cwd())
    if value.startswith(("http://", "https://")):
        return hide(value)
    return _existing(value, what)


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _classes(names: list[str] | None) -> str | list[str] | None:
    if names == ["imagenet"]:
        return "imagenet"
    return names


def _model(args: Namespace) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for key in (*ORIGINS, "weights", "preprocess"):
        if getattr(args, key):
            keys[key] = _located(key, getattr(args, key), f"--{key}")
    keys |= {key: getattr(args, key) for key in MODEL_KEYS}
    keys["output"] = args.model_output
    keys["classes"] = _classes(args.model_classes)
    keys["serving"] = _given({"resize": args.resize, "jpeg": args.jpeg}) or None
    return _given(keys)


def _previous(args: Namespace, model: dict[str, Any]) -> dict[str, Any] | None:
    """Return the keys of --previous, which are the `model`'s with other weights or another origin."""
    if not args.previous:
        return None
    keys = {key: value for key, value in model.items() if key not in OF_ONE_VERSION}
    if args.accuracy is not None:  # The stated accuracy has settled the set-up for both.
        keys["accuracy"] = 0
    replaced = next(key for key in ("weights", *ORIGINS) if key in model)
    keys[replaced] = _located(replaced, args.previous, "--previous")
    return keys


def _images(images: Path) -> dict[str, Path]:
    """Return the data's key that says where IMAGES are."""
    file, _, function = str(images).rpartition(":")
    if file.endswith(".py"):
        return {"function": Path(f"{_existing(file, 'IMAGES')}:{function}")}
    if images.suffix == ".py" and not images.is_dir():
        raise PubDefError(f"IMAGES: name the function that returns the dataset, as in {images}:FUNCTION.")
    found = _existing(images, "IMAGES")
    if found.is_dir():
        return {"folder": found}
    return {"npz": found}


def _data(args: Namespace) -> dict[str, Any]:
    keys: dict[str, Any] = _images(args.images)
    if args.labels:
        keys["labels"] = _existing(args.labels, "--labels")
    keys["classes"] = _classes(args.classes)
    if args.no_flip:
        keys["flip"] = False
    keys |= {key: getattr(args, key) for key in DATA_KEYS}
    return _given(keys)


def as_name(text: str) -> str:
    """Turn any text into a name that a study accepts, and that suits a folder."""
    return re.sub(r"[^\w+-]+", "-", text).strip("-+")[:60] or "audit"


def _source(value: str, args: Namespace) -> tuple[str, Any]:
    """Read one --source. Return its name, and either a model's keys or a public backbone."""
    if ":" in value and not value.startswith(("local-dir:", "hf-hub:")):
        function = value.rpartition(":")[2]
        return function, {"factory": _located("factory", value, "--source")}
    if Path(value).is_file():
        keys = {"file": _existing(value, "--source"), "trust_pickle": args.trust_pickle}
        return Path(value).stem, _given(keys)
    return value.rpartition("/")[2], _located("timm", value, "--source")


def _sources(args: Namespace) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for value in args.source:
        name, source = _source(value, args)
        if found.setdefault(as_name(name), source) != source:
            raise PubDefError(f"Two sources would be called '{name}'. Rename one.")
    return found


def _backbone(name: str | None) -> str | None:
    if not name:
        return None
    if name.lower() == "none":
        return "none"
    return str(_located("timm", name, "--backbone"))


def parse(args: Namespace, *, harden: bool | None) -> "AuditOptions":
    """Gather the options. Every file that they name must exist."""
    data = _data(args)
    model = _model(args)
    sources = _sources(args)
    previous = _previous(args, model)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # It would draw one for every cached model.

    from pubdef.audit.make_study import AuditOptions

    return AuditOptions(
        data=data,
        model=model,
        harden=harden,
        epsilon=args.epsilon,
        backbone=_backbone(args.backbone),
        sources=sources,
        previous=previous,
        seed=args.seed,
        default_sources=not args.no_default_sources,
    )


def _read_assignment(assignment: str) -> tuple[str, Any]:
    """Split the KEY=VALUE of a --set."""
    path, equals, text = assignment.partition("=")
    if "://" in text:
        return path, hide(text)
    if equals:
        with suppress(yaml.YAMLError):
            return path, yaml.safe_load(text)
    raise PubDefError(f"--set {path}: write it as KEY=VALUE, with the value in YAML.")


def _set(study: dict[str, Any], path: str, value: Any) -> None:
    """Set the key at a dotted `path`, such as `defenses.hardened.epochs`."""
    *parents, key = path.split(".")
    section = study
    for parent in parents:
        inner = section.get(parent, {})
        if not isinstance(inner, dict):
            raise PubDefError(f"--set {path}: '{parent}' has no keys.")
        section[parent] = dict(inner)  # A copy, since sources and defenses may share one mapping.
        section = section[parent]
    section[key] = value


def study(wanted: "AuditOptions", args: Namespace) -> dict[str, Any]:
    """Return the keys of the study. An error about some of its keys also names their options."""
    from pubdef.audit.make_study import make_study

    try:
        keys = make_study(wanted)
    except PubDefError as error:
        options = as_options(keys_behind(error))
        if options:
            raise PubDefError(f"{error} {options}") from error
        raise
    if args.show_images:
        keys["show_images"] = True
    if args.sweep:
        keys["sweep"] = [budget for text in args.sweep for budget in text.split(",") if budget]
    for assignment in args.set:
        _set(keys, *_read_assignment(assignment))
    if isinstance(keys["defenses"], dict):  # `--set defenses.NAME=null` leaves one out.
        keys["defenses"] = {name: entry for name, entry in keys["defenses"].items() if entry is not None}
    if "twins" in keys and keys["twins"] in (None, []):
        return without_twin(keys)
    return keys
