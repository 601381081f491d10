"""Properties of a lesion, measured from its mask and pixels. They serve as concept labels.

Renumber the store's measurements table whenever one of them changes.
"""

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import ConvexHull

from conceptray.io.errors import BadImage

SIDE = 192
_TO_XYZ = np.array([[0.4339, 0.3762, 0.1898], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]], np.float32)
_LINEAR = np.array([v / 12.92 if v < 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in np.arange(256) / 255], "f")


def measure(image: Image.Image, mask: Image.Image) -> dict[str, float]:
    size = (round(image.width * SIDE / min(image.size)), round(image.height * SIDE / min(image.size)))
    inside = np.asarray(mask.convert("L").resize(size, Image.Resampling.BOX)) > 127
    if inside.sum() < 50:
        raise BadImage("the lesion is too small to measure")
    lab = _lab(np.asarray(image.resize(size, Image.Resampling.BOX)))
    skin = ~inside & (lab[0] > 20)  # Not the dermatoscope's black rim.
    skin = skin if skin.sum() > 50 else inside
    values = _shape(inside, lab) | _colours(lab[:, inside], np.median(lab[:, skin], axis=1)) | _texture(lab, inside)
    values["Large brown area"] = values["Large size"] * (values["Light brown"] + values.pop("Dark brown"))
    return {name: float(value) for name, value in values.items()}


def _lab(rgb: np.ndarray) -> np.ndarray:
    xyz = _LINEAR[rgb] @ _TO_XYZ.T
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).transpose(2, 0, 1)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def _shape(inside: np.ndarray, lab: np.ndarray) -> dict[str, float]:
    points = np.argwhere(inside)
    centre, area = points.mean(0), len(points)
    offsets = points - centre
    _, axes = np.linalg.eigh(np.cov(offsets.T))
    colours = lab[:, inside]
    unmatched, colour_gaps = [], []
    for axis in axes.T:  # Fold the lesion over each principal axis.
        mirrored = (points - 2 * np.outer(offsets @ axis, axis)).round().astype(int)
        rows, columns = mirrored.clip(0, np.array(inside.shape) - 1).T
        matched = inside[rows, columns]
        unmatched.append(1 - matched.mean())
        colour_gaps.append(np.linalg.norm(colours - lab[:, rows, columns], axis=0) @ matched / max(matched.sum(), 1))
    rim = np.argwhere(inside & ~ndimage.binary_erosion(inside))
    hull = ConvexHull(np.concatenate([rim - 0.5, rim + 0.5]), qhull_options="QJ")
    return {
        "Large size": area / inside.size,
        "Asymmetric shape": np.mean(unmatched),
        "Irregular border": 1 - area / hull.volume,
        "Asymmetric colour": np.mean(colour_gaps),
    }


def _colours(lesion: np.ndarray, skin: np.ndarray) -> dict[str, float]:
    """`lesion` is the lesion's L*a*b* pixels, and `skin` the median colour around it."""
    lightness, red, yellow = lesion
    hue, chroma, darkening = np.degrees(np.arctan2(yellow, red)), np.hypot(red, yellow), skin[0] - lightness
    return {
        "Multiple colours": max(np.linalg.det(np.cov(lesion[1:])), 0) ** 0.25,
        "Uneven pigment": lightness.std(),
        "Uneven redness": red.std(),
        "Black": -np.quantile(np.linalg.norm(lesion, axis=0), 0.03),
        "Blue-grey": skin[2] - np.quantile(yellow, 0.05),
        "White": -np.quantile(darkening, 0.03),
        "Grey": np.mean((chroma < 13) & (darkening > 8)),
        "Light brown": np.mean((lightness >= 48) & (hue > 40) & (darkening > 4)),
        "Dark brown": np.mean((lightness >= 25) & (lightness < 48) & (hue > 30)),
        "Yellow-brown": np.mean((hue > 60) & (yellow > 22)),
        "Bright surrounding skin": skin[0],
        "Tanned surrounding skin": skin[2],
    }


def _texture(lab: np.ndarray, inside: np.ndarray) -> dict[str, float]:
    def blur(plane: np.ndarray, sigma: float) -> np.ndarray:
        return ndimage.gaussian_filter(plane, sigma, truncate=2.5)

    fine = blur(lab[0], 1)
    detail = ndimage.uniform_filter(np.abs(lab[0] - fine), 9)[inside]
    contrast = ndimage.uniform_filter(sum(slope**2 for slope in np.gradient(fine)), 9)[inside]
    darker = (blur(lab[0], 2.5) - fine)[inside]
    redder, yellower = ((blur(plane, 1) - blur(plane, 4))[inside] for plane in lab[1:])
    return {
        "Uneven pattern": detail.std() / (detail.mean() + 0.05),
        "Bold structures": np.quantile(contrast, 0.9),
        "Red dots and lines": np.quantile(redder, 0.98),
        "Brown rather than grey structures": np.cov(darker, yellower)[0, 1] / (darker.std() * yellower.std() + 1e-9),
    }
