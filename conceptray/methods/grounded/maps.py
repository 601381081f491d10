"""Where a detector finds its concept. Its logit is linear in pooled patches, so each patch has an exact share."""

import math

import numpy as np

from conceptray.embedding.patches import pooling_weights

Layer = tuple[int, np.ndarray]  # Where it starts in `Features.layers`, and its patches × width.


def patch_shares(layers: list[Layer], weights: np.ndarray, mean: np.ndarray) -> list[np.ndarray]:
    """A square grid for each layer. With the embedding's share, which has no place, they add up to the logit."""
    grids = []
    for start, tokens in layers:
        side, width = math.isqrt(len(tokens)), tokens.shape[1]
        columns = slice(start, start + 2 * width)
        by_pool = weights[columns].reshape(2, width)
        offsets = np.vecdot(by_pool, mean[columns].reshape(2, width))
        shares = pooling_weights(side) * (by_pool @ tokens.T - offsets[:, None])
        grids.append(shares.sum(0).reshape(side, side))
    return grids
