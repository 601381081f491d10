"""Small operations on pixels that treat every quarter turn and flip of a picture alike."""

from collections.abc import Iterable

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull

_TO_XYZ = np.array([[0.4339, 0.3762, 0.1898], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]], np.float32)
_LINEAR = np.array([v / 12.92 if v < 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in np.arange(256) / 255], "f")


def to_lab(rgb: np.ndarray) -> np.ndarray:
    """Height × width × RGB bytes as three planes: lightness, redness and yellowness (CIE L*a*b*)."""
    xyz = _TO_XYZ @ _LINEAR.take(rgb.reshape(-1, 3)).T
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).reshape(3, *rgb.shape[:2])
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def scaled(image: Image.Image, size: Iterable[float]) -> Image.Image:
    """The long side goes first, since Pillow rounds between its two passes."""
    width, height = (max(round(length), 1) for length in size)
    halfway = (width, image.height) if image.width >= image.height else (image.width, height)
    return image.resize(halfway, Image.Resampling.BILINEAR).resize((width, height), Image.Resampling.BILINEAR)


def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(plane, sigma, output=np.float32, truncate=2.5)


def grown(region: np.ndarray, steps: int) -> np.ndarray:
    """Dilation by an octagon. Shifted slices are many times faster than scipy at these sizes."""
    for step in range(steps):
        before, region = region, region.copy()
        region[1:] |= before[:-1]
        region[:-1] |= before[1:]
        before = region.copy() if step % 2 else before
        region[:, 1:] |= before[:, :-1]
        region[:, :-1] |= before[:, 1:]
    return region


def shrunk(region: np.ndarray, steps: int) -> np.ndarray:
    return ~grown(~region, steps)


def field_width(field: np.ndarray) -> float:
    """The widest disc that fits in the field: a length that a turn, or a wider frame, does not change."""
    if field.all():
        return float(min(field.shape))
    return float(min(2 * ndimage.distance_transform_edt(np.pad(field, 1)).max() + 3, *field.shape))


def convex_hull(region: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(region.any(1))
    if not len(rows):
        return region
    first, last = region[rows].argmax(1), region.shape[1] - 1 - region[rows, ::-1].argmax(1)
    ends = np.column_stack([np.tile(rows, 2), np.concatenate([first, last])])
    nudges = 0.1 * np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])  # A straight line has no hull without them.
    sides = ConvexHull((ends[:, None] + nudges).reshape(-1, 2)).equations
    pending = np.argwhere(~region)
    hull = region.copy()
    hull[~region] = (sides[:, :2] @ pending.T + sides[:, 2:]).max(0) <= 0
    return hull


def quantile(values: np.ndarray, share: float) -> float:
    """The nearest value, which is several times quicker to find than numpy's."""
    rank = round(share * (len(values) - 1))
    return float(np.partition(values, rank)[rank])


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Zero where either is flat."""
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) + 1e-6))
