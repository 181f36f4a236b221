"""Zero-shot CLIP (Radford et al.) through open_clip: `RN50` for OpenAI's weights, or `model:tag`."""

from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pubdef.inputs.hubs.published import Published, commit_of
from pubdef.inputs.models.checkpoints import load_state, read_weights, supervised_loading
from pubdef.inputs.models.settings import ModelSpec
from pubdef_core.data.task import Task
from pubdef_core.devices import autocast
from pubdef_core.errors import PubDefError, suggest
from pubdef_core.models.classifier import ModelConfig

_PHOTOS = ("", "blurry ", "black and white ", "low contrast ", "high contrast ", "bad ", "good ")
_SCENES = [(photo, "") for photo in _PHOTOS] + [("", "small "), ("", "big ")]
PROMPTS = [f"a {photo}photo of {article} {size}{{}}." for article in ("a", "the") for photo, size in _SCENES]


class ZeroShot(nn.Module):
    """The image tower, and one vector per class in place of the text tower."""

    class_vectors: Tensor

    def __init__(self, visual: nn.Module, class_vectors: Tensor) -> None:
        super().__init__()
        self.visual = visual
        self.register_buffer("class_vectors", class_vectors)

    def forward(self, x: Tensor) -> Tensor:
        features = self.visual(x).float()
        with autocast(x.device, torch.float32):  # In bfloat16 the logits would tie.
            return F.normalize(features, dim=-1) @ self.class_vectors.T


def _library() -> ModuleType:
    try:
        import open_clip
    except ImportError as error:
        raise PubDefError("CLIP needs `pip install 'pubdef[clip]'`.") from error
    return open_clip


def build(model_config: ModelConfig, folder: Path) -> nn.Module:
    options = model_config.options
    visual = _library().create_model(options["name"], pretrained_text=False).visual
    return ZeroShot(visual, torch.zeros(options["class_vectors"]))


@torch.no_grad()
def _class_vectors(model: Any, tokenizer: Any, classes: list[str]) -> Tensor:
    """Each class's mean text embedding over the prompts, scaled by CLIP's temperature to give logits."""
    prompts = ([prompt.format(name.replace("_", " ")) for prompt in PROMPTS] for name in classes)
    means = [model.encode_text(tokenizer(texts), normalize=True).mean(0) for texts in prompts]
    return F.normalize(torch.stack(means), dim=-1) * model.logit_scale.exp()


def load(spec: ModelSpec, task: Task, folder: Path) -> Published:
    library = _library()
    name, _, tag = str(spec.clip).replace("/", "-").partition(":")
    if name not in library.list_models():
        raise PubDefError("open_clip has no such model. See `open_clip.list_pretrained()`.")
    config = library.get_pretrained_cfg(name, tag or "openai")
    if not config and not spec.weights:
        tags = library.list_pretrained_tags_by_model(name)
        raise PubDefError(f"It has no weights tagged '{tag or 'openai'}'. {suggest(tag, tags)}")
    if config.get("quick_gelu") and f"{name}-quickgelu" in library.list_models():
        name += "-quickgelu"
    model = library.create_model(name, pretrained_text=False).eval()
    if spec.weights:
        state, file = read_weights(spec)
        load_state(model, state, file)
    else:
        try:
            with supervised_loading(spec.trust_pickle):
                file = Path(library.download_pretrained(config))
                library.load_checkpoint(model, str(file))
        except (OSError, RuntimeError) as error:
            raise PubDefError(
                f"open_clip could not load it: {str(error)[:300]} You can give a local copy as 'weights'."
            ) from error
    classes = task.classes
    if isinstance(spec.classes, list):
        classes = spec.classes
    vectors = _class_vectors(model, library.get_tokenizer(name), classes)
    options = {"name": name, "class_vectors": list(vectors.shape)}
    return Published(
        ZeroShot(model.visual, vectors),
        options,
        classes=classes,
        files=[file],
        revision=commit_of(file.parent),
    )
