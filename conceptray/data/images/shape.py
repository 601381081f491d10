"""A lesion's size, symmetry and border."""

import numpy as np

from conceptray.data.images.closeup import Closeup
from conceptray.data.images.pixels import blur, convex_hull, quantile

SECTORS = 16


def measure_shape(lesion: Closeup) -> dict[str, float]:
    return {"Large size": lesion.size} | _asymmetry(lesion) | _border(lesion)


def _asymmetry(lesion: Closeup) -> dict[str, float]:
    """Folds the lesion over each of its principal axes."""
    inside, offsets = lesion.inside, lesion.offsets
    points = np.array(np.nonzero(inside))
    unmatched, colour_gaps = [], []
    for axis in np.linalg.eigh(offsets @ offsets.T)[1].T:
        mirrored = (points - 2 * np.outer(axis, axis @ offsets)).round().astype(int)
        in_frame = ((mirrored >= 0) & (mirrored < np.array(inside.shape)[:, None])).all(0)
        opposite = np.ravel_multi_index(tuple(mirrored), inside.shape, mode="clip")
        matched = in_frame & inside.take(opposite)
        gaps = np.linalg.norm(lesion.colours - lesion.lab.reshape(3, -1).take(opposite, 1), axis=0)
        unmatched.append(1 - matched.mean())
        colour_gaps.append(gaps @ matched / max(matched.sum(), 1))
    return {"Asymmetric shape": sum(unmatched) / 2, "Asymmetric colour": sum(colour_gaps) / 2}


def _border(lesion: Closeup) -> dict[str, float]:
    slope = np.hypot(*np.gradient(blur(lesion.lab[0], 1)))
    # An outline runs a little outside the pigment, so the steepest slope lies within it.
    band = lesion.field & (lesion.height > -2) & (lesion.height < 8)
    steepest = quantile(slope[band if band.any() else lesion.inside], 0.9)

    angles = np.arctan2(*lesion.offsets[:, lesion.rim]) + np.pi
    sector = (angles * (SECTORS / 2 / np.pi)).astype(int) % SECTORS
    totals = np.bincount(sector, slope[lesion.inside][lesion.rim], SECTORS)
    by_sector = totals / np.bincount(sector, minlength=SECTORS).clip(1)
    return {
        "Irregular border": 1 - lesion.inside.sum() / convex_hull(lesion.inside).sum(),
        "Sharp border": steepest / (quantile(lesion.pigment, 0.5) + 3),
        "Border sharp only in parts": by_sector.std() / (by_sector.mean() + 0.05),
    }
