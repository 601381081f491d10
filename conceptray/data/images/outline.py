"""Outlines a lesion with no training: it is the region whose colour stands out most from the skin around it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from conceptray.data.images.pixels import blur, convex_hull, grown, scaled, shrunk, to_lab

NO_LESION = "no lesion stands out from the skin"
FILLS_FRAME = "the lesion fills the frame"

SHORT_SIDE = 72
MOST_PIXELS = 16_000
BLACK = 60.0
RIM = 3
BAND = 5
SKIN_Q = 0.65
TOL = 6.0
STIFF = 0.01
WL = 1.0
WLIGHT = 0.3
WA = 1.4
WB = 1.2
WBN = 1.2
SIGMA = 1.0
POWER = 0.7
LEVEL = 0.85
OPEN = 2
CLOSE = 4
GROW = 1
CENTRAL = 1.0
EDGE = 2.0
SMOOTH = 2.0
CUT = 0.4
LEVEL2 = 0.35
PEAKQ = 0.7
ADD = 1.0
GAP = 5
NEAR = 12
LEAST_CONTRAST = 2.5


@dataclass(frozen=True)
class Outline:
    """Both arrays cover the whole frame, coarsely. `field` leaves out a black ring, bars and filled corners."""

    inside: np.ndarray
    field: np.ndarray
    problem: str = ""

    def mask(self, size: tuple[int, int]) -> Image.Image:
        soft = Image.fromarray((255 * blur(self.inside, 0.7)).round().astype(np.uint8))
        return Image.fromarray(np.asarray(soft.resize(size, Image.Resampling.BILINEAR)) > 127)


def find_outline(image: Image.Image) -> Outline:
    """A failed outline says why, and takes in the whole field."""
    rgb = _thumbnail(image)
    field = _field_of_view(rgb)
    if field.sum() < 200:
        whole = np.ones_like(field)
        return Outline(whole, whole, NO_LESION)
    lab = to_lab(_without_hair(rgb))
    margin = field & ~shrunk(np.pad(field, 1), BAND)[1:-1, 1:-1]

    # A first guess takes the field's margin for skin.
    contrast = _contrast(lab, field, margin)
    inside = _main_region(contrast > LEVEL * _otsu(contrast[field] ** POWER) ** (1 / POWER), contrast, field)
    if not inside.any():
        return Outline(field, field, NO_LESION)

    # The second looks only at the skin around the first, so that the rest of the frame hardly matters.
    near = grown(inside, GAP + NEAR) & field
    skin = near & (margin | ~grown(inside, GAP))
    contrast = _contrast(lab, field, skin if skin.sum() > 50 else margin)
    typical = np.quantile(contrast[inside], PEAKQ)
    inside = _main_region(near & (contrast > LEVEL2 * typical + ADD), contrast, field)
    inside = _rounded(inside) & grown(field, RIM - 1)
    if typical < LEAST_CONTRAST or inside.sum() < 12:
        return Outline(field, field, NO_LESION)
    if inside[field].mean() > 0.97:
        return Outline(field, field, FILLS_FRAME)
    return Outline(inside, field)


def outline_of(mask: Image.Image, image: Image.Image) -> Outline:
    """The outline that a given mask draws."""
    field = _field_of_view(_thumbnail(image))
    field = field if field.any() else ~field
    inside = np.asarray(mask.convert("L").resize(field.shape[::-1], Image.Resampling.BILINEAR)) > 127
    return Outline(inside, field) if inside.any() else Outline(field, field, NO_LESION)


def _thumbnail(image: Image.Image) -> np.ndarray:
    scale = min(SHORT_SIDE / min(image.size), (MOST_PIXELS / (image.width * image.height)) ** 0.5)
    return np.asarray(scaled(image if image.mode == "RGB" else image.convert("RGB"), np.multiply(image.size, scale)))


def _field_of_view(rgb: np.ndarray) -> np.ndarray:
    """All but a black surround, or a flat white or grey one."""
    red, green, blue = rgb.transpose(2, 0, 1).astype(np.int16)
    brightest = np.maximum(np.maximum(red, green), blue)
    surround = _along_edge(brightest < BLACK)
    neutral = brightest - np.minimum(np.minimum(red, green), blue) <= 3
    if neutral.any():
        flat = _along_edge(neutral & (ndimage.morphological_gradient(green, 3) <= 1) & ~grown(surround, 2))
        beside = grown(flat, 3) & ~grown(flat, 2) & ~grown(surround, RIM)
        # A fill ends in a step, where overexposed skin fades.
        if beside.any() and np.median(np.abs(rgb[beside] - np.median(green[flat])).max(1)) > 25:
            surround |= grown(flat, 1)
    if not surround.any():
        return ~surround
    # A lens's field is convex, so a black lesion that reaches its edge is won back.
    return convex_hull(~grown(surround, RIM))


def _along_edge(marked: np.ndarray) -> np.ndarray:
    """The regions that run along the frame's edge, and do not merely touch it as a lesion may."""
    if not _edge(marked).any():
        return np.zeros_like(marked)
    regions, count = ndimage.label(marked)
    contact = np.bincount(_edge(regions), minlength=count + 1)
    return marked & (contact > 1.5 * np.sqrt(np.bincount(regions.ravel())))[regions]


