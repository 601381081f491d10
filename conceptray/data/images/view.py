"""What the backbone sees: the whole lesion, centred and in a standard pose, however the picture was framed."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from conceptray.data.images.outline import Outline
from conceptray.data.images.pixels import blur, field_width, grown, scaled

ZOOM = 0.25  # At 1 every lesion would fill the view, and its size could not be seen. At 0 none is enlarged.
MARGIN = 1.1
OVERSAMPLING = 1.5
OPACITY_SIDE = 56
_DISC = (OPACITY_SIDE / 2 + 1.5 - np.hypot(*(np.indices((OPACITY_SIDE,) * 2) - (OPACITY_SIDE - 1) / 2))).clip(0, 1)


@dataclass(frozen=True)
class View:
    """`placement` is a 2 × 3 affine map from the view's (x, y) to the frame's, both from 0 to 1."""

    image: Image.Image
    placement: np.ndarray

    def to_frame(self, values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """A square map over the view, as height × width over a frame of this size. It is zero outside the view."""
        to_view = np.linalg.inv(np.vstack([self.placement, [0, 0, 1]]))[:2]
        return np.asarray(_warped(Image.fromarray(values.astype(np.float32)), to_view, size))


def lesion_view(image: Image.Image, outline: Outline, side: int) -> View:
    """A failed outline takes in the whole field, so then the view does too."""
    image = image if image.mode == "RGB" else image.convert("RGB")
    colours = np.asarray(scaled(image, outline.inside.shape[::-1]), np.float32)
    skin = _skin_colour(colours, outline)
    placement = _placement(outline, np.linalg.norm(colours - skin, axis=2), np.array(image.size))

    # Skin colour hides the frame's edge and a black ring, which would give away how the picture was turned.
    shown = Image.fromarray(255 * (outline.field | outline.inside).astype(np.uint8))
    opacity = np.asarray(_warped(shown, placement, (OPACITY_SIDE, OPACITY_SIDE))) / 255
    opacity = (2 * blur(opacity * _DISC, 0.8) - 1).clip(0, 1)
    feathered = Image.fromarray((255 * opacity).round().astype(np.uint8)).resize(
        (side, side), Image.Resampling.BILINEAR
    )
    red, green, blue = skin.round().astype(int).tolist()
    view = Image.new("RGB", (side, side), (red, green, blue))
    view.paste(_resampled(image, placement, side, (red, green, blue)), mask=feathered)
    return View(view, placement)


def _skin_colour(colours: np.ndarray, outline: Outline) -> np.ndarray:
    around = grown(outline.inside, 10) & ~grown(outline.inside, 2) & outline.field
    if around.sum() < 20:
        return np.quantile(colours[outline.inside], 0.75, axis=0).astype(np.float32)
    return np.median(colours[around], axis=0)


def _placement(outline: Outline, pigment: np.ndarray, size: np.ndarray) -> np.ndarray:
    cell = size / outline.inside.shape[::-1]
    points = (np.argwhere(outline.inside)[:, ::-1] + 0.5) * cell
    centre = points.mean(0)
    axes = _pose(points, pigment[outline.inside] + 1e-3)
    reach = MARGIN * (np.linalg.norm(points - centre, axis=1).max() + cell.max())
    unzoomed = field_width(outline.field) * cell.mean() / 2
    half = max(reach, reach**ZOOM * unzoomed ** (1 - ZOOM))
    return np.column_stack([2 * half * axes, centre - half * axes.sum(1)]) / size[:, None]


def _pose(points: np.ndarray, pigment: np.ndarray) -> np.ndarray:
    """The pigment's long and short axes, as columns. Each points towards the side where the pigment trails off."""
    weights = pigment**2 / np.sum(pigment**2)  # Squared, the faint and uncertain border hardly counts.
    offsets = points - weights @ points
    axes = np.linalg.eigh((offsets.T * weights) @ offsets)[1][:, ::-1]
    return axes * np.where(weights @ (offsets @ axes) ** 3 < 0, -1, 1)


def _resampled(image: Image.Image, placement: np.ndarray, side: int, fill: tuple[int, int, int]) -> Image.Image:
    """Pillow's warp does not smooth, so a large picture's part is first scaled down to about the view's detail."""
    in_pixels = placement * np.array(image.size)[:, None]
    corners = in_pixels @ [[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]]
    low, high = np.floor(corners.min(1)).clip(0), np.ceil(corners.max(1)).clip(max=image.size)
    part = image.crop((low[0], low[1], high[0], high[1]))
    scale = OVERSAMPLING * side / np.linalg.norm(in_pixels[:, 0])
    if scale < 1:
        part = scaled(part, (high - low) * scale)
    in_pixels[:, 2] -= low
    return _warped(part, in_pixels / (high - low)[:, None], (side, side), fill)


def _warped(
    source: Image.Image, to_source: np.ndarray, size: tuple[int, int], fill: tuple[int, int, int] | int = 0
) -> Image.Image:
    """`to_source` maps the result's (x, y) to the source's, both from 0 to 1."""
    matrix = to_source * np.array(source.size)[:, None] / [*size, 1]
    return source.transform(
        size, Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BILINEAR, fillcolor=fill
    )
