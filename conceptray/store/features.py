"""A study's features, read from the store a window at a time, since all of them may not fit in memory."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from conceptray.concepts.features import COLUMNS, joined
from conceptray.store.tables import WINDOW, Selection


class StoredFeatures:
    """`parts` holds the same images for each backbone. A study that fits in one window is read only once."""

    def __init__(self, parts: list[Selection]):
        self.parts, self.count = parts, len(parts[0].keys)

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        return self._whole[numbers] if self.count <= WINDOW else self._read(numbers)

    def windows(self) -> Iterator[np.ndarray]:
        for start in range(0, self.count, WINDOW):
            yield self._whole if self.count <= WINDOW else self._read(slice(start, start + WINDOW))

    @cached_property
    def _whole(self) -> np.ndarray:
        return self._read(slice(None))

    def _read(self, rows: slice | np.ndarray) -> np.ndarray:
        return joined([part.load(COLUMNS, rows) for part in self.parts])
