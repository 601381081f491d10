"""The one loop that fits the projection layers, for Tune's trials and for Ray Train alike."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conceptray.embedding.towers.kernels import keep_freed_memory, product
from conceptray.methods.paper.cosines import ProjectedCosines, anchor_for
from conceptray.methods.paper.loss import contrastive_loss, loss_gradient, targets
from conceptray.methods.paper.strategies import unit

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
    held_out = _Validation(images, classes, validation, texts, inverted)
    inputs, labels, optimiser = _with_ones(images[train]), classes[train], _AdamW(state)
    while state["epoch"] < epochs and state["rate"] >= SPENT_RATE * learning_rate:
        rng, rate = np.random.default_rng([seed, int(state["epoch"])]), float(state["rate"])
        for rows in np.split(rng.permutation(len(train)), range(BATCH, len(train), BATCH)):
            batch = np.stack([inputs[rows], texts[labels[rows]]])
            batch[..., :-1] *= _dropout_mask(rng, (2, len(rows), images.shape[1]))
            optimiser.step(_gradients(optimiser.weights, batch, targets(labels[rows], inverted), team), rate)
        state["anchor"] = anchor_for(weights[0], state.get("anchor"))
        _end_epoch(state, held_out.loss(weights, state["anchor"]))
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


def _with_ones(vectors: np.ndarray) -> np.ndarray:
    return np.pad(vectors.astype(np.float32), ((0, 0), (0, 1)), constant_values=1)


def _dropout_mask(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    draws = rng.bit_generator.random_raw(math.prod(shape) // 4 + 1).view(np.uint16)[: math.prod(shape)]
    return ((draws >= round(DROPOUT * 2**16)) * np.float32(1 / (1 - DROPOUT))).reshape(shape)


def _gradients(weights: list[Tensor], batch: np.ndarray, target: np.ndarray, team: Team) -> list[Tensor]:
    mine = slice(team.rank, None, team.size)
    own = [torch.from_numpy(np.ascontiguousarray(side[mine])) for side in batch]
    projected = np.zeros((2, len(target), len(weights[0])), np.float32)
    for side in range(2):
        projected[side, mine] = product(weights[side], own[side]).numpy().T
    team.sum_in_place(torch.from_numpy(projected))  # The loss compares every row of the batch with every other.
    slopes = np.ascontiguousarray(loss_gradient(projected, target)[:, mine].mT)
    gradients = [product(torch.from_numpy(slopes[side]), own[side].T) for side in range(2)]
    for gradient in gradients:
        team.sum_in_place(gradient)
    return gradients


class _AdamW:
    """torch's fused kernel on the state's own tensors, without the optimiser class's overhead."""

    def __init__(self, state: dict[str, Tensor]):
        self.steps = state["steps"]
        self.weights, self.mean, self.square = (list(state[name]) for name in ("weights", "mean", "square"))

    def step(self, gradients: list[Tensor], rate: float) -> None:
        self.steps.numpy()[...] += 1
        tensors = self.weights, gradients, self.mean, self.square, list[Tensor](), [self.steps] * 2
        torch._fused_adamw_(
            *tensors,
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=WEIGHT_DECAY,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


class _Validation:
    """The held-out rows, in fixed batches. On few labels, their loss is much of a fit's work."""

    def __init__(self, images: np.ndarray, classes: np.ndarray, rows: np.ndarray, texts: np.ndarray, inverted: bool):
        rows = np.random.default_rng(0).permutation(rows)  # Mixed once, since a batch of one class would say nothing.
        self.cosines, self.texts = ProjectedCosines(torch.from_numpy(_with_ones(images[rows]))), texts
        whole, self.batches = len(rows) // BATCH * BATCH, []
        for places in (np.arange(whole).reshape(-1, BATCH), np.arange(whole, len(rows))[None]):
            if places.size:
                own = classes[rows[places]][..., None] == np.arange(len(texts))  # Batches × images × classes.
                self.batches.append((places, (own != inverted).astype(np.float32), own.sum(1, np.float32)))

    def loss(self, weights: Tensor, anchor: Tensor) -> float:
        """The mean over batches, weighted by their size. Without dropout, each class's prompt is projected once."""
        image_layer, text_layer = weights
        prompts = unit(product(torch.from_numpy(self.texts), text_layer).numpy())
        cosines = self.cosines(prompts, image_layer, anchor)
        losses = [
            contrastive_loss(cosines[places], target, repeats) * places.shape[1]
            for places, target, repeats in self.batches
        ]
        return float(np.concatenate(losses).sum(dtype=float)) / len(cosines)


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
