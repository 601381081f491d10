"""Many images' cosines to a few prompts, through a layer that changes little from one epoch to the next."""

import numpy as np
import torch
from torch import Tensor

from conceptray.embedding.towers.kernels import choose_arithmetic, product

DIRECTIONS = 32
LARGEST_MOVE = 0.01  # Of the layer's norm.


class ProjectedCosines:
    """A cosine needs the length of the image's projection, and projecting every image would be most of a small fit.

    Each image is split into a main part, along a few principal directions, and a rest with a few percent of its energy.
    Of |layer (main + rest)|², only |layer rest|² needs a product of full size. That small term is taken at an anchor,
    an earlier state of the layer, until the layer has moved away from it.
    """

    def __init__(self, images: Tensor):
        self.images, self.directions = images, _principal_directions(images)
        self.coordinates = product(images, self.directions)
        rest = images - self.coordinates @ self.directions
        self.rest = choose_arithmetic("half", "cpu").place(rest)  # Rounding errors cancel in a length.
        self.anchor: Tensor | None = None

    def __call__(self, prompts: np.ndarray, layer: Tensor, anchor: Tensor) -> np.ndarray:
        """`prompts` are unit vectors, already projected. `anchor` comes from `anchor_for`."""
        if anchor is not self.anchor:
            projected_rest = product(self.rest, anchor.to(self.rest.dtype)).float()
            self.anchor, self.rest_squares = anchor, projected_rest.square().sum(1)
        axes = product(self.directions, layer)
        back = product(torch.cat([axes, torch.from_numpy(prompts)]), layer.T)
        along_axes, along_prompts = product(self.images, back).split([len(axes), len(prompts)], 1)
        main_along_axes = product(self.coordinates, product(axes, axes))
        # After the layer, |image|² = 2 main · image − |main|² + |rest|².
        squares = (self.coordinates * (2 * along_axes - main_along_axes)).sum(1) + self.rest_squares
        return (along_prompts / squares.sqrt()[:, None]).numpy()


def anchor_for(layer: Tensor, last: Tensor | None) -> Tensor:
    if last is not None and np.linalg.norm((layer - last).numpy()) <= LARGEST_MOVE * np.linalg.norm(last.numpy()):
        return last
    return layer.clone()


def _principal_directions(images: Tensor) -> Tensor:
    """Orthonormal rows, by power iteration from the first images. Any directions would be right; these are near."""
    directions = images[:DIRECTIONS]
    for _ in range(2):
        directions = torch.linalg.qr(images.T @ product(images, directions)).Q.T.contiguous()
    return directions
