"""The paper's contrastive loss, in NumPy: on arrays this small, each of torch's calls costs more than its work."""

import numpy as np


def targets(classes: np.ndarray, inverted: bool) -> np.ndarray:
    return ((classes[..., :, None] == classes[..., None, :]) != inverted).astype(np.float32)


def contrastive_loss(cosines: np.ndarray, target: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """The mean of both directions' cross-entropy at temperature 1. The target's rows are not normalised.

    `cosines` and `target` are images × prompts, and each prompt stands for `repeats` equal columns.
    """
    exponentials, matches = np.exp(cosines), target * repeats[..., None, :]
    by_image = np.vecdot(np.matvec(target, repeats), np.log(np.matvec(exponentials, repeats)))
    by_prompt = np.vecdot(matches.sum(-2), np.log(exponentials.sum(-2)))
    return ((by_image + by_prompt) / 2 - (matches * cosines).sum((-2, -1))) / cosines.shape[-2]


def loss_gradient(projected: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The loss's gradient for 2 × batch × width image and text projections. By hand: autograd doubles a step's time."""
    shrink = 1 / np.sqrt(np.vecdot(projected, projected))[..., None]
    images, texts = units = projected * shrink
    cosines = images @ texts.T
    exponentials, matches = np.exp(cosines), target.sum(1)
    shares = (matches / exponentials.sum(1))[:, None] + matches / exponentials.sum(0)
    slopes = (exponentials * shares - 2 * target) / (2 * len(target))
    gradient = np.stack([slopes, slopes.T]) @ units[::-1]

    # A unit vector can't move along itself.
    units *= np.vecdot(gradient, units)[..., None]
    gradient -= units
    gradient *= shrink
    return gradient
