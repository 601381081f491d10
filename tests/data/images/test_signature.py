import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

from benchmarks.duplicates import COPIES, SURROUNDS, pairs_among, recall, recode, ring
from conceptray.data.images.matching import matching_pairs
from conceptray.data.images.signature import RECORD, signature

# These shrink the picture within a new surround, and are found less often.
SHRUNK = {"turned on a larger canvas", "letterboxed"}


def signatures(images):
    return np.stack([signature(image) for image in images])


def changed(images, change):
    rng = np.random.default_rng(0)
    return signatures(recode(change(image, rng), rng) for image in images)


@pytest.fixture(scope="module")
def drawn(lesions):
    images = [Image.open(lesions.parent / name).convert("RGB") for name in pd.read_csv(lesions).image]
    return images, signatures(images)


@pytest.fixture(scope="module")
def photographs(shared):
    """One of each lesion, so that any pair among them is false."""
    folder = shared / "isic2018-sample"
    table = pd.read_csv(folder / "ISIC2018_Task3_Training_LesionGroupings.csv").set_index("image")
    paths = pd.Series({path.stem: path for path in sorted(folder.glob("*_Training_Input/*.jpg"))})
    paths = paths[~table.lesion_id[paths.index].duplicated()][:150]
    images = [Image.open(path).reduce(2) for path in paths]
    return images, signatures(images)


@pytest.fixture(params=["drawn", "photographs"])
def pictures(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("kind", COPIES)
def test_copies_are_found_and_nothing_else(pictures, drawn, kind):
    images, originals = pictures
    sources = np.arange(40)
    pairs = pairs_among(originals, changed(images[:40], COPIES[kind]))
    assert all(second - first == len(images) for first, second in pairs)
    least = 0.8 if pictures is drawn else 0.9  # Drawings have little texture to match.
    assert recall(pairs, sources, len(images)) >= (0.3 if kind in SHRUNK else least)


@pytest.mark.parametrize("kind", SURROUNDS)
def test_a_shared_surround_makes_no_pairs(pictures, kind):
    assert not pairs_among(changed(pictures[0], SURROUNDS[kind]))


def test_a_copy_is_found_inside_a_ring(pictures):
    ringed = [ring(image, 0.47) for image in pictures[0][:40]]
    assert recall(pairs_among(signatures(ringed), changed(ringed, COPIES["mirrored"])), np.arange(40), 40) >= 0.9


def test_all_eight_flips_and_turns_match_each_other(drawn):
    image = drawn[0][0]
    assert len(pairs_among(signatures([image, *map(image.transpose, Image.Transpose)]))) == 8 * 7 / 2


@pytest.mark.filterwarnings("error")
def test_blank_pictures_match_no_lesion_and_flat_ones_nothing(drawn):
    flat = [Image.new("RGB", size, (level,) * 3) for level in (0, 3, 128, 200, 255) for size in ((1, 1), (300, 200))]
    shaded = [Image.linear_gradient("L"), Image.radial_gradient("L"), ImageOps.invert(Image.radial_gradient("L"))]
    blank = [*flat, *shaded, *(ring(image, 0.47, softness) for image in flat + shaded for softness in (0.002, 0.2))]
    assert all(first >= len(drawn[1]) for first, _ in pairs_among(drawn[1], signatures(blank)))
    assert not pairs_among(signatures(flat), signatures(flat))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_too_few_rows_for_a_pair(drawn, count):
    pairs = matching_pairs(drawn[1][:count])
    assert pairs.shape == (0, 2)
    assert pairs.dtype == np.int64


def test_pairs_grow_linearly_when_one_picture_is_repeated(drawn):
    pairs = matching_pairs(drawn[1][[0] * 200])
    assert len(pairs) < 10 * 200
    assert len(np.unique(pairs)) == 200


def test_a_copy_is_found_in_a_crowd(drawn):
    crowd = np.random.default_rng(0).integers(256, size=(20_000, RECORD.itemsize), dtype=np.uint8)
    pairs = pairs_among(drawn[1], changed(drawn[0][:5], COPIES["mirrored"]), crowd)
    assert pairs == {(row, 120 + row) for row in range(5)}
