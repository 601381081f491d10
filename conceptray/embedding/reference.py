"""A few pictures' vectors in fp32 on the CPU, against which any faster way to run a model is checked."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache

import numpy as np
from PIL import Image

from conceptray.embedding.backbones import Backbone
from conceptray.embedding.towers.calibration import picture
from conceptray.embedding.towers.transform import Framing
from conceptray.embedding.towers.vit import Design
from conceptray.io import files
from conceptray.io.version import VERSION

# Each seed is one that calibration does not use. The shapes show a wrong crop, or a squash in its place.
PROBES = {24: (600, 450), 25: (451, 600), 26: (605, 450), 27: (603, 450)}
# Real images must keep 0.999, and in int8 they lose up to 1.7 times as much as these pictures do.
MEAN_COSINE = 0.9994
LEAST_COSINE = 0.99


@dataclass(frozen=True)
class Reference:
    """It is cached, so that only a model's first start needs its library."""

    columns: dict[str, list[list[float]]]
    framing: Framing | None = None
    design: Design | None = None

    def agrees_with(self, rows: list[dict[str, np.ndarray]]) -> bool:
        """`rows` are those of `probes()`."""
        for name, values in self.columns.items():
            expected, found = np.array(values), np.stack([row[name] for row in rows]).astype(float)
            if expected.shape != found.shape:
                return False
            cosines = (expected * found).sum(1) / np.linalg.norm(expected, axis=1) / np.linalg.norm(found, axis=1)
            if not (cosines.mean() >= MEAN_COSINE and cosines.min() >= LEAST_COSINE):
                return False
        return True


@cache
def probes() -> list[Image.Image]:
    return [picture(seed, 300).resize(size, Image.Resampling.BICUBIC) for seed, size in PROBES.items()]


def cached_reference(backbone: Backbone, make: Callable[[], Reference]) -> Reference:
    uri = files.cache_folder(f"{backbone.table('references', VERSION)}.json")
    with suppress(FileNotFoundError, files.DamagedFile):
        stored = files.read_json(uri)
        framing = stored["framing"] and Framing(**stored["framing"])
        design = stored["design"] and Design(**stored["design"])
        return Reference(stored["columns"], framing, design)
    reference = make()
    with suppress(files.StorageError):  # The cache only saves time.
        files.write_json(uri, asdict(reference))
    return reference
