"""The fast copy of a model computes what the model does."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from pubdef_core.attacks.surrogate import Surrogate
from pubdef_core.models.architectures.build import build_architecture
from pubdef_core.models.inference import InferenceCopy
from pubdef_core.models.tracing import Trace
from tests.toys import grid_images, small_network


def logits_and_gradient(model, images):
    images = images.clone().requires_grad_()
    logits = model(images)
    return logits, torch.autograd.grad(logits.square().sum(), images)[0]


def with_statistics(model):
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.normal_(norm.running_mean, std=0.2), nn.init.uniform_(norm.running_var, 0.5, 2)
            nn.init.uniform_(norm.weight, 0.5, 1.5)
    return model.eval()


@pytest.mark.parametrize(
    "name", ["convnet", "lenet", "mixer-tiny", "resnet20", "wrn-16-4", "timm/test_efficientnet"]
)
def test_folding_keeps_logits_and_gradients(name):
    torch.manual_seed(0)
    model, images = with_statistics(build_architecture(name, (3, 32, 32), 10)), grid_images(2, 3, 32, 32)
    frozen = InferenceCopy(model, images[:1], torch.float32)
    assert frozen.rewritten and not any(isinstance(module, nn.BatchNorm2d) for module in frozen.modules())
    for ours, theirs in zip(
        logits_and_gradient(frozen, images), logits_and_gradient(model, images), strict=True
    ):
        assert (ours - theirs).norm() < 5e-3 * theirs.norm()


class Awkward(nn.Module):
    def __init__(self, quirk):
        super().__init__()
        self.quirk, self.norm, self.head = quirk, nn.BatchNorm2d(4), nn.Linear(4 * 16, 3)
        self.conv = nn.Conv2d(3, 4, 1)
        if quirk == "weight-norm":
            with pytest.warns(FutureWarning):
                nn.utils.weight_norm(self.conv)

    def forward(self, x):
        raw = self.conv(x)
        x = self.norm(raw) + (raw if self.quirk == "shared-output" else 0)
        x = x + self.conv(x[:, :3]) if self.quirk == "used-twice" else x
        return self.head(x.view(len(x), -1) if self.quirk == "view" else x.flatten(1))


@pytest.mark.parametrize("quirk", ["shared-output", "used-twice", "view", "weight-norm"])
def test_awkward_models_are_not_changed_by_the_fast_path(quirk):
    torch.manual_seed(0)
    model, images = with_statistics(Awkward(quirk)), grid_images(3, 3, 4, 4)
    frozen = InferenceCopy(model, images[:1], torch.float32)
    torch.testing.assert_close(
        logits_and_gradient(frozen, images), logits_and_gradient(model, images), atol=1e-4, rtol=1e-4
    )


def test_bfloat16_keeps_the_gradients_direction():
    model, images = small_network(), grid_images(4, 3, 16, 16)
    frozen = InferenceCopy(model, images[:1], torch.bfloat16)
    ours, exact = (logits_and_gradient(m, images)[1].flatten(1) for m in (frozen, model))
    assert frozen.dtype == torch.bfloat16 and F.cosine_similarity(ours, exact).min() > 0.97


def test_a_model_whose_gradient_bfloat16_ruins_is_attacked_in_float32():
    # Two large, nearly opposite features: only their small difference depends on the image.
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 2), nn.Linear(2, 2, bias=False))
    model[1].weight.data = 100 + 0.01 * torch.randn(2, 48, generator=torch.Generator().manual_seed(0))
    model[2].weight.data = torch.tensor([[1.0, -1], [-1, 1]])
    assert Surrogate(model, grid_images(4, 3, 4, 4)).precision == "float32"


@pytest.mark.parametrize(
    ("name", "layer"), [("resnet50", "layer2.0"), ("timm/vit_tiny_patch16_224", "blocks.2"), ("convnet", "5")]
)
def test_the_feature_layer_is_a_whole_block_near_a_quarter_of_the_depth(name, layer):
    with torch.device("meta"):
        model = build_architecture(name, (3, 224, 224), 10).eval().requires_grad_(False)
        assert Trace(model, torch.zeros(1, 3, 224, 224)).feature_layer() == layer


@pytest.mark.parametrize("name", ["resnet20", "convnet-2"])
def test_gradients_stay_channels_last(name):
    images, layouts = grid_images(2, 3, 32, 32), []
    frozen = InferenceCopy(build_architecture(name, (3, 32, 32), 10), images, torch.float32)

    def watch(_, inputs, output):
        output.register_hook(lambda g: layouts.append(g.is_contiguous(memory_format=torch.channels_last)))

    for layer in frozen.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(watch)
    logits_and_gradient(frozen, images)
    assert layouts and all(layouts)
