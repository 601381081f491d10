"""What a vision tower returns, and how its middle layers are summarised."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from conceptray.embedding.patches import pooling_weights

_recorded: ContextVar[list[Tensor] | None] = ContextVar("recorded", default=None)


class TowerOutput(NamedTuple):
    embedding: Tensor
    penultimate: Tensor
    middle: Tensor


def tapped_blocks(depth: int) -> list[int]:
    """Blocks 3, 5, 7 and 9 of 12, counted from 0 and scaled to the depth."""
    return sorted({max(depth * block // 12 - 1, 0) for block in (3, 5, 7, 9)})


def pool_tokens(tokens: Tensor) -> Tensor:
    """The plain mean and the centre-weighted mean of a square grid of tokens, side by side."""
    if (recorded := _recorded.get()) is not None:
        recorded.append(tokens.clone())
    weights = torch.from_numpy(pooling_weights(math.isqrt(tokens.shape[1]))).to(tokens.device)
    return (weights.expand(len(tokens), -1, -1) @ tokens.float()).flatten(1)


@contextmanager
def recording_tokens() -> Iterator[list[Tensor]]:
    """Collects each tapped layer's images × patches × width, as this thread's tower pools them."""
    recorded: list[Tensor] = []
    token = _recorded.set(recorded)
    try:
        yield recorded
    finally:
        _recorded.reset(token)
