"""The options that `init` and `audit` share: a user's images, their model, and who attacks it."""

import os
import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import TypeAdapter

from pubdef.audit.recipe import without_twin
from pubdef.credentials import hide
from pubdef.inputs.models.settings import CODE_KEYS
from pubdef.study.loading import saved_folder
from pubdef_core.data.task import INTERPOLATIONS
from pubdef_core.errors import PubDefError
from pubdef_core.settings import Number

if TYPE_CHECKING:
    from pubdef.audit.make_study import AuditOptions


def _number(text: str) -> float:
    return float(TypeAdapter(Number).validate_python(text))


ORIGINS = {
    "factory": ("FILE.py:FUNCTION", "a function that builds the network"),
    "timm": ("NAME", "a timm model"),
    "huggingface": ("NAME", "a Hugging Face model, or the folder that one was saved to"),
    "file": ("FILE", "an ONNX, TorchScript or .pt2 file"),
    "predict": ("FILE.py:FUNCTION", "a function from a uint8 NHWC array to labels, class names or scores"),
}
MODEL_KEYS: dict[str, dict[str, Any]] = {
    "weights_entry": {"metavar": "NAME", "help": "which of a checkpoint's sets of weights to take"},
    "sha256": {"metavar": "HASH", "help": "the hash that the weights must have"},
    "revision": {"metavar": "REVISION", "help": "a hub's branch, tag or commit"},
    "trust_pickle": {"action": "store_const", "const": True, "help": "open files that hold code"},
    "mean": {"nargs": "+", "type": _number, "metavar": "X", "help": "the normalisation that it expects"},
    "std": {"nargs": "+", "type": _number, "metavar": "X", "help": "given with --mean"},
    "bgr": {"action": BooleanOptionalAction, "help": "it takes blue first"},
    "input_size": {"type": int, "metavar": "PIXELS", "help": "the side that it resizes images to"},
    "answer": {"choices": ("logits", "probabilities", "labels"), "help": "what its outputs are"},
    "narrow": {"action": "store_const", "const": True, "help": "score it on the data's classes alone"},
    "abstain_answer": {"metavar": "TEXT", "help": "the name or label by which it refuses to answer"},
    "abstain_below": {"type": _number, "metavar": "P", "help": "it refuses below this top probability"},
    "accuracy": {"type": float, "metavar": "PERCENT", "help": "the clean accuracy that you measured"},
}
DATA_KEYS: dict[str, dict[str, Any]] = {
    "label_type": {"choices": ("name", "index"), "help": "how to read labels that are numbers"},
    "label_base": {"type": int, "choices": (0, 1), "help": "the first index"},
    "image_size": {"type": int, "metavar": "PIXELS", "help": "resize the images to this side"},
    "crop": {"choices": ("centre", "center", "stretch"), "help": "how a picture gets that shape"},
    "crop_share": {
        "type": _number,
        "metavar": "SHARE",
        "help": "keep only this middle part, such as 224/256",
    },
    "interpolation": {"choices": INTERPOLATIONS, "help": "of resizing"},
    "background": {"choices": ("white", "black"), "help": "what shows through transparent pixels"},
    "upright": {"action": BooleanOptionalAction, "help": "turn pictures by their EXIF tag"},
    "channels": {"type": int, "choices": (1, 3), "help": "read the images as grey or as colour"},
    "white_level": {"type": int, "metavar": "LEVEL", "help": "the value of white in 16-bit files"},
    "test_size": {"type": int, "metavar": "N", "help": "use only this many test images"},
    "train_size": {"type": int, "metavar": "N", "help": "use only this many training images"},
    "test_share": {
        "type": float,
        "metavar": "SHARE",
        "help": "split images that are not split, and test this",
    },
}
KEYS_AS_OPTIONS = (
    "A key that a message names is an option of this command, as 'accuracy: 0' is --accuracy 0. "
    "--set reaches any other."
)


