"""From stored grey levels to what models take."""

import numpy as np
import torch
from torch import Tensor


def to_float(images: Tensor | np.ndarray, device: torch.device | None = None) -> Tensor:
    """0..255 to [0, 1]. The bytes travel to the device before they grow to floats."""
    return torch.as_tensor(images, device=device) / 255
