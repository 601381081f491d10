"""The lengths of many images' projections, through a layer that changes little from one epoch to the next."""

import numpy as np
import torch
from torch import Tensor

from conceptray.embedding.towers.kernels import choose_arithmetic, product

DIRECTIONS = 32
LARGEST_MOVE = 0.01  # Of the layer's norm.


class ProjectedLengths:
    """Splits each image into its part along a few principal directions, and a rest with a few percent of its energy.

    Of |layer (main + rest)|², only |layer rest|² needs a product of full size. That small term is taken at an anchor,
    an earlier state of the layer, until the layer has moved away from it.
    """

    def __init__(self, images: Tensor):
        self.directions = _principal_directions(images)
        self.coordinates = product(images, self.directions)
        rest = images - self.coordinates @ self.directions
        self.main_and_twice_rest = images + rest
        self.rest = choose_arithmetic("half", "cpu").place(rest)  # Rounding errors cancel in a length.
        self.anchor: Tensor | None = None

    def __call__(self, layer: Tensor, anchor: Tensor) -> np.ndarray:
        """`anchor` comes from `anchor_for`."""
        if anchor is not self.anchor:
            projected_rest = product(self.rest, anchor.to(self.rest.dtype)).float()
            self.anchor, self.rest_squares = anchor, projected_rest.square().sum(1)
        there_and_back = product(self.directions, layer) @ layer
        squares = (self.coordinates * product(self.main_and_twice_rest, there_and_back)).sum(1)
        return (squares + self.rest_squares).sqrt().numpy()


def anchor_for(layer: Tensor, last: Tensor | None) -> Tensor:
    if last is not None and torch.dist(layer, last) <= LARGEST_MOVE * last.norm():
        return last
    return layer.clone()


def _principal_directions(images: Tensor) -> Tensor:
    """Orthonormal rows, by power iteration from the first images. Any directions would be right; these are near."""
    directions = images[:DIRECTIONS]
    for _ in range(2):
        directions = torch.linalg.qr(images.T @ product(images, directions)).Q.T.contiguous()
    return directions
