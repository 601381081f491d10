"""The peer for fits: the paper's training as a plain PyTorch loop."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset


def plain_fit(
    images: np.ndarray, classes: np.ndarray, texts: np.ndarray, train: np.ndarray, validation: np.ndarray, seed: int
) -> np.ndarray:
    """Returns the layers in the form that `fit_projection` does."""
    torch.manual_seed(seed)
    layers = nn.ModuleList(nn.Sequential(nn.Dropout(0.2), nn.Linear(*[images.shape[1]] * 2)) for _ in range(2))
    optimiser = torch.optim.AdamW(layers.parameters(), 1e-5, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.8, patience=1)

    def batches(rows: np.ndarray, shuffle: bool) -> DataLoader:
        columns = images[rows], texts[classes[rows]], classes[rows]
        return DataLoader(TensorDataset(*map(torch.tensor, columns)), 32, shuffle)

    def loss(image: Tensor, text: Tensor, label: Tensor) -> Tensor:
        logits = functional.normalize(layers[1](text)) @ functional.normalize(layers[0](image)).T
        target = (label[:, None] == label).float()
        return (functional.cross_entropy(logits, target) + functional.cross_entropy(logits.T, target)) / 2

    training, held_out = batches(train, True), batches(np.random.default_rng(0).permutation(validation), False)
    least, best = np.inf, layers
    for _ in range(100):
        layers.train()
        for batch in training:
            optimiser.zero_grad()
            loss(*batch).backward()
            optimiser.step()
        layers.eval()
        with torch.no_grad():
            value = sum(loss(*batch).item() * len(batch[0]) for batch in held_out) / len(validation)
        if value < least:
            least, best = value, copy.deepcopy(layers)
        schedule.step(value)
    return np.stack([torch.column_stack(list(layer.parameters())).detach().numpy() for layer in best])
