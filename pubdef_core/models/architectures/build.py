"""Builds an architecture by its name."""

from importlib import import_module

from torch import nn

from pubdef_core.models.architectures.table import ARCHITECTURES, TIMM_PREFIX


def build_architecture(name: str, shape: tuple[int, int, int], classes: int) -> nn.Module:
    if name.startswith(TIMM_PREFIX):
        import timm

        return timm.create_model(name.removeprefix(TIMM_PREFIX), in_chans=shape[0], num_classes=classes)
    module, function, options = ARCHITECTURES[name]
    return getattr(import_module(f"{__package__}.{module}"), function)(shape, classes, **options)
