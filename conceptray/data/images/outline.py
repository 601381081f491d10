"""Outlines a lesion with no training: it is the region whose colour stands out most from the skin around it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from conceptray.data.images.pixels import blur, convex_hull, grown, scaled, shrunk, to_lab

NO_LESION = "no lesion stands out from the skin"
FILLS_FRAME = "the lesion fills the frame"

SHORT_SIDE = 72  # Every other length here is in pixels at this scale.
MOST_PIXELS = 16_000
LEAST_FIELD = 200
BLACK = 60
RIM = 3  # A ring's shadow, which is left out with it.
MARGIN = 5
NEAREST_SKIN, FARTHEST_SKIN = 5, 17
WIDEST_BAY = 8
LEAST_CONTRAST = 8  # In L*a*b* units. Most bare skin stays below this, and hardly any lesion does.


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
    field = field_of_view(rgb := thumbnail(image))
    if field.sum() < LEAST_FIELD:
        return Outline(field, field, NO_LESION)
    lab = to_lab(_without_hair(rgb))

    # A first guess takes the field's margin for skin, unless that only finds the bright middle of a vignette.
    margin = _margin(field, MARGIN)
    guess = _guess(lab, field, margin)
    if guess.any() and np.median(lab[0][guess]) > np.median(lab[0][margin]) + 3:
        guess = _guess(lab, field, field)
    if not guess.any():
        return Outline(field, field, NO_LESION)

    # The second looks only at the skin around the first, so that the rest of the frame hardly matters.
    near = grown(guess, FARTHEST_SKIN) & field
    skin = near & (margin | ~grown(guess, NEAREST_SKIN))
    contrast = _contrast(lab, field, skin if skin.sum() > 50 else margin)
    typical = np.quantile(contrast[guess], 0.7)
    region = _main_region(near & (contrast > 0.35 * typical + 1), contrast, field)
    inside = _rounded(region) & grown(field, RIM - 1)
    if typical < LEAST_CONTRAST or inside.sum() < 12:
        return Outline(field, field, NO_LESION)
    if inside[field].mean() > 0.97:
        return Outline(field, field, FILLS_FRAME)
    return Outline(inside, field)


def outline_of(image: Image.Image, mask: Image.Image) -> Outline:
    """The outline that a given mask draws."""
    field = field_of_view(thumbnail(image))
    inside = np.asarray(scaled(mask.convert("L"), field.shape[::-1])) > 127
    return Outline(inside, field) if inside.any() else Outline(field, field, NO_LESION)


def thumbnail(image: Image.Image) -> np.ndarray:
    scale = min(SHORT_SIDE / min(image.size), (MOST_PIXELS / (image.width * image.height)) ** 0.5)
    return np.asarray(scaled(image if image.mode == "RGB" else image.convert("RGB"), np.multiply(image.size, scale)))


def field_of_view(rgb: np.ndarray) -> np.ndarray:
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
    field = convex_hull(~grown(surround, RIM))
    return field if field.sum() >= LEAST_FIELD else np.ones_like(field)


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


def _margin(field: np.ndarray, width: int) -> np.ndarray:
    return field & ~shrunk(np.pad(field, 1), width)[1:-1, 1:-1]


def _guess(lab: np.ndarray, field: np.ndarray, skin: np.ndarray) -> np.ndarray:
    contrast = _contrast(lab, field, skin)
    # Compressed, a lesion's darkest part does not pull the threshold above its paler parts.
    compressed = contrast**0.7
    return _main_region(compressed > 0.89 * _otsu(compressed[field]), contrast, field)


def _contrast(lab: np.ndarray, field: np.ndarray, skin: np.ndarray) -> np.ndarray:
    """How far each pixel's colour is from the skin's. Glare is lighter than skin, so lightness counts for little."""
    lighter, redder, yellower = lab - _skin_surface(lab, skin)
    darker = np.maximum(-lighter, 0.3 * lighter)
    distance = np.sqrt(darker**2 + (1.4 * redder) ** 2 + (1.2 * yellower) ** 2)
    return blur(distance * field, 0.75) * field


def _skin_surface(lab: np.ndarray, skin: np.ndarray) -> np.ndarray:
    """The skin's colour under a tilted light and a vignette. Samples that are far off, such as lesion, lose weight."""
    y, x = _offsets(skin.shape)
    terms = np.stack([np.ones_like(x), x, y, x**2 + y**2])
    terms[1:] -= terms[1:, skin].mean(1)[:, None, None]
    known, colours = terms[:, skin], lab[:, skin].astype(float)
    misfit = np.abs(colours[0] - np.quantile(colours[0], 0.65))
    stiffness = np.diag([0, 0.01, 0.01, 0.01])
    for _ in range(3):
        weights = (1 + (misfit / 8) ** 2) ** -2
        weighted = known * weights / weights.sum()
        surface = np.linalg.solve(weighted @ known.T + stiffness, weighted @ colours.T).T
        misfit = np.linalg.norm(colours - surface @ known, axis=0)
    return (surface @ terms.reshape(4, -1)).reshape(lab.shape).astype(np.float32)


def _offsets(shape: tuple[int, ...]) -> np.ndarray:
    """Each pixel's row and column from the frame's centre, in half diagonals."""
    return (np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2) / (np.linalg.norm(shape) / 2)


def _otsu(values: np.ndarray) -> float:
    """The threshold that leaves the most variance between its two sides."""
    ordered = np.sort(values).astype(float)
    below = np.arange(1, len(ordered))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
    return float(ordered[between.argmax()])


def _main_region(marked: np.ndarray, contrast: np.ndarray, field: np.ndarray) -> np.ndarray:
    """The region with most contrast, where shadows that hug the field's edge count for less."""
    regions, count = ndimage.label(grown(shrunk(marked, 2), 2) & marked)
    if not count:
        return regions > 0
    y, x = _offsets(field.shape)
    mass = np.bincount(regions.ravel(), (contrast * np.exp(-(x**2) - y**2)).ravel())[1:]
    areas = np.bincount(regions.ravel())[1:]
    contact = np.bincount(regions[_margin(field, 1)], minlength=count + 1)[1:] / np.sqrt(areas)
    return regions == 1 + np.argmax(mass / (1 + (2 * contact) ** 2))


def _rounded(region: np.ndarray) -> np.ndarray:
    """Closes bays and holes, and leaves a little margin, as someone would who drew around the lesion."""
    steps = WIDEST_BAY // 2
    closed = shrunk(grown(np.pad(region, WIDEST_BAY), steps), steps)
    outside, _ = ndimage.label(~closed)
    filled = (outside != outside[0, 0])[WIDEST_BAY:-WIDEST_BAY, WIDEST_BAY:-WIDEST_BAY]
    return blur(grown(filled, 1), 1.5) > 0.4
