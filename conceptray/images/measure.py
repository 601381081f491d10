"""Properties of a lesion, measured from its mask and pixels. They serve as concept labels.

Renumber the store's measurements table whenever one of them changes.
"""

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull

from conceptray.errors import BadImage

SIDE = 192
_TO_XYZ = np.array([[0.4339, 0.3762, 0.1898], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]], np.float32)
_LINEAR = np.array([v / 12.92 if v < 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in np.arange(256) / 255], "f")


def measure(image: Image.Image, mask: Image.Image) -> dict[str, float]:
    size = (round(image.width * SIDE / min(image.size)), round(image.height * SIDE / min(image.size)))
    inside = np.asarray(mask.convert("L").resize(size, Image.Resampling.BOX)) > 127
    if inside.sum() < 50:
        raise BadImage("the lesion is too small to measure")
    lab = _lab(np.asarray(image.resize(size, Image.Resampling.BOX)))
    depth = ndimage.distance_transform_cdt(np.pad(inside, 1), "taxicab")[1:-1, 1:-1]
    skin = ~inside & (lab[0] > 20)  # Not the dermatoscope's black rim.
    skin = skin if skin.sum() > 50 else inside
    values = _shape(inside, depth, lab) | _colours(lab[:, inside], lab[:, skin]) | _texture(lab[0], inside, depth, skin)
    return {name: float(value) for name, value in values.items()}


def _lab(rgb: np.ndarray) -> np.ndarray:
    xyz = _LINEAR[rgb] @ _TO_XYZ.T
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).transpose(2, 0, 1)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def _shape(inside: np.ndarray, depth: np.ndarray, lab: np.ndarray) -> dict[str, float]:
    points = np.argwhere(inside)
    centre, area = points.mean(0), len(points)
    offsets = points - centre
    spreads, axes = np.linalg.eigh(np.cov(offsets.T))
    colours = lab[:, inside]
    unmatched, colour_gaps = [], []
    for axis in axes.T:  # Fold the lesion over each principal axis.
        mirrored = (points - 2 * np.outer(offsets @ axis, axis)).round().astype(int)
        rows, columns = mirrored.clip(0, np.array(inside.shape) - 1).T
        matched = inside[rows, columns]
        unmatched.append(1 - matched.mean())
        colour_gaps.append(np.linalg.norm(colours - lab[:, rows, columns], axis=0) @ matched / max(matched.sum(), 1))
    rim = np.argwhere(depth == 1)
    pigment = (colours[0].max() - colours[0]) ** 2 + 1e-6
    core = depth[inside] >= 0.5 * depth.max()
    return {
        "Large size": area / inside.size,
        "Asymmetric shape": np.mean(unmatched),
        "Irregular border": 1 - area / ConvexHull(np.concatenate([rim - 0.5, rim + 0.5]), qhull_options="QJ").volume,
        "Elongated shape": 1 - np.sqrt(max(spreads[0], 0) / spreads[1]),
        "Asymmetric colour": np.mean(colour_gaps),
        "Off-centre pigment": np.linalg.norm(pigment @ offsets / pigment.sum()) / np.sqrt(area),
        "Dark centre": (colours[0].mean() - colours[0][core].mean()) / (colours[0].std() + 1),
    }


def _colours(lesion: np.ndarray, skin: np.ndarray) -> dict[str, float]:
    """Colours are taken against the surrounding skin where that cancels the lamp's tint."""
    skin_colour = np.median(skin, axis=1)
    lightness, red, yellow = lesion - skin_colour[:, None]
    darkest = lesion[:, lesion[0] <= np.quantile(lesion[0], 0.2)].mean(1)
    hue_spreads = np.sqrt(np.linalg.eigvalsh(np.cov(lesion[1:])).clip(0))
    return {
        "Multiple colours": np.sqrt(hue_spreads.prod()),
        "Uneven pigment": lightness.std(),
        "Dark pigment": -np.median(lightness),
        "Black": -np.quantile(np.linalg.norm(lesion, axis=0), 0.03),
        "Blue-grey": -np.quantile(yellow, 0.05),
        "White": np.quantile(lightness, 0.97),
        "Red": np.quantile(red - yellow, 0.9),
        "Brown": np.median(yellow),
        "Greyish dark areas": -np.hypot(*darkest[1:]),
        "Flushed surrounding skin": skin_colour[1],
        "Tanned surrounding skin": skin_colour[2],
    }


def _texture(lightness: np.ndarray, inside: np.ndarray, depth: np.ndarray, skin: np.ndarray) -> dict[str, float]:
    fine, middle, coarse = (ndimage.gaussian_filter(lightness, sigma, truncate=2.5) for sigma in (1, 2.5, 6))
    detail = np.abs(lightness - fine)
    busy = ndimage.uniform_filter(detail, 9)[inside]
    edge = np.hypot(*np.gradient(middle))[(depth > 0) & (depth <= 3)]
    return {
        "Abrupt border": edge.mean(),
        "Uneven border": edge.std() / (edge.mean() + 0.05),
        "Fine pattern": np.median(busy),
        "Uneven pattern": busy.std() / (busy.mean() + 0.05),
        "Dark dots": np.quantile((middle - fine)[inside], 0.98),
        "Blotches": (middle - coarse)[inside].std(),
        "Mottled surrounding skin": np.median(np.abs(fine - coarse)[skin]),
    }
