"""The segmenter's training loop and its score."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptray.embedding.towers.kernels import choose_arithmetic

BATCH = 32
PEAK_RATE = 5e-3


def train(
    model: nn.Module, samples: np.ndarray, epochs: range, rank: int, workers: int, after_epoch: Callable[[int], None]
) -> None:
    """`samples` are bytes, height × width × (R, G, B, mask). Every worker takes equally many steps."""
    device = next(model.parameters()).device
    dtype = choose_arithmetic("half", "cpu").dtype if device.type == "cpu" else torch.float32
    steps = math.ceil(len(samples) / (BATCH * workers))
    optimiser = torch.optim.AdamW(model.parameters(), PEAK_RATE, weight_decay=0.02, fused=True)
    torch.manual_seed(rank)
    model.train()
    for epoch in epochs:
        order = np.resize(np.random.default_rng(epoch).permutation(len(samples)), (steps, workers, BATCH))
        for step, rows in enumerate(order[:, rank], epoch * steps):
            progress = (step + 0.5) / (epochs.stop * steps)
            optimiser.param_groups[0]["lr"] = PEAK_RATE * min(progress / 0.05, 1, (1 - progress) / 0.7)
            pixels, masks = _augment(torch.from_numpy(samples[rows]).to(device).permute(0, 3, 1, 2) / 255)
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                logits = model(pixels.contiguous(memory_format=torch.channels_last)).float()
            masks = functional.avg_pool2d(masks, 2)
            loss = functional.binary_cross_entropy_with_logits(logits, masks) - _soft_dice(logits.sigmoid(), masks)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        after_epoch(epoch + 1)


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return float(2 * (first & second).sum() / (first.sum() + second.sum()))


def _soft_dice(predicted: Tensor, truth: Tensor) -> Tensor:
    return ((2 * (predicted * truth).sum((1, 2, 3)) + 1) / ((predicted + truth).sum((1, 2, 3)) + 1)).mean()


def _augment(batch: Tensor) -> tuple[Tensor, Tensor]:
    """Flips, zooms, tints and black rims stand in for other dermatoscopes."""
    count, _, height, width = batch.shape

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(count, *shape, device=batch.device).uniform_(low, high)

    zoom = uniform(0.6, 1.4, 1).clamp(max=1)
    scales = zoom * uniform(-1, 1, 2).sign()
    affine = torch.cat([torch.diag_embed(scales), ((1 - zoom) * uniform(-1, 1, 2))[..., None]], 2)
    grid = functional.affine_grid(affine, list(batch.shape), align_corners=False)
    pixels, masks = functional.grid_sample(batch, grid, padding_mode="border", align_corners=False).split(3, 1)
    rows = torch.linspace(-0.75, 0.75, height, device=batch.device)[:, None]
    radius = torch.hypot(rows, torch.linspace(-1, 1, width, device=batch.device))
    light = ((uniform(0.95, 2.2, 1, 1, 1) - radius) * uniform(4, 25, 1, 1, 1)).clamp(0.03, 1)
    return (pixels * uniform(0.85, 1.15, 3, 1, 1) * light).clamp_(max=1), masks