def _option(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "images",
        type=Path,
        metavar="IMAGES",
        help="a folder of images, an .npz file, or FILE.py:FUNCTION, which returns a dataset",
    )

    model = parser.add_argument_group("your model")
    origin = model.add_mutually_exclusive_group(required=True)
    for key, (form, meaning) in ORIGINS.items():
        origin.add_argument(f"--{key}", metavar=form, help=meaning)
    model.add_argument("--weights", metavar="FILE", help="a checkpoint's path or URL")
    model.add_argument(
        "--preprocess", metavar="FILE.py:FUNCTION", help="your function from a PIL image to what it takes"
    )
    model.add_argument("--model-output", metavar="NAME", help="which of several outputs classifies")
    for key, option in MODEL_KEYS.items():
        model.add_argument(_option(key), **option)
    model.add_argument(
        "--model-classes", nargs="+", metavar="NAME", help="its outputs, if they are not the data's classes"
    )
    model.add_argument("--jpeg", type=int, metavar="QUALITY", help="images reach it as JPEG")
    model.add_argument("--resize", type=int, metavar="PIXELS", help="images are resized on their way to it")
    model.add_argument(
        "--previous", metavar="FILE", help="another version's weights, file or function, to compare"
    )

    data = parser.add_argument_group("your images")
    data.add_argument("--labels", type=Path, metavar="FILE", help="the table of labels of a flat folder")
    data.add_argument("--classes", nargs="+", metavar="NAME", help="the classes in order, or just: imagenet")
    for key, option in DATA_KEYS.items():
        data.add_argument(_option(key), **option)
    data.add_argument("--no-flip", action="store_true", help="never mirror an image in training")
    data.add_argument("--show-images", action="store_true", help="put some test images into the report")
    attacker = parser.add_argument_group("the attacker")
    attacker.add_argument("--epsilon", help="default: 8/255 for small images, and 4/255 for large ones")
    attacker.add_argument(
        "--sweep", nargs="+", metavar="EPSILON", help="more budgets, to see where it breaks"
    )
    attacker.add_argument(
        "--backbone", metavar="NAME", help="the public model that yours was fine-tuned from, or: none"
    )
    attacker.add_argument(
        "--source",
        action="append",
        default=[],
        metavar="MODEL",
        help="one more model to attack from: a public one, FILE.py:FUNCTION, or a model's file",
    )
    attacker.add_argument(
        "--no-default-sources", action="store_true", help="attack from the ancestor and --source alone"
    )
    attacker.add_argument("--seed", type=int, default=0, help="of every random choice")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="any other key of the study, as in defenses.hardened.epochs=20",
    )


def _existing(path: str | Path, what: str) -> Path:
    if not (found := Path(path).expanduser()).exists():
        raise PubDefError(f"{what}: there is no {path}.")
    return found.resolve()


def _located(key: str, value: str, option: str) -> Path | str:
    """Where a value names a local file, a Path to it."""
    file, _, function = value.rpartition(":")
    if key in CODE_KEYS:
        return Path(f"{_existing(file, option)}:{function}") if file.endswith(".py") else value
    if key in ("timm", "huggingface"):
        return saved_folder(value, Path.cwd())
    return hide(value) if re.match(r"https?://", value) else _existing(value, option)


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _classes(names: list[str] | None) -> str | list[str] | None:
    return "imagenet" if names == ["imagenet"] else names


def _model(args: Namespace) -> dict[str, Any]:
    places = {
        key: _located(key, value, f"--{key}")
        for key in (*ORIGINS, "weights", "preprocess")
        if (value := getattr(args, key))
    }
    serving = _given({"resize": args.resize, "jpeg": args.jpeg}) or None
    keys = {key: getattr(args, key) for key in MODEL_KEYS} | {"output": args.model_output}
    return places | _given(keys | {"classes": _classes(args.model_classes), "serving": serving})


