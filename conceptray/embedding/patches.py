"""How a square grid of patches is summarised."""

import numpy as np

CENTRE_WIDTH = 0.45  # Of half the image's side, about which the lesion is centred.


def pooling_weights(side: int) -> np.ndarray:
    """2 × patches: the weights of the plain mean, and of the centre-weighted one."""
    line = np.linspace(-1, 1, side)
    centre = np.exp(-(line[:, None] ** 2 + line**2) / (2 * CENTRE_WIDTH**2)).ravel()
    return np.stack([np.full(side**2, 1 / side**2), centre / centre.sum()]).astype(np.float32)
