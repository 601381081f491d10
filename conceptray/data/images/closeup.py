"""A lesion cut out with a little of its skin, at a scale that does not depend on how it was framed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from conceptray.data.images.outline import field_of_view, thumbnail
from conceptray.data.images.pixels import field_width, quantile, scaled, to_lab
from conceptray.io.errors import BadImage

FIELD_WIDTH = 384  # Networks and vessels are a few pixels wide at this scale.
LARGEST_LESION = 32_000  # In pixels, which bounds the work.
LARGEST_CUT = 160_000
SMALLEST_LESION = 100
SKIN = 20  # The width of skin that is kept around the lesion.


@dataclass(frozen=True)
class Closeup:
    """`lab` holds the planes of L*a*b*, and `size` is the lesion's area over the square of the field's width."""

    lab: np.ndarray
    inside: np.ndarray
    field: np.ndarray
    size: float

    @cached_property
    def height(self) -> np.ndarray:
        """Pixels from the border: positive inside, and negative outside."""
        if self.inside.all():
            return ndimage.distance_transform_edt(np.pad(self.inside, 1))[1:-1, 1:-1]
        return ndimage.distance_transform_edt(self.inside) - ndimage.distance_transform_edt(~self.inside)

    @cached_property
    def skin(self) -> np.ndarray:
        """The median colour just around the lesion, or its own lightest tenth where there is no skin."""
        around = self.field & (self.height < -2) & (self.height > -SKIN / 2)
        if around.sum() < 20:
            around = self.inside & (self.lab[0] >= np.quantile(self.lab[0][self.inside], 0.9))
        return np.median(self.lab[:, around], axis=1)

    @cached_property
    def colours(self) -> np.ndarray:
        """The lightness, redness and yellowness of each of the lesion's pixels."""
        return np.stack([plane[self.inside] for plane in self.lab])

    @cached_property
    def pigment(self) -> np.ndarray:
        """How far each of the lesion's pixels is from the skin's colour."""
        return np.linalg.norm(self.colours - self.skin[:, None], axis=0)

    @cached_property
    def rim(self) -> np.ndarray:
        """Which of the lesion's pixels are among the two fifths nearest to its border."""
        height = self.height[self.inside]
        return height <= quantile(height, 0.4)

    @cached_property
    def offsets(self) -> np.ndarray:
        """The row and column of each of the lesion's pixels, from its centre."""
        points = np.array(np.nonzero(self.inside), np.float32)
        return points - points.mean(1, keepdims=True)


def closeups(image: Image.Image, mask: Image.Image) -> tuple[Closeup, Closeup]:
    """A fine closeup for structures, and one of half the scale for shape and colours."""
    image = image if image.mode == "RGB" else image.convert("RGB")
    too_small = BadImage("the lesion is too small to measure")
    if not (box := mask.getbbox()):
        raise too_small
    field = field_of_view(thumbnail(image))
    width = field_width(field) * max(image.size) / max(field.shape)
    tight = mask.crop(box)
    area = np.count_nonzero(np.asarray(tight))
    scale = min(FIELD_WIDTH / width, (LARGEST_LESION / area) ** 0.5, (LARGEST_CUT / np.prod(tight.size)) ** 0.5)

    margin = round(SKIN / scale)
    left, top = max(box[0] - margin, 0), max(box[1] - margin, 0)
    right, bottom = min(box[2] + margin, image.width), min(box[3] + margin, image.height)
    halves = (np.array([right - left, bottom - top]) * scale / 2).round().clip(3)
    lab = to_lab(np.asarray(scaled(image.crop((left, top, right, bottom)), 2 * halves)))
    cover = np.asarray(scaled(mask.crop((left, top, right, bottom)).convert("L"), 2 * halves), np.float32)
    rows = np.linspace(top, bottom, 2 * lab.shape[1] + 1)[1::2] * field.shape[0] / image.height
    columns = np.linspace(left, right, 2 * lab.shape[2] + 1)[1::2] * field.shape[1] / image.width
    seen = field[rows.astype(int)][:, columns.astype(int)]

    fine = Closeup(lab, cover > 127, seen, area / width**2)
    coarse = Closeup(_halved(lab), _halved(cover) > 127, _halved(seen.astype(np.float32)) > 0.9, fine.size)
    if 4 * coarse.inside.sum() < SMALLEST_LESION:
        raise too_small
    return fine, coarse


def _halved(planes: np.ndarray) -> np.ndarray:
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4
