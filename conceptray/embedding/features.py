"""What the backbones made of a study's images. It comes a window at a time, since all of it may not fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from conceptray.embedding.store import WINDOW, Selection

COLUMNS = ["embedding", "penultimate", "middle"]


@dataclass(frozen=True)
class Features:
    """A row for each image."""

    embedding: np.ndarray  # The first backbone's unit vector.
    penultimate: np.ndarray  # Its layer before the projection.
    layers: np.ndarray  # Each backbone's embedding and pooled middle layers, side by side.
    covariates: np.ndarray  # NaN for a blank.

    @classmethod
    def of(cls, backbones: Sequence[dict[str, np.ndarray]]) -> "Features":
        """From the store's COLUMNS of each backbone."""
        parts = [columns[name] for columns in backbones for name in ("embedding", "middle")]
        layers = np.concatenate(parts, axis=1, dtype=np.float16)
        return cls(backbones[0]["embedding"], backbones[0]["penultimate"], layers, np.empty((len(layers), 0)))

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, rows: np.ndarray | slice) -> "Features":
        return Features(**{name: column[rows] for name, column in vars(self).items()})


Window = Callable[[], Features]


@dataclass(frozen=True)
class FeatureTable:
    """A row for each image of a study. `key` covers the images, the weights and the preprocessing."""

    key: str
    covariates: np.ndarray
    windows: Sequence[Window] = field(default=(), compare=False)

    def __iter__(self) -> Iterator[Features]:
        start = 0
        for read in self.windows:
            window = read()
            yield replace(window, covariates=self.covariates[start : start + len(window)])
            start += len(window)

    def map(self, function: Callable[[Features], np.ndarray]) -> np.ndarray:
        """The function's result for every row. It is filled in place, since it can be gigabytes."""
        start = 0
        for window in self:
            values = function(window)
            if not start:
                result = np.empty((len(self.covariates), *values.shape[1:]), values.dtype)
            result[start : start + len(window)] = values
            start += len(window)
        return result

    def take(self, rows: np.ndarray) -> Features:
        start, taken = 0, dict[str, np.ndarray]()
        for window in self:
            inside = (rows >= start) & (rows < start + len(window))
            for name, column in vars(window).items():
                if not start:
                    taken[name] = np.empty((len(rows), column.shape[1]), column.dtype)
                taken[name][inside] = column[rows[inside] - start]
            start += len(window)
        return Features(**taken)


def stored_windows(backbones: list[Selection], size: int = WINDOW) -> list[Window]:
    """`backbones` locates the same images in each backbone's table."""
    starts = range(0, len(backbones[0].keys), size)
    return [partial(_read, [selection[start : start + size] for selection in backbones]) for start in starts]


def _read(backbones: list[Selection]) -> Features:
    return Features.of([selection.load(COLUMNS) for selection in backbones])