def _origin(images: Path) -> dict[str, Path]:
    file, _, function = str(images).rpartition(":")
    if file.endswith(".py"):
        return {"function": Path(f"{_existing(file, 'IMAGES')}:{function}")}
    if images.suffix == ".py" and not images.is_dir():
        raise PubDefError(f"IMAGES: name the function that returns the dataset, as in {images}:FUNCTION.")
    found = _existing(images, "IMAGES")
    return {"folder" if found.is_dir() else "npz": found}


def _data(args: Namespace) -> dict[str, Any]:
    keys = {
        **_origin(args.images),
        "labels": args.labels and _existing(args.labels, "--labels"),
        "classes": _classes(args.classes),
        "flip": False if args.no_flip else None,
    }
    return _given(keys | {key: getattr(args, key) for key in DATA_KEYS})


def as_name(text: str) -> str:
    return re.sub(r"[^\w+-]+", "-", text).strip("-+")[:60] or "audit"


def _sources(args: Namespace) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for value in args.source:
        if ":" in value and not value.startswith(("local-dir:", "hf-hub:")):
            name, source = value.rpartition(":")[2], {"factory": _located("factory", value, "--source")}
        elif Path(value).is_file():
            name, source = Path(value).stem, {"file": _existing(value, "--source")}
            source |= _given({"trust_pickle": args.trust_pickle})
        else:
            name, source = value.rpartition("/")[2], _located("timm", value, "--source")  # type: ignore[assignment]
        if found.setdefault(as_name(name), source) != source:
            raise PubDefError(f"Two sources would be called '{name}'. Rename one.")
    return found


def parse(args: Namespace, *, harden: bool | None) -> "AuditOptions":
    data, model, sources = _data(args), _model(args), _sources(args)
    key = "weights" if args.weights else next(key for key in ORIGINS if key in model)
    shared = {name: value for name, value in model.items() if name not in ("sha256", "revision", "accuracy")}
    shared |= {"accuracy": 0} if args.accuracy is not None else {}  # The set-up is settled.
    previous = args.previous and shared | {key: _located(key, args.previous, "--previous")}
    backbone = args.backbone and (
        "none" if args.backbone.lower() == "none" else str(_located("timm", args.backbone, ""))
    )
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # It would draw one for every cached model.

    from pubdef.audit.make_study import AuditOptions

    defaults = not args.no_default_sources
    return AuditOptions(data, model, harden, args.epsilon, backbone, sources, previous, args.seed, defaults)


def _set(study: dict[str, Any], assignment: str) -> None:
    path, equals, value = assignment.partition("=")
    *parents, key = path.split(".")
    for parent in parents:
        if not isinstance(inner := study.get(parent, {}), dict):
            raise PubDefError(f"--set {path}: '{parent}' has no keys.")
        study[parent] = dict(inner)  # Sources and defenses may share one mapping.
        study = study[parent]
    try:
        study[key] = hide(value) if "://" in value else yaml.safe_load(value)
    except yaml.YAMLError:
        equals = ""
    if not equals:
        raise PubDefError(f"--set {path}: write it as KEY=VALUE, with the value in YAML.")


def study(wanted: "AuditOptions", args: Namespace) -> dict[str, Any]:
    """The keys of the study. An error names the options that stand for the keys in it."""
    from pubdef.audit.make_study import make_study

    try:
        keys = make_study(wanted) | ({"show_images": True} if args.show_images else {})
        keys |= (
            {"sweep": [part for text in args.sweep for part in text.split(",") if part]} if args.sweep else {}
        )
    except PubDefError as error:
        named = [
            key for key in (*MODEL_KEYS, *DATA_KEYS, "preprocess") if re.search(rf"['.]{key}\b", str(error))
        ]
        options = [
            *map(_option, named),
            *(["--classes", "--model-classes"] if "classes'" in str(error) else []),
            *(["--model-output"] if "'output'" in str(error) else []),
        ]
        raise PubDefError(
            f"{error} On this command: {', '.join(options)}." if options else str(error)
        ) from error
    for assignment in args.set:
        _set(keys, assignment)
    return without_twin(keys) if keys.get("twins", True) in (None, []) else keys
