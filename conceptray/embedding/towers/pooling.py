"""What a vision tower returns, and how its middle layers are summarised."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

CENTRE_WIDTH = 0.45  # Of half the image's side. Dermoscopists centre the lesion.


class TowerOutput(NamedTuple):
    embedding: Tensor
    penultimate: Tensor
    middle: Tensor


def tapped_blocks(depth: int) -> list[int]:
    """Blocks 3, 5, 7 and 9 of 12, counted from 0 and scaled to the depth."""
    return sorted({max(depth * block // 12 - 1, 0) for block in (3, 5, 7, 9)})


def pool_tokens(tokens: Tensor) -> Tensor:
    """The plain mean and the centre-weighted mean of a square grid of tokens, side by side."""
    line = torch.linspace(-1, 1, math.isqrt(tokens.shape[1]), device=tokens.device)
    centre = torch.exp(-(line[:, None] ** 2 + line**2) / (2 * CENTRE_WIDTH**2)).flatten()
    weights = torch.stack([torch.ones_like(centre) / len(centre), centre / centre.sum()])
    return (weights.expand(len(tokens), -1, -1) @ tokens.float()).flatten(1)
