"""An attack of your own: sign steps on the margin, averaged over noisy copies of the image."""

import torch
from torch import Tensor, nn


def noisy_margin(
    model: nn.Module, images: Tensor, labels: Tensor, epsilon: float, steps: int = 10, copies: int = 4
) -> Tensor:
    attacked = images.clone()
    for _ in range(steps):
        attacked.requires_grad_()
        margin = attacked.new_zeros(())
        for _ in range(copies):
            logits = model(attacked + epsilon * torch.randn_like(attacked))
            best_wrong = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
            margin = margin + (best_wrong - logits.gather(1, labels[:, None])[:, 0]).sum()
        (gradient,) = torch.autograd.grad(margin, attacked)
        attacked = attacked.detach() + 2.5 * epsilon / steps * gradient.sign()
        attacked = attacked.clamp(images - epsilon, images + epsilon).clamp(0, 1)
    return attacked
