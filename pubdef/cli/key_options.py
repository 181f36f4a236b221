"""The options of `audit` and `init` that each set one key of the model or of the data."""

from argparse import BooleanOptionalAction
from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter

from pubdef.audit.recipe import DEPLOYED
from pubdef.report.wording import joined
from pubdef_core.data.task import INTERPOLATIONS
from pubdef_core.settings import Number

Options = dict[str, dict[str, Any]]
"""For each key, the arguments of `add_argument`."""


def _number(text: str) -> float:
    """Read a decimal, or a fraction such as 1/255."""
    return float(TypeAdapter(Number).validate_python(text))


MODEL_KEYS: Options = {
    "weights_entry": {"metavar": "NAME", "help": "which of a checkpoint's sets of weights to take"},
    "sha256": {"metavar": "HASH", "help": "the hash that the weights must have"},
    "revision": {"metavar": "REVISION", "help": "a hub's branch, tag or commit"},
    "trust_pickle": {"action": "store_const", "const": True, "help": "open files that can run code"},
    "mean": {
        "nargs": "+",
        "type": _number,
        "metavar": "X",
        "help": "subtract this from pixels in [0, 1] before the model, as in --mean 0.485 0.456 0.406",
    },
    "std": {"nargs": "+", "type": _number, "metavar": "X", "help": "then divide them by this"},
    "bgr": {"action": BooleanOptionalAction, "help": "the model takes the blue channel first"},
    "input_size": {"type": int, "metavar": "PIXELS", "help": "resize images to this side inside the model"},
    "answer": {"choices": ("logits", "probabilities", "labels"), "help": "what the model's outputs are"},
    "narrow": {"action": "store_const", "const": True, "help": "ignore its classes that the data lacks"},
    "abstain_answer": {"metavar": "TEXT", "help": "the name or label by which the model refuses to answer"},
    "abstain_below": {
        "type": _number,
        "metavar": "P",
        "help": "the model refuses where its top class has a probability below this, such as 0.8",
    },
    "accuracy": {
        "type": float,
        "metavar": "PERCENT",
        "help": "the clean accuracy that you measured, such as 93.1. If the audit measures about the same, "
        "it takes your preprocessing as right, and otherwise it stops. 0 skips that check",
    },
}
DATA_KEYS: Options = {
    "label_type": {"choices": ("name", "index"), "help": "whether a label such as 3 is a name or an index"},
    "label_base": {"type": int, "choices": (0, 1), "help": "the index of the first class"},
    "image_size": {"type": int, "metavar": "PIXELS", "help": "resize the images to this side"},
    "crop": {"choices": ("centre", "center", "stretch"), "help": "how a picture gets that shape"},
    "crop_share": {
        "type": _number,
        "metavar": "SHARE",
        "help": "keep only this middle part, such as 224/256",
    },
    "interpolation": {"choices": INTERPOLATIONS, "help": "the filter that resizes pictures"},
    "background": {"choices": ("white", "black"), "help": "what shows through transparent pixels"},
    "upright": {"action": BooleanOptionalAction, "help": "turn pictures by their EXIF tag"},
    "channels": {"type": int, "choices": (1, 3), "help": "read the images as grey or as colour"},
    "white_level": {"type": int, "metavar": "LEVEL", "help": "the value of white in 16-bit files"},
    "test_size": {"type": int, "metavar": "N", "help": "use only this many test images"},
    "train_size": {"type": int, "metavar": "N", "help": "use only this many training images"},
    "test_share": {
        "type": float,
        "metavar": "SHARE",
        "help": "if the images are not split, test on this share, such as 0.3, and train on the rest",
    },
}


def option(key: str) -> str:
    return f"--{key.replace('_', '-')}"


OPTION_OF = {
    **{key: option(key) for key in (*MODEL_KEYS, *DATA_KEYS, "preprocess")},
    **{f"data.{key}": option(key) for key in (*DATA_KEYS, "classes", "labels")},
    "classes": "--model-classes",
    "output": "--model-output",
}
"""The option for each key, as an error spells that key."""


def as_options(keys: Iterable[str]) -> str | None:
    """Say which options set these keys of a study. Return None if none of them has an option."""
    own = dict.fromkeys(key.removeprefix(f"defenses.{DEPLOYED}.model.") for key in keys)
    pairs = [f"{key} as {OPTION_OF[key]}" for key in own if key in OPTION_OF]
    if not pairs:
        return None
    return f"This command takes {joined(pairs)}."
