"""Factories of one small two-class network, each written in another way that works in plain torch."""

import copy
import io
import threading
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.transforms import Normalize

SHAPE = (3, 8, 8)


def data(count, seed=0, classes=2):
    """Noisy copies of one pattern for each class, as uint8 NCHW, and their labels."""
    patterns, labels = np.random.default_rng(9).normal(128, 14, (classes, *SHAPE)), np.arange(count) % classes
    images = patterns[labels] + np.random.default_rng(seed).normal(0, 25, (count, *SHAPE))
    return images.clip(0, 255).astype(np.uint8), labels


@cache
@torch.enable_grad()
def _trained(seed, classes):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = [nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()]
        network = nn.Sequential(*layers, nn.Linear(256, classes))
    images, labels = map(torch.from_numpy, data(256, 1 + seed, classes))
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        F.cross_entropy(network(images / 255), labels).backward()
        optimiser.step()
    return network.eval()


def plain(seed=0, classes=2):
    return copy.deepcopy(_trained(seed, classes))


def another():
    return plain(seed=1)


def four_classes():
    return plain(classes=4)


class Odd(nn.Module):
    def __init__(self, run, network=None):
        super().__init__()
        self.run, self.network = run, plain() if network is None else network

    def forward(self, x):
        return self.run(self.network, x)


def _margin(network, x):
    return network(x).diff(dim=1)


def one_logit():
    return Odd(_margin)


def one_flat_logit():
    return Odd(lambda network, x: _margin(network, x)[:, 0])


def one_probability():
    return Odd(lambda network, x: _margin(network, x).sigmoid())


def softmax():
    return Odd(lambda network, x: network(x).softmax(1))


def labels():
    return Odd(lambda network, x: network(x).argmax(1))


def named_output():
    return Odd(lambda network, x: {"aux": x, "out": network(x)})


def subtracting_in_place():
    return Odd(lambda network, x: network(x.sub_(0.5) + 0.5))


def normalising_in_place():
    return Odd(lambda network, x: network(Normalize([0.5] * 3, [0.5] * 3, inplace=True)(x) / 2 + 0.5))


def viewing_channels():
    return Odd(lambda network, x: network(x.view(len(x) * 3, 1, 8, 8).view(x.shape)))


def squeezing():
    return Odd(lambda network, x: network(x).squeeze())


def one_image_at_a_time():
    return Odd(lambda network, x: network(x.view(1, *SHAPE)))


def casting_to_half():
    return Odd(lambda network, x: network(x.half()), plain().half())


def half_precision():
    return plain().half()


def holding_a_lock():
    model = Odd(lambda network, x: network(x))
    model.lock = threading.Lock()
    return model


def traced():
    return torch.jit.trace(plain(), torch.rand(2, *SHAPE))


def loaded_script():
    torch.jit.save(torch.jit.script(plain()), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


@cache
def _program():
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    return torch.export.export(plain(), (torch.rand(2, *SHAPE),), dynamic_shapes=shapes)


def exported():
    return _program().module()


def through_numpy():
    return Odd(lambda network, x: network(torch.from_numpy(x.numpy())))


def answering_in_numpy():
    return Odd(lambda network, x: network(x).detach().numpy())


def without_gradient():
    return Odd(torch.no_grad()(lambda network, x: network(x)))


def quantised():
    return torch.ao.quantization.quantize_dynamic(plain(), {nn.Linear})


def onnx_file(network, example, **options):
    torch.onnx.export(network, (example,), file := io.BytesIO(), dynamo=False, input_names=["x"], **options)
    return file.getvalue()


class Session(nn.Module):
    def __init__(self):
        import onnxruntime

        super().__init__()
        content = onnx_file(plain(), torch.rand(2, *SHAPE), dynamic_axes={"x": {0: "batch"}})
        self.session = onnxruntime.InferenceSession(content)

    def forward(self, x):
        return torch.from_numpy(self.session.run(None, {"x": x.numpy()})[0])


def dropping_out():
    return Odd(lambda network, x: network[-1](F.dropout(network[:-1](x), 0.5)))


def noisy_from_numpy():
    return Odd(lambda network, x: network(x + torch.tensor(np.random.normal(0, 0.1, x.shape)).float()))


def unnormalised():
    """It expects pixels in [-1, 1], and without them leans to one class."""
    return Odd(lambda network, x: network(x / 2 + 0.5) + _lean(x))


def _lean(x):
    return x.mean((1, 2, 3))[:, None] * torch.tensor([0.0, 8.0])
