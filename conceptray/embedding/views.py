"""What a backbone is shown: the paper's centre crop, or the whole lesion in a standard pose."""

from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from PIL import Image

from conceptray.data.images.outline import Outline, find_outline
from conceptray.data.images.view import View, lesion_view

if TYPE_CHECKING:
    from torch import Tensor

    from conceptray.embedding.encoder import ImageEncoder

CENTRE, LESION = "centre", "lesion"
MAP_SIDE = 112
LEAST_IN_CENTRE = 0.7  # The share of a lesion that the centre crop must hold.
WIDEST_UNOUTLINED = 1.6  # In a wider frame, a lesion that was not found may be too small and far out to judge.


class Picture:
    """One image, outlined and prepared at most once. `shown` is it with any background blacked out."""

    def __init__(self, image: Image.Image, shown: Image.Image | None = None):
        self.image, self.shown = image, shown or image
        self._pixels: dict[Hashable, Tensor] = {}

    @cached_property
    def outline(self) -> Outline:
        return find_outline(self.image)

    def lesion_view(self, side: int) -> View:
        return lesion_view(self.shown, self.outline, side)

    def pixels(self, encoder: "ImageEncoder", view: str) -> "Tensor":
        key = encoder.preparation, view
        if key not in self._pixels:
            whole = view == LESION
            image = self.lesion_view(encoder.side).image if whole else self.shown
            self._pixels[key] = encoder.prepare_square(image) if whole else encoder.prepare(image)
        return self._pixels[key]

    def lesion(self, size: tuple[int, int]) -> np.ndarray:
        return np.asarray(self.outline.mask(size))

    def to_frame(self, grids: list[np.ndarray], size: tuple[int, int], whole: bool) -> np.ndarray:
        """From layers of patches over the lesion's view, or the centre crop, to one map over the frame.

        Each layer's shares become a density, so that coarse and fine layers count alike.
        """
        densities = [Image.fromarray((grid * grid.size).astype(np.float32)) for grid in grids]
        shape = MAP_SIDE, MAP_SIDE
        square = np.sum([np.asarray(own.resize(shape, Image.Resampling.BICUBIC)) for own in densities], axis=0)
        if whole:
            return self.lesion_view(MAP_SIDE).to_frame(square, size)
        frame, side = Image.new("F", size), min(size)
        frame.paste(Image.fromarray(square).resize((side, side)), ((size[0] - side) // 2, (size[1] - side) // 2))
        return np.array(frame)

    def outline_facts(self) -> dict[str, Any]:
        inside = self.outline.inside
        top, left = (np.array(inside.shape) - min(inside.shape)) // 2
        in_centre = inside[top : len(inside) - top, left : inside.shape[1] - left].sum() / max(inside.sum(), 1)
        aspect = max(self.image.size) / min(self.image.size)
        return {"outline_problem": self.outline.problem, "in_centre": float(in_centre), "aspect": aspect}


def unseen(outlines: pd.DataFrame, view: str) -> np.ndarray:
    """From `outline_facts`: why each image's lesion may not have been seen whole, or an empty text."""
    failed = outlines.outline_problem.fillna("") != ""
    lost = failed & (outlines.aspect > WIDEST_UNOUTLINED)
    cut = ~failed & (outlines.in_centre < LEAST_IN_CENTRE) & (view == CENTRE)
    reasons = ["the lesion could not be found in a wide frame", "the lesion lies outside the model's centre crop"]
    return np.select([lost, cut], reasons, "").astype(object)
