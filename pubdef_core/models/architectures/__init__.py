"""Networks that the pipeline can train. Each is a function of (channels, height, width) and a class count."""

from importlib import import_module

from torch import nn

from pubdef_core.models.architectures.own import own_network
from pubdef_core.study.architectures import ARCHITECTURES, TIMM_PREFIX, is_own


def build_architecture(name: str, shape: tuple[int, int, int], classes: int) -> nn.Module:
    if is_own(name):
        return own_network(name, shape, classes)[0]
    if name.startswith(TIMM_PREFIX):
        import timm

        return timm.create_model(name.removeprefix(TIMM_PREFIX), in_chans=shape[0], num_classes=classes)
    module, function, options = ARCHITECTURES[name]
    return getattr(import_module(f"{__name__}.{module}"), function)(shape, classes, **options)
