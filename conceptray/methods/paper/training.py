"""The one loop that fits the projection layers, for Tune's trials and for Ray Train alike."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from conceptray.embedding.towers.kernels import keep_freed_memory, product
from conceptray.methods.paper.loss import contrastive_loss, loss_gradient, targets

BATCH = 32
DROPOUT = 0.2
WEIGHT_DECAY = 1e-3
PLATEAU_FACTOR, PLATEAU_PATIENCE, PLATEAU_TOLERANCE = 0.8, 1, 1e-4
SPENT_RATE = 0.02  # Of the first rate. Decaying on from here adds up to a fifth of one early epoch.


@dataclass(frozen=True)
class Team:
    """Workers take turns at each batch's rows, so that any number of them computes the same step."""

    rank: int = 0
    size: int = 1
    sum_in_place: Callable[[Tensor], object] = lambda _: None


@torch.no_grad()
def fit_projection(
    images: np.ndarray,
    classes: np.ndarray,
    class_vectors: np.ndarray,
    train: np.ndarray,
    validation: np.ndarray,
    *,
    learning_rate: float,
    seed: int,
    epochs: int,
    inverted: bool = False,
    team: Team | None = None,
    state: dict[str, Tensor] | None = None,
    after_epoch: Callable[[dict[str, Tensor]], None] | None = None,
) -> np.ndarray:
    """Return the best epoch's image and text layers, 2 × width × (width + 1), with each bias as the last column.

    `after_epoch` is given the whole state, and passing that as `state` resumes the fit exactly.
    """
    keep_freed_memory()
    team = team or Team()
    state = state or _initial_state(images.shape[1], learning_rate, seed)
    weights, texts = state["weights"], _with_ones(class_vectors)
    # Mixed once, since a batch of one class would say nothing.
    validation = np.random.default_rng(0).permutation(validation)
    held_out = _with_ones(images[validation]), texts, torch.tensor(classes[validation])
    inputs, labels = _with_ones(images[train]), torch.tensor(classes[train])
    while state["epoch"] < epochs and state["rate"] >= SPENT_RATE * learning_rate:
        rng, rate = np.random.default_rng([seed, int(state["epoch"])]), float(state["rate"])
        for rows in torch.from_numpy(rng.permutation(len(train))).split(BATCH):
            batch = torch.stack([inputs[rows], texts[labels[rows]]])
            batch[..., :-1] *= _dropout_mask(rng, (2, len(rows), images.shape[1]))
            _adamw(state, _gradients(weights, batch, targets(labels[rows], inverted), team), rate)
        _end_epoch(state, _validation_loss(weights, *held_out, inverted))
        if after_epoch:
            after_epoch(state)
    return state["best"].numpy()


def _initial_state(width: int, learning_rate: float, seed: int) -> dict[str, Tensor]:
    bound = 1 / math.sqrt(width)  # PyTorch's default for a linear layer's weights and bias.
    weights = torch.empty(2, width, width + 1).uniform_(-bound, bound, generator=torch.Generator().manual_seed(seed))
    numbers = {"rate": learning_rate, "epoch": 0, "stalled": 0, "least_loss": math.inf, "plateau_loss": math.inf}
    return {
        "weights": weights,
        "best": weights.clone(),
        "mean": torch.zeros_like(weights),
        "square": torch.zeros_like(weights),
        "steps": torch.zeros(()),
    } | {name: torch.tensor(value, dtype=torch.float64) for name, value in numbers.items()}


def _with_ones(vectors: np.ndarray) -> Tensor:
    return functional.pad(torch.tensor(vectors, dtype=torch.float32), (0, 1), value=1)


def _dropout_mask(rng: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
    draws = rng.bit_generator.random_raw(math.prod(shape) // 4 + 1).view(np.uint16)[: math.prod(shape)]
    return torch.from_numpy((draws >= round(DROPOUT * 2**16)) * np.float32(1 / (1 - DROPOUT))).view(shape)


def _gradients(weights: Tensor, batch: Tensor, target: Tensor, team: Team) -> list[Tensor]:
    mine = slice(team.rank, None, team.size)
    own, projected = batch[:, mine].contiguous(), torch.zeros(2, batch.shape[1], weights.shape[1])
    for side in range(2):
        projected[side, mine] = product(weights[side], own[side]).T
    team.sum_in_place(projected)  # The loss compares every row of the batch with every other.
    slopes = loss_gradient(projected, target)[:, mine].mT.contiguous()
    gradients = [product(slopes[side], own[side].T.contiguous()) for side in range(2)]
    for gradient in gradients:
        team.sum_in_place(gradient)
    return gradients


def _adamw(state: dict[str, Tensor], gradients: list[Tensor], rate: float) -> None:
    state["steps"] += 1
    weights, mean, square = (list(state[name]) for name in ("weights", "mean", "square"))
    tensors = weights, gradients, mean, square, list[Tensor](), [state["steps"]] * 2
    torch._fused_adamw_(
        *tensors, lr=rate, beta1=0.9, beta2=0.999, weight_decay=WEIGHT_DECAY, eps=1e-8, amsgrad=False, maximize=False
    )


def _validation_loss(weights: Tensor, images: Tensor, texts: Tensor, classes: Tensor, inverted: bool) -> float:
    """The mean over batches, weighted by their size. Without dropout, each class's prompt is projected only once."""
    projected = product(images, weights[0])
    cosines = projected @ functional.normalize(texts @ weights[1].T).T / projected.norm(dim=1, keepdim=True)
    whole, total = len(images) // BATCH * BATCH, 0.0
    for part, size in ((slice(0, whole), BATCH), (slice(whole, None), len(images) - whole)):
        if len(classes[part]):
            batches = classes[part].view(-1, size)
            pairs = cosines[part].view(len(batches), size, -1).gather(2, batches[:, None].expand(-1, size, -1))
            total += float(contrastive_loss(pairs, targets(batches, inverted)).sum()) * size
    return total / len(images)


def _end_epoch(state: dict[str, Tensor], loss: float) -> None:
    state["epoch"] += 1
    if loss < state["least_loss"]:
        state["least_loss"].fill_(loss)
        state["best"].copy_(state["weights"])
    state["stalled"] += 1
    if loss < state["plateau_loss"] * (1 - PLATEAU_TOLERANCE):
        state["plateau_loss"].fill_(loss)
        state["stalled"].zero_()
    elif state["stalled"] > PLATEAU_PATIENCE:
        state["rate"] *= PLATEAU_FACTOR
        state["stalled"].zero_()