def _edge(plane: np.ndarray) -> np.ndarray:
    return np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])


def _without_hair(rgb: np.ndarray) -> np.ndarray:
    """A closing wipes out dark lines that are under three pixels wide."""
    rgb = np.pad(rgb, ((2, 2), (2, 2), (0, 0)), "edge")
    for extreme in (np.maximum, np.minimum):
        rgb = extreme(extreme(rgb[:-2], rgb[1:-1]), rgb[2:])
        rgb = extreme(extreme(rgb[:, :-2], rgb[:, 1:-1]), rgb[:, 2:])
    return rgb


def _contrast(lab: np.ndarray, field: np.ndarray, skin: np.ndarray) -> np.ndarray:
    """How far each pixel's colour is from the skin's. Glare is lighter than skin, so lightness counts for little."""
    lighter, redder, yellower = lab - _skin_surface(lab, skin)
    lighter *= np.where(lighter > 0, np.float32(WLIGHT), np.float32(WL))
    yellower *= np.where(yellower > 0, np.float32(WB), np.float32(WBN))
    distance = np.sqrt(lighter**2 + (WA * redder) ** 2 + yellower**2)
    return blur(distance * field, SIGMA) * field


def _skin_surface(lab: np.ndarray, skin: np.ndarray) -> np.ndarray:
    """The skin's colour under a tilted light and a vignette. Samples that are far off, such as lesion, lose weight."""
    y, x = _offsets(skin.shape)
    terms = np.stack([np.ones_like(x), x, y, x**2 + y**2])
    terms[1:] -= terms[1:, skin].mean(1)[:, None, None]
    known, colours = terms[:, skin], lab[:, skin].astype(float)
    misfit = np.abs(colours[0] - np.quantile(colours[0], SKIN_Q))
    for _ in range(3):
        weights = (1 + (misfit / TOL) ** 2) ** -2
        weighted = known * weights / weights.sum()
        surface = np.linalg.solve(weighted @ known.T + np.diag([0, STIFF, STIFF, STIFF]), weighted @ colours.T).T
        misfit = np.linalg.norm(colours - surface @ known, axis=0)
    return (surface @ terms.reshape(4, -1)).reshape(lab.shape).astype(np.float32)


def _offsets(shape: tuple[int, ...]) -> np.ndarray:
    """Each pixel's row and column from the frame's centre, in half diagonals."""
    return (np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2) / (np.hypot(*shape) / 2)


def _otsu(values: np.ndarray) -> float:
    """The threshold that leaves the most variance between its two sides."""
    ordered = np.sort(values).astype(float)
    below = np.arange(1, len(ordered))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    return float(ordered[between.argmax()])


def _main_region(marked: np.ndarray, contrast: np.ndarray, field: np.ndarray) -> np.ndarray:
    """The region with most contrast, where shadows that hug the field's edge count for less."""
    regions, count = ndimage.label(grown(shrunk(marked, OPEN), OPEN) & marked)
    if not count:
        return regions > 0
    y, x = _offsets(field.shape)
    rim = field & ~shrunk(np.pad(field, 1), 1)[1:-1, 1:-1]
    mass = np.bincount(regions.ravel(), (contrast * np.exp(-CENTRAL * (x**2 + y**2))).ravel())[1:]
    areas = np.bincount(regions.ravel())[1:]
    contact = np.bincount(regions[rim], minlength=count + 1)[1:] / np.sqrt(areas)
    return regions == 1 + np.argmax(mass / (1 + (EDGE * contact) ** 2))


def _rounded(region: np.ndarray) -> np.ndarray:
    """Closes bays and holes, and leaves a little margin, as someone would who drew around the lesion."""
    closed = shrunk(grown(np.pad(region, CLOSE + 1), CLOSE), CLOSE)
    outside, _ = ndimage.label(~closed)
    filled = (outside != outside[0, 0])[CLOSE + 1 : -CLOSE - 1, CLOSE + 1 : -CLOSE - 1]
    return blur(grown(filled, GROW), SMOOTH) > CUT
