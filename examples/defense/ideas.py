"""A defense of your own: answer a stored attack as you answer the clean image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def consistency(
    model: nn.Module, images: Tensor, labels: Tensor, attacked: Tensor, weight: float = 1
) -> Tensor:
    on_clean, on_attacked = model(torch.cat([images, attacked])).log_softmax(1).chunk(2)
    divergence = F.kl_div(on_attacked, on_clean, reduction="batchmean", log_target=True)
    return F.nll_loss(on_clean, labels) + weight * divergence
