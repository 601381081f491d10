import numpy as np
import pytest
from PIL import Image, ImageOps

from conceptray.data.images.drawing import Traits, draw_lesion
from conceptray.data.images.measure import measure
from conceptray.data.images.outline import NO_LESION, find_outline, outline_of
from conceptray.data.images.view import lesion_view
from conceptray.io.errors import BadImage

pytestmark = pytest.mark.filterwarnings("error")
LOPSIDED = Traits(asymmetry=0.8, blue=0.7, black=0.5)


def dice(first, second):
    first, second = np.asarray(first), np.asarray(second)
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def at_the_edge(image, mask):
    """The lesion touches the left edge of a 2:1 frame."""
    box = (left := mask.getbbox()[0], 0, left + 2 * image.height, image.height)
    widened = np.pad(np.asarray(image), ((0, 0), (0, 2 * image.height), (0, 0)), "edge")
    return Image.fromarray(widened).crop(box), mask.crop(box)


def in_a_ring(image, mask):
    rows, columns = np.indices(image.size[::-1])
    light = (140 - np.hypot(rows - image.height / 2, columns - image.width / 2)) / 12
    return Image.fromarray((np.asarray(image) * light.clip(0, 1)[..., None]).astype(np.uint8)), mask


def turned(fill):
    return lambda image, mask: (
        image.rotate(35, Image.Resampling.BICUBIC, True, fillcolor=fill),
        mask.rotate(35, expand=True),
    )


def between_bars(image, mask):
    return ImageOps.expand(image, (0, 40)), ImageOps.expand(mask, (0, 40))


FRAMINGS = [at_the_edge, in_a_ring, between_bars, turned("black"), turned("white"), turned("grey")]


def view_of(image):
    return np.asarray(lesion_view(image, find_outline(image), 96).image, float)


@pytest.mark.parametrize("framing", [lambda *pair: pair, *FRAMINGS])
def test_the_outline_follows_the_lesion(framing):
    for seed in range(3):
        image, mask = framing(*draw_lesion(LOPSIDED, seed))
        outline = find_outline(image)
        assert not outline.problem
        assert dice(outline.mask(image.size), mask) > 0.85


@pytest.mark.parametrize("turn", Image.Transpose)
def test_turns_and_flips_change_nothing(turn):
    image, mask = draw_lesion(LOPSIDED, 0)
    outline = Image.fromarray(find_outline(image).inside)
    assert dice(find_outline(image.transpose(turn)).inside, outline.transpose(turn)) > 0.999
    assert np.abs(view_of(image.transpose(turn)) - view_of(image)).mean() < 0.3
    assert measure(image.transpose(turn), mask.transpose(turn)) == pytest.approx(measure(image, mask), 0.02, 0.01)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_the_framing_hardly_shows_in_the_view(framing):
    image, mask = draw_lesion(LOPSIDED, 1)
    assert np.abs(view_of(framing(image, mask)[0]) - view_of(image)).mean() < 5


def test_the_view_holds_the_whole_lesion_and_maps_back_to_the_frame():
    image, mask = at_the_edge(*draw_lesion(LOPSIDED, 2))
    view = lesion_view(image, outline_of(image, mask), 224)
    covered = view.to_frame(np.ones((7, 7)), image.size)
    assert covered[np.asarray(mask)].min() == 1
    assert not covered[:, -1].any()
    green = view.to_frame(np.asarray(view.image)[..., 1], image.size)
    assert np.abs(green - np.asarray(image)[..., 1])[np.asarray(mask)].mean() < 4


def test_bare_skin_has_no_outline():
    assert find_outline(Image.new("RGB", (320, 240), (220, 170, 150))).problem == NO_LESION


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (1, 50), (64, 48), (2000, 40)])
@pytest.mark.parametrize("levels", [(0, 1), (128, 129), (255, 256), (0, 256)])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_odd_pictures_are_taken_calmly(size, levels, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(*levels, (*size[::-1], 3), np.uint8)).convert(mode)
    outline = find_outline(image)
    view = lesion_view(image, outline, 32)
    assert view.image.size == (32, 32)
    assert view.to_frame(np.ones((7, 7)), size).shape == size[::-1]
    try:
        assert np.isfinite(list(measure(image, outline.mask(size)).values())).all()
    except BadImage as error:
        assert "too small" in str(error)
