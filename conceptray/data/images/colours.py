"""Which colours a lesion has, and how they are laid out."""

import numpy as np

from conceptray.data.images.closeup import Closeup
from conceptray.data.images.pixels import blur, correlation, quantile, shrunk


def measure_colours(lesion: Closeup) -> dict[str, float]:
    return _palette(lesion) | _layout(lesion) | _surrounding_skin(lesion)


def _palette(lesion: Closeup) -> dict[str, float]:
    lightness, red, yellow = lesion.colours
    lighter, redder, yellower = lesion.colours - lesion.skin[:, None]
    hue, chroma = np.degrees(np.arctan2(yellow, red)), np.hypot(red, yellow)
    light_brown = np.mean(_over(lightness, 48) * _over(hue, 40, 8) * _under(lighter, -4))
    dark_brown = np.mean(_over(lightness, 25) * _under(lightness, 48) * _over(hue, 30, 8))
    return {
        "Multiple colours": max(np.linalg.det(np.cov(red, yellow)), 0) ** 0.25,
        "Black": -quantile(np.linalg.norm(lesion.colours, axis=0), 0.03),
        "Blue-grey": -quantile(yellower, 0.05),
        "White": quantile(lighter, 0.97),
        "Grey": np.mean(_under(chroma, 13) * _under(lighter, -8)),
        "Light brown": light_brown,
        "Yellow-brown": np.mean(_over(hue, 60, 8) * _over(yellow, 22)),
        "Dark bluish area": np.mean(_under(lighter, -15, 8) * _under(yellower, -3) * _under(redder, 0)),
        "Dark red or purple area": np.mean(_over(red - yellow, 15, 8) * _under(lighter, -12, 8) * _over(redder, 4)),
        "Mix of brown and grey tones": yellow.std(),
        "Mostly brown, in varied tones": (light_brown + dark_brown) * yellow.std(),
    }


def _layout(lesion: Closeup) -> dict[str, float]:
    lightness, red, yellow = lesion.colours
    height = lesion.height[lesion.inside]
    centre = height >= quantile(height, 0.7)
    dark = lesion.inside & (lesion.lab[0] <= quantile(lightness, 0.3))
    darkest = lightness <= quantile(lightness, 0.25)
    return {
        "Pigment deepens towards the centre": correlation(height, lesion.pigment),
        "Centre bluer than the rim": yellow[lesion.rim].mean() - yellow[centre].mean(),
        "Dark patches at the rim": quantile(lightness, 0.5) - quantile(lightness[lesion.rim], 0.03),
        "Scattered dark patches": (dark & ~shrunk(dark, 1)).sum() / np.sqrt(dark.sum()),
        "Darkest part is reddish": red[darkest].mean() - red.mean(),
    }


def _surrounding_skin(lesion: Closeup) -> dict[str, float]:
    mottling = blur(np.abs(lesion.lab[0] - blur(lesion.lab[0], 1.5)), 3)
    around = lesion.field & (lesion.height < 0) & (lesion.height > -10)
    return {
        "Bright surrounding skin": lesion.skin[0],
        "Tanned surrounding skin": lesion.skin[2],
        "Mottled surrounding skin": mottling[around].mean() if around.any() else 0,
    }


def _over(values: np.ndarray, threshold: float, ramp: float = 4) -> np.ndarray:
    """A soft step, so that lesions just short of a colour are ranked and do not all tie at zero."""
    return (0.5 + (values - threshold) / ramp).clip(0, 1)


def _under(values: np.ndarray, threshold: float, ramp: float = 4) -> np.ndarray:
    return 1 - _over(values, threshold, ramp)
