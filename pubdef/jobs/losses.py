"""From a training job's request to the loss that the loop runs."""

from torch import nn

from pubdef.inputs.models.folder import load_model
from pubdef.jobs.custom_loss import Custom
from pubdef.study.requests import TrainingRequest
from pubdef_core.defenses.config import TrainingConfig
from pubdef_core.defenses.method import Method
from pubdef_core.defenses.registry import LOSSES
from pubdef_core.threats import THREATS


def loss_for(model: nn.Module, request: TrainingRequest) -> Method:
    config = TrainingConfig(
        recipe=request.recipe,
        images=request.images,
        validation=request.validation,
        validation_images=request.validation_images,
        threat=THREATS[request.norm](request.epsilon or 0),
        name=request.name,
        seed=request.seed,
        precision=request.precision,
        flip=request.flip,
        stored_attacks=request.stored_attacks,
        fixed=[load_model(folder) for folder in request.fixed.values()],
    )
    if request.recipe.method == "custom":
        return Custom(model, config)
    return LOSSES[request.recipe.method](model, config)
