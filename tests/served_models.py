"""Factories of one small, confident network, with the last layers and the train modes that owners have."""

from collections import namedtuple

import torch
import torch.nn.functional as F
from torch import nn

from tests import odd_models
from tests.odd_models import SHAPE, Odd

Outputs = namedtuple("Outputs", "logits aux_logits")


def confident(classes=4):
    """Its logits reach far past where a float32 softmax or sigmoid rounds to 0 and 1."""
    network = odd_models.plain(classes=classes)
    with torch.no_grad():
        network[-1].weight *= 16
        network[-1].bias *= 16
    return network


def _ending(last, classes=4):
    return Odd(lambda network, x: last(network(x)), confident(classes))


def _margin(logits):
    return logits.diff(dim=1)


def logits():
    return _ending(lambda z: z)


def softmax():
    return _ending(lambda z: z.softmax(1))


def softmax_layer():
    return nn.Sequential(confident(), nn.Softmax(1))


def softmax_of_logarithms():
    return _ending(lambda z: F.log_softmax(z, 1).exp())


def percent():
    return _ending(lambda z: 100 * z.softmax(1))


def sigmoids():
    return _ending(torch.sigmoid)


def sigmoids_with_a_temperature():
    return _ending(lambda z: torch.sigmoid((2 * z) / 2.0)[..., None, None])


def sigmoids_before_an_auxiliary_head():
    return _ending(lambda z: {"main": z.sigmoid(), "aux": (-z).sigmoid()})


def sigmoids_reordered():
    return _ending(lambda z: z.flip(1).sigmoid().flip(1))


def traced_sigmoids():
    return torch.jit.trace(sigmoids_with_a_temperature().eval(), torch.rand(2, *SHAPE))


def scripted_softmax():
    return torch.jit.script(softmax_layer())


def exported_sigmoids():
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    return torch.export.export(sigmoids().eval(), (torch.rand(2, *SHAPE),), dynamic_shapes=shapes).module()


def sigmoids_by_hand():
    return _ending(lambda z: 1 / (1 + torch.exp(-z / 32)))


def log_softmax():
    return _ending(lambda z: z.log_softmax(1))


def one_logit():
    return _ending(_margin, 2)


def one_sigmoid():
    return _ending(lambda z: _margin(z).sigmoid().squeeze(), 2)


def one_sigmoid_as_two():
    return _ending(lambda z: torch.cat([1 - _margin(z).sigmoid(), _margin(z).sigmoid()], 1), 2)


def half_of_a_softmax():
    return _ending(lambda z: z.softmax(1)[:, 1], 2)


class TwoModes(nn.Module):
    def __init__(self, training, serving=lambda z: z):
        super().__init__()
        self.network, self.in_training, self.in_serving = confident(), training, serving

    def forward(self, x):
        logits = self.network(x)
        return self.in_training(logits) if self.training else self.in_serving(logits)


def softmax_when_served():
    return TwoModes(lambda z: z, lambda z: z.softmax(1))


def softmax_and_logits_when_served():
    return TwoModes(lambda z: z, lambda z: (z.softmax(1), z))


def softmax_when_served_and_dropout():
    return TwoModes(lambda z: F.dropout(z, 0.1), lambda z: z.softmax(1))


def auxiliary_logits():
    return TwoModes(lambda z: Outputs(z, -z))


def dictionary_in_training():
    return TwoModes(lambda z: {"features": z.repeat(1, 2), "cls": z})


def two_heads_averaged():
    return TwoModes(lambda z: (z + z.flip(1), z - z.flip(1)))


def temperature_when_served():
    return TwoModes(lambda z: 3 * z)


def labels_in_training():
    return TwoModes(lambda z: F.cross_entropy(z, None))


def dropout_as_a_call():
    return TwoModes(lambda z: F.dropout(z, 0.01))


def no_running_statistics():
    network = confident()
    norm = nn.BatchNorm2d(4, track_running_stats=False)
    norm.weight, norm.bias = network[1].weight, network[1].bias
    network[1] = norm
    return network


def traced_in_train_mode():
    return torch.jit.trace(confident().train(), torch.rand(2, *SHAPE), check_trace=False)


def scaled_by_the_batch():
    return Odd(lambda network, x: network((x - x.min()) / (x.max() - x.min())), confident())


def centred_by_the_batch_with_dropout():
    return Odd(lambda network, x: network(F.dropout(x - x.mean(), 0.05) + 0.5), confident())


def squeezing_with_no_running_statistics():
    return Odd(lambda network, x: network(x).squeeze(), no_running_statistics())


def labels_with_no_running_statistics():
    return Odd(lambda network, x: network(x).argmax(1), no_running_statistics())


def softmax_over_the_batch():
    return _ending(lambda z: z.softmax(0))


def normalised_over_the_batch():
    return nn.Sequential(confident(), nn.BatchNorm1d(4, track_running_stats=False))
