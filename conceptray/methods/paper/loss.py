"""The paper's contrastive loss."""

import torch
from torch import Tensor


def targets(classes: Tensor, inverted: bool) -> Tensor:
    return ((classes[..., :, None] == classes[..., None, :]) != inverted).float()


def contrastive_loss(cosines: Tensor, target: Tensor) -> Tensor:
    """The mean of both directions' cross-entropy at temperature 1. The target's rows are not normalised."""
    return -(target * (cosines.log_softmax(-1) + cosines.log_softmax(-2))).sum((-1, -2)) / (2 * cosines.shape[-1])


def loss_gradient(projected: Tensor, target: Tensor) -> Tensor:
    """The loss's gradient for 2 × batch × width image and text projections. By hand: autograd doubles a step's time."""
    lengths = torch.linalg.vector_norm(projected, dim=-1, keepdim=True)
    images, texts = units = projected / lengths
    exponentials, matches = (images @ texts.T).exp_(), target.sum(1)
    shares = (matches / exponentials.sum(1))[:, None] + matches / exponentials.sum(0)
    slopes = exponentials.mul_(shares).sub_(target, alpha=2).div_(2 * len(target))
    gradient = torch.stack([slopes @ texts, slopes.T @ images])
    return gradient.addcmul_(units, (gradient * units).sum(-1, keepdim=True), value=-1).div_(lengths)
