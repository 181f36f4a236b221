import pytest
import torch

from pubdef_core.models.architectures.build import build_architecture
from pubdef_core.models.architectures.table import ARCHITECTURES
from pubdef_core.models.architectures.wide_resnet import Block

LARGE = {"wrn-28-10", "wrn-34-10", "resnet50", "densenet121", "inception-v3"}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in LARGE)) for n in ARCHITECTURES]
)
def test_odd_grey_images_and_tracing(name):
    network, x = build_architecture(name, (1, 29, 33), 7).eval(), torch.rand(2, 1, 29, 33)
    logits = network(x)
    assert logits.shape == (2, 7)
    torch.testing.assert_close(torch.fx.symbolic_trace(network)(x), logits)


def test_strided_wide_blocks_pad_right_and_bottom_only():
    block, x = Block(1, 2, 2).eval(), torch.ones(1, 1, 4, 4)
    torch.nn.init.ones_(block.conv_0.weight)
    seen = []
    block.conv_0.register_forward_hook(lambda *call: seen.append(call[2][0, 0].round().tolist()))
    block(x)
    assert seen == [[[9, 6], [6, 4]]]
