"""A short signature of a picture that survives resizing, re-encoding, mirroring, turning and light cropping.

It has two parts. Landmarks are the picture's strongest blobs, each described in a frame that moves with the blob: they
find a copy and say how it lies. The texture is a small map of fine detail, which says whether it really is a copy.
Positions are (y, x), and run from -1 to 1 along both sides whatever the picture's shape.
"""

import numpy as np
from PIL import Image
from scipy.ndimage import map_coordinates

GRID, BLOB_GRID, TEXTURE_GRID = 96, 48, 44
LANDMARKS = 7
BITS = 128  # In each half of a landmark's code.
FRAME_UNIT = 4096
LEVELS = 7  # A texture cell takes four bits: -7 to 7, or outside the field.
RECORD = np.dtype(
    [
        # Mirroring keeps a code's even half and inverts its odd half.
        ("even", np.uint64, (LANDMARKS, BITS // 64)),
        ("odd", np.uint64, (LANDMARKS, BITS // 64)),
        # The affine map from the unit disc onto the landmark; all zero for a landmark that the picture lacks.
        ("frames", np.int16, (LANDMARKS, 2, 3)),
        ("texture", np.uint8, TEXTURE_GRID**2 // 2),
    ]
)

SCALES = 1.7 * 1.3 ** np.arange(7)  # Of blobs, in cells of GRID.
REACH = 5  # A landmark's radius, in units of its scale.
RINGS, SPOKES = 12, 48
NOISE = 0.4  # In grey levels. Fainter detail is mostly the encoder's.
_CELL_VALUES = np.array([np.nan, *np.linspace(-1, 1, 2 * LEVELS + 1)], np.float32)


def signature(image: Image.Image) -> np.ndarray:
    small = image.convert("L").resize((GRID, GRID), Image.Resampling.BILINEAR, _middle(image), reducing_gap=1.5)
    grey = np.asarray(small, np.float32)
    field = _field_of_view(grey)
    record = np.zeros(1, RECORD)
    if field.any():
        smooth = _blur_within(_LIGHT, grey, field)
        if not field.all():  # Skin is painted over the surround, so that its rim makes no blobs.
            smooth = np.where(field, smooth, _blur_within(_HEAVY, grey, field))
        halved = _HALVE @ smooth @ _HALVE.T
        centres, scales = _blobs(halved)
        axes = _elliptical_axes(halved, centres, scales)
        axes, coefficients = _oriented(smooth, centres, axes)
        found = np.s_[0, : len(centres)]
        record["even"][found] = _signs(coefficients.real)
        record["odd"][found] = _signs(coefficients.imag)
        record["frames"][found] = (FRAME_UNIT * np.dstack([axes, centres])).round()
        record["texture"] = _texture(grey, field)
    return record.view(np.uint8)


def _middle(image: Image.Image) -> tuple[float, float, float, float]:
    """Halfway to a square, so that neither a turned copy nor a squashed one is stretched far from the original."""
    size = np.array(image.size)
    left, top = (size - np.sqrt(size * size.min())) / 2
    return left, top, image.width - left, image.height - top


def textures(records: np.ndarray) -> np.ndarray:
    """The texture maps, from -1 to 1, and NaN outside the field of view."""
    packed = records["texture"]
    cells = np.concatenate([packed >> 4, packed & 15], axis=1)
    return _CELL_VALUES.take(cells).reshape(-1, TEXTURE_GRID, TEXTURE_GRID)


def cell_centres(count: int) -> np.ndarray:
    return (2 * np.arange(count, dtype=np.float32) + 1) / count - 1


def _gaussian(sigma: float, count: int = GRID, source: int = GRID) -> np.ndarray:
    """The matrix that blurs `source` cells and resamples them to `count`."""
    distances = (cell_centres(count)[:, None] - cell_centres(source)) * source / 2 / sigma
    weights = np.where(np.abs(distances) < 5, np.exp(-(distances**2) / 2), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


_LIGHT, _HEAVY = _gaussian(1), _gaussian(6)
_HALVE = _gaussian(0.7, BLOB_GRID)
_FINE, _COARSE = _gaussian(1.3, TEXTURE_GRID), _gaussian(3, TEXTURE_GRID)
_NEIGHBOURHOOD = _gaussian(1.5, TEXTURE_GRID, TEXTURE_GRID)
_DIFFERENCE = np.array(np.gradient(np.eye(TEXTURE_GRID, dtype=np.float32), axis=0))


def _blur_within(blur: np.ndarray, values: np.ndarray, field: np.ndarray) -> np.ndarray:
    """A blur that reads the field alone, and fades to its mean far from it."""
    if field.all():
        return blur @ values @ blur.T
    mean = values[field].mean()
    weights = field.astype(np.float32)
    return mean + (blur @ ((values - mean) * weights) @ blur.T) / (blur @ weights @ blur.T + 1e-4)


def _field_of_view(grey: np.ndarray) -> np.ndarray:
    """Where the skin is: all but the black, white or evenly filled cells that reach in from an edge."""
    bright = np.sort(grey, axis=None)[-grey.size // 20]
    blank = (grey < bright / 4) | (grey > 250)
    corners = grey[:: GRID - 1, :: GRID - 1]
    if np.ptp(corners) <= 2:
        blank |= np.abs(grey - corners.mean()) <= 2
    if not blank.any():
        return ~blank
    surround = np.zeros_like(blank)
    for axis in (0, 1):
        surround |= np.logical_and.accumulate(blank, axis)
        surround |= np.flip(np.logical_and.accumulate(np.flip(blank, axis), axis), axis)
    # The margin takes the cells that are part skin and part surround.
    return _LIGHT @ surround.astype(np.float32) @ _LIGHT.T < 0.01


# Blurring to each scale and differentiating, as one matrix for each side. The outermost cells are lost.
_SCALE_SPACE = np.stack([scale * _gaussian(scale / 2, BLOB_GRID, BLOB_GRID) for scale in SCALES], dtype=np.float32)
_LEVEL = _SCALE_SPACE[:, 1:-1]
_SLOPE = np.gradient(_SCALE_SPACE, axis=1)[:, 1:-1]
_CURVATURE = np.diff(_SCALE_SPACE, 2, axis=1)
_HESSIAN_DOWN = np.stack([_CURVATURE, _LEVEL, _SLOPE])
_HESSIAN_ACROSS = np.stack([_LEVEL, _CURVATURE, _SLOPE]).mT.copy()
_OFF_CENTRE = np.hypot(*np.meshgrid(*[cell_centres(BLOB_GRID)[1:-1]] * 2))
# Central blobs are preferred, because crops and turns leave them whole.
_CENTRALITY = np.exp(-((_OFF_CENTRE / 0.45) ** 2)) * (_OFF_CENTRE < 0.7)


def _blobs(halved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres and scales of the strongest maxima of the Hessian's determinant, dark and light alike."""
    yy, xx, xy = _HESSIAN_DOWN @ halved @ _HESSIAN_ACROSS
    response = yy * xx - xy**2

    highest = np.maximum(np.maximum(response[:-2], response[2:]), response[1:-1])
    highest = np.maximum(np.maximum(highest[:, :-2], highest[:, 2:]), highest[:, 1:-1])
    highest = np.maximum(np.maximum(highest[:, :, :-2], highest[:, :, 2:]), highest[:, :, 1:-1])
    is_peak = (response[1:-1, 1:-1, 1:-1] == highest) & (highest > NOISE**2) & (_CENTRALITY[1:-1, 1:-1] > 0)
    peaks = np.column_stack(np.unravel_index(np.flatnonzero(is_peak), is_peak.shape)) + 1
    strengths = response[*peaks.T] * _CENTRALITY[*peaks.T[1:]]
    peaks = peaks[np.argsort(-strengths)[:LANDMARKS]]

    # A parabola along each axis places a peak between the cells.
    steps = np.eye(3, dtype=int)[:, None]
    before, after = response[*(peaks - steps).T], response[*(peaks + steps).T]
    curvature = before + after - 2 * response[*peaks.T][:, None]
    places = peaks + (before - after) / (2 * curvature - 1e-6)
    centres = (2 * places[:, 1:] + 3) / BLOB_GRID - 1
    scales = SCALES[0] * (SCALES[1] / SCALES[0]) ** places[:, 0] * 2 / GRID
    return centres, scales


_Y, _X = np.reshape(np.meshgrid(*[cell_centres(BLOB_GRID)] * 2, indexing="ij"), (2, -1))
_QUADRATICS = np.stack([_Y * _Y, _Y * _X, _X * _Y, _X * _X, _Y, _X, np.ones_like(_Y)])
_DERIVATIVE = np.array(np.gradient(np.eye(BLOB_GRID, dtype=np.float32), axis=0))


def _elliptical_axes(halved: np.ndarray, centres: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Affine shape adaptation: each disc is stretched until its gradients are isotropic, which undoes any squashing."""
    dy, dx = (_DERIVATIVE @ halved).ravel(), (halved @ _DERIVATIVE.T).ravel()
    products = np.stack([dy * dy, dy * dx, dx * dy, dx * dx]).T
    radii = REACH * scales[:, None, None]
    shapes = np.eye(2)
    for _ in range(3):
        # Each Gaussian window is written as a quadratic in y and x, so that one product gives them all.
        square = 2.5 * shapes / radii**2
        linear = np.matvec(square, centres)
        terms = np.column_stack([square.reshape(-1, 4), -2 * linear, np.vecdot(linear, centres)])
        windows = np.exp((-terms.astype(np.float32) @ _QUADRATICS).clip(-30, 0))
        moments = (windows @ products).reshape(-1, 2, 2)
        # The floor keeps a hair from stretching its ellipse without end.
        moments = moments + (0.02 * np.linalg.trace(moments)[:, None, None] + 1e-3) * np.eye(2)
        shapes = moments / np.sqrt(np.linalg.det(moments))[:, None, None]
    return radii * np.linalg.cholesky(np.linalg.inv(shapes))


_RADII = (np.arange(RINGS) + 0.5) / RINGS
_ANGLES = 2 * np.pi * np.arange(SPOKES) / SPOKES
_POLAR = np.stack([np.outer(_RADII, np.sin(_ANGLES)), np.outer(_RADII, np.cos(_ANGLES))]).reshape(2, -1)
_RADIAL_WAVES = np.sin(np.pi * np.arange(1, 11)[:, None] * _RADII) * np.sqrt(_RADII)
# The coarsest waves come first. None is the same all round, as a ring or a round lesion is.
_WAVES = np.mgrid[1:11, 1:20].reshape(2, -1)
_RADIAL, _ANGULAR = _WAVES[:, np.argsort(np.hypot(_WAVES[0], 0.55 * _WAVES[1]), kind="stable")[:BITS]]


def _oriented(smooth: np.ndarray, centres: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn each frame towards its darkest side, and return it with the polar spectrum that is seen from there."""
    places = axes @ _POLAR + centres[:, :, None]
    cells = (places.swapaxes(0, 1) + 1) * GRID / 2 - 0.5
    patches = map_coordinates(smooth, cells, order=1, mode="nearest").reshape(-1, RINGS, SPOKES)
    spectra = np.fft.rfft(_RADIAL_WAVES @ patches)
    angles = np.radians(np.fft.irfft(spectra[:, 0, :9], 360).argmin(1))
    cos, sin = np.cos(angles), np.sin(angles)
    turns = np.stack([cos, sin, -sin, cos], 1).reshape(-1, 2, 2)
    return axes @ turns, spectra[:, _RADIAL - 1, _ANGULAR] * np.exp(1j * np.outer(angles, _ANGULAR))


def _signs(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.packbits(values > 0, axis=1)).view(np.uint64)


def _texture(grey: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Fine detail at even contrast, so that plain skin counts as much as the lesion does."""
    coarse = _blur_within(_COARSE, grey, field)
    detail = _blur_within(_FINE, grey, field) - coarse
    # Slopes are played down: any two round lesions, soft rings or vignettes have theirs in common.
    slope = (_DIFFERENCE @ coarse) ** 2 + (coarse @ _DIFFERENCE.T) ** 2
    energy = _NEIGHBOURHOOD @ (detail**2 + 0.3 * slope) @ _NEIGHBOURHOOD.T
    contrast = detail / np.sqrt(energy + NOISE**2)
    levels = (LEVELS * contrast / 1.55).round().clip(-LEVELS, LEVELS)
    inside = _FINE @ field.astype(np.float32) @ _FINE.T > 0.7
    high, low = np.where(inside, levels + LEVELS + 1, 0).astype(np.uint8).reshape(2, -1)
    return high << 4 | low
