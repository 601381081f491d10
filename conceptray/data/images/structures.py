"""A lesion's dots, lines and blank areas, told apart by how its colour curves around each pixel."""

import numpy as np
from scipy import ndimage

from conceptray.data.images.closeup import Closeup
from conceptray.data.images.pixels import blur, correlation, quantile


class _Relief:
    """One colour plane as a landscape. A pit is a dot with less of that colour, a valley a line, and so on."""

    def __init__(self, lesion: Closeup, plane: int, sigma: float, step: int):
        self.smooth = blur(lesion.lab[plane], sigma)
        padded = np.pad(self.smooth, step, "edge")
        before, here, after = slice(None, -2 * step), slice(step, -step), slice(2 * step, None)
        down = (padded[before, here] + padded[after, here] - 2 * self.smooth)[lesion.inside]
        across = (padded[here, before] + padded[here, after] - 2 * self.smooth)[lesion.inside]
        twist = padded[before, before] + padded[after, after] - padded[before, after] - padded[after, before]
        self.dip = down + across
        spread = np.sqrt((down - across) ** 2 + (twist[lesion.inside] / 2) ** 2)
        most, least = (self.dip + spread) / 2, (self.dip - spread) / 2  # The Hessian's eigenvalues.
        self.pits, self.valleys = least.clip(0), (most - np.abs(least)).clip(0)
        self.peaks, self.ridges = (-most).clip(0), (-least - np.abs(most)).clip(0)
        self.roughness = np.abs(self.dip).mean() + 0.02


def measure_structures(fine: Closeup, coarse: Closeup) -> dict[str, float]:
    fine_light, coarse_light = _Relief(fine, 0, 1, 1), _Relief(coarse, 0, 1.4, 2)
    values = _fine_structures(fine, fine_light) | _coarse_structures(coarse, coarse_light)
    return values | {"Coarse rather than fine pattern": coarse_light.roughness / fine_light.roughness}


def _fine_structures(lesion: Closeup, light: _Relief) -> dict[str, float]:
    red, yellow = _Relief(lesion, 1, 1.4, 1), _Relief(lesion, 2, 1.4, 1)
    like_blood = (light.dip > 0) & (red.dip < yellow.dip)  # Melanin is as yellow as it is red.
    mesh = light.valleys + light.peaks  # Dark lines around pale holes.
    cobbles = light.pits + light.ridges  # Dark dots between pale lines.
    down, across = (slope[lesion.inside] for slope in np.gradient(light.smooth))
    alignment = np.hypot(across @ across - down @ down, 2 * across @ down)
    return {
        "Dark mesh rather than dots": np.mean(mesh - cobbles) / light.roughness,
        "Fine dark dots rather than lines": _strength(light.pits) / (_strength(light.valleys) + 0.01),
        "Fine blue-grey dots": _strength(yellow.pits),
        "Red dots and lines": _strength((red.peaks + red.ridges) * like_blood),
        "Parallel lines": alignment / (across @ across + down @ down + 1e-3),
        "Structureless areas": -quantile(_detail(lesion, light), 0.25),
    }


def _coarse_structures(lesion: Closeup, light: _Relief) -> dict[str, float]:
    red, yellow = _Relief(lesion, 1, 1.4, 2), _Relief(lesion, 2, 1.4, 2)
    brown = yellow.dip < 0
    radius = np.hypot(*lesion.offsets) + 1e-3
    outer = radius >= quantile(radius, 0.5)
    rows, columns = lesion.offsets[:, outer] / radius[outer]
    down, across = (slope[lesion.inside][outer] for slope in np.gradient(light.smooth))
    around = down * columns - across * rows  # Lines that point outwards are crossed by going around.
    detail = _detail(lesion, light)
    return {
        "Thick brown lines": np.mean(light.valleys * brown),
        "Brown globules": _strength(light.pits * brown),
        "Dark globules at the rim": _strength(light.pits[outer]),
        "Radial lines at the rim": around @ around / (across @ across + down @ down + 1e-3),
        "Pale lines": _strength(light.ridges) / light.roughness,
        "Pale spots": _strength(light.peaks),
        "Uneven pattern": detail.std() / (detail.mean() + 0.05),
        "Brown rather than grey structures": correlation(light.dip, -yellow.dip),
        "Reddish dark structures": correlation(light.dip, -red.dip),
        "Pattern of redness rather than darkness": np.abs(red.dip).mean() / light.roughness,
    }


def _detail(lesion: Closeup, light: _Relief) -> np.ndarray:
    """How much pattern there is around each of the lesion's pixels."""
    return ndimage.uniform_filter(np.abs(lesion.lab[0] - light.smooth), 11)[lesion.inside]


def _strength(responses: np.ndarray) -> float:
    """The root mean square, in which a few clear structures outweigh much faint noise."""
    return float(np.sqrt(np.mean(responses**2)))
