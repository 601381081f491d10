"""Finds the signatures that show the same picture: landmarks propose pairs, and their aligned textures decide."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.sparse import csr_array, triu

from conceptray.data.images.signature import BITS, FRAME_UNIT, LANDMARKS, RECORD, TEXTURE_GRID, cell_centres, textures

ROUNDS, WINDOW = 64, 4  # How often the landmarks are sorted, and with how many successors each is compared.
# Distances between landmarks, in bits of 256. Unrelated ones are about 115 apart.
CLOSE, FAR, UNRELATED = 24, 72, 120
# Evidence, in bits: the least that is worth aligning, and so much that it is always aligned.
WEAK, STRONG = 100, 220
# A copy's texture correlates with the original's both as a whole and along its edges.
MATCH, MATCH_ALONG_EDGES = 0.6, 0.4


class Step(NamedTuple):
    """One Lucas-Kanade step. Early ones are sparse, and stay near the landmark, where its frame can be trusted."""

    stride: int
    radius: float
    least_correlation: float


STEPS = (
    Step(3, 0.2, 0.08),
    Step(2, 0.25, 0.17),
    Step(2, 0.3, 0.22),
    Step(2, 0.45, 0.25),
    Step(3, 0.7, 0.3),
    Step(3, 1, 0.35),
    Step(2, 3, 0.4),
    Step(2, 3, 0.45),
)
_POINTS = np.stack(np.broadcast_arrays(cell_centres(TEXTURE_GRID)[:, None], cell_centres(TEXTURE_GRID), np.float32(1)))
_NEARBY = gaussian_filter(np.eye(TEXTURE_GRID, dtype=np.float32), 1.5, axes=0)


def matching_pairs(signatures: np.ndarray) -> np.ndarray:
    """Row pairs that show the same picture, in n log n time."""
    records = np.ascontiguousarray(signatures).view(RECORD)[:, 0]
    pairs = _confirmed(records, _likeliest(records, _neighbours(records)))
    return np.concatenate([pairs, _confirmed(records, _shortcuts(pairs, len(records)))])


def _confirmed(records: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.concatenate([part[_same_picture(records[part])] for part in _batches(pairs, 256)])


def _shortcuts(pairs: np.ndarray, count: int) -> np.ndarray:
    """The unmatched pairs that match a common third picture, which may have hidden them from each other."""
    matches = csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    matches = matches + matches.T
    thirds = matches[matches.sum(1) <= WINDOW]  # A much repeated picture would give a square number of pairs.
    found = np.stack(triu(thirds.T @ thirds, 1).nonzero(), 1).astype(np.int64)
    return found[~np.isin(_pack(found.T), _pack(pairs.T))]


def _batches(pairs: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(pairs, 1 + len(pairs) // size)


def _distances(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hamming distances between codes, whose four words lie along the first axis, and whether one is mirrored."""
    counts = np.bitwise_count(first ^ second)
    odd = counts[2] + counts[3]
    return counts[0] + counts[1] + np.minimum(odd, BITS - odd), odd > BITS // 2


def _codes(records: np.ndarray) -> np.ndarray:
    return np.concatenate([records["even"], records["odd"]], axis=-1)


def _neighbours(records: np.ndarray) -> np.ndarray:
    """The row pairs that join each landmark to all that are close, and to the nearest of the rest."""
    present = records["frames"].any(axis=(2, 3))
    rows = np.nonzero(present)[0]
    codes = _codes(records)[present]
    close = np.empty(0, np.int64)
    # The distance is in the high bits and the row in the low ones, so that one minimum tracks both.
    nearest = np.full(len(codes), FAR << 32)
    for order in _orders(codes):
        found = [close]
        for start in range(0, len(order), 32_768):  # A block that fits the processor's cache.
            block = order[start : start + 32_768 + WINDOW]
            words = codes.take(block, axis=0).T.copy()
            for gap in range(1, WINDOW + 1):
                distances = _distances(words[:, :-gap], words[:, gap:])[0]
                hits = np.flatnonzero(distances < FAR)
                ends = block[[hits, hits + gap]]
                owners, distances = rows[ends], distances[hits].astype(np.int64)
                apart = owners[0] != owners[1]
                found.append(_pack(owners[:, apart & (distances < CLOSE)]))
                rest = apart & (distances >= CLOSE)
                np.minimum.at(nearest, ends[:, rest].ravel(), (distances[rest] << 32 | owners[::-1, rest]).ravel())
        close = _distinct(np.concatenate(found))
    met = nearest < FAR << 32
    pairs = _distinct(np.concatenate([close, _pack(np.stack([rows[met], nearest[met] & 0xFFFFFFFF]))]))
    return np.stack([pairs >> 32, pairs & 0xFFFFFFFF], 1)


def _pack(ends: np.ndarray) -> np.ndarray:
    return ends.min(0) << 32 | ends.max(0)


def _distinct(values: np.ndarray) -> np.ndarray:
    values = np.sort(values)  # Several times as fast as np.unique, which hashes.
    return values[np.diff(values, prepend=-1) != 0]


def _orders(codes: np.ndarray) -> Iterator[np.ndarray]:
    """Sorting by sampled bits brings like codes together. The coarse even bits are the ones that copies keep best."""
    rng = np.random.default_rng(0)
    quarters = codes[:, :1].copy().view(np.uint16).T.copy()
    bits = np.arange(1 << 16)[:, None] >> np.arange(16) & 1
    for _ in range(ROUNDS):
        # Half of the 64 bits get a place in the key, above the landmark's number.
        places = rng.permutation(64).astype(np.uint64).reshape(4, 16)
        tables = np.where(places >= 32, 1 << places, 0) @ bits.T.astype(np.uint64)
        keys = np.arange(len(codes), dtype=np.uint64)
        for table, quarter in zip(tables, quarters, strict=True):
            keys |= table[quarter]
        keys.sort()
        yield (keys & 0xFFFFFFFF).astype(np.int64)


def _likeliest(records: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The pairs with strong evidence, and each row's best guess among the rest, which bounds the aligning."""
    landmarks = repack_fields(records[["even", "odd", "frames"]])
    evidence = np.concatenate([_guess(landmarks.take(part)).evidence for part in _batches(pairs, 1024)])
    weak = (evidence >= WEAK) & (evidence < STRONG)
    best = np.zeros(len(records), evidence.dtype)
    np.maximum.at(best, pairs[weak].ravel(), evidence[weak].repeat(2))
    is_best = weak & (evidence == best[pairs].T).any(0)
    return pairs[is_best | (evidence >= STRONG)]


class Guess(NamedTuple):
    """How the first picture of each pair lies on the second, to judge by their most alike landmarks."""

    warps: np.ndarray
    anchors: np.ndarray  # That landmark's centre in the first picture.
    evidence: np.ndarray  # The likeness of the landmarks that the warp lays on each other.


def _guess(pairs: np.ndarray) -> Guess:
    codes = np.moveaxis(_codes(pairs), -1, 0)
    distances, mirrored = _distances(codes[:, :, 0, :, None], codes[:, :, 1, None])
    frames = pairs["frames"] / np.float32(FRAME_UNIT)
    areas = np.abs(frames[..., 0, 0] * frames[..., 1, 1] - frames[..., 0, 1] * frames[..., 1, 0])
    first, second = areas[:, 0, :, None], areas[:, 1, None]
    # Turning a picture on a larger canvas cuts its share of the area to a third; little else changes it as much.
    comparable = (first < 4 * second) & (second < 4 * first)
    likeness = (UNRELATED - np.minimum(distances, UNRELATED)) * comparable

    each = np.arange(len(pairs))
    ours, theirs = np.divmod(likeness.reshape(-1, LANDMARKS**2).argmax(1), LANDMARKS)
    source, target = frames[each, 0, ours], frames[each, 1, theirs]
    target[mirrored[each, ours, theirs], :, 0] *= -1
    source[areas[each, 0, ours] == 0] = np.eye(2, 3)  # Nothing was alike, and the first landmark has no inverse.
    linear = target[:, :, :2] @ np.linalg.inv(source[:, :, :2])
    shift = target[:, :, 2:] - linear @ source[:, :, 2:]

    centres = frames[..., 2].mT
    moved = linear @ centres[:, 0] + shift
    misses = (moved[:, :, :, None] - centres[:, 1, :, None]) ** 2
    in_place = misses[:, 0] + misses[:, 1] < 0.12**2
    evidence = (likeness * in_place).max(2).sum(1, dtype=np.int32)
    return Guess(np.concatenate([linear, shift], axis=2), source[:, :, 2], evidence)


def _same_picture(pairs: np.ndarray) -> np.ndarray:
    """The numbers of the pairs of records whose textures agree once one is laid on the other."""
    first = textures(pairs[:, 0])
    kept, second = _aligned(first, textures(pairs[:, 1]), _guess(pairs))
    overall, along_edges = _agreement(first[kept], second)
    return kept[(overall > MATCH) & (along_edges > MATCH_ALONG_EDGES)]


def _aligned(first: np.ndarray, second: np.ndarray, guess: Guess) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the pairs that stay alike while their warps are refined, and their second textures, warped."""
    second = np.pad(second, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
    kept, warps = np.arange(len(first)), guess.warps
    for stride, radius, least_correlation in STEPS:
        inner = slice(1, -1, stride)
        points = _POINTS[:, inner, inner].reshape(3, -1)
        ours = first[kept, inner, inner]
        theirs = _sample(second, kept, warps @ points).reshape(ours.shape)
        dy = first[kept, 2::stride, inner] - first[kept, :-2:stride, inner]
        dx = first[kept, inner, 2::stride] - first[kept, inner, :-2:stride]
        maps = _shared(ours, theirs, dy, dx).reshape(4, -1, points.shape[1])
        alike = _correlation(maps[0], maps[1], floor=8 / stride**2) > least_correlation
        kept, warps = kept[alike], warps[alike]
        ours, theirs, dy, dx = maps[:, alike]

        jacobian = np.concatenate([dy[:, None] * points, dx[:, None] * points], axis=1) * (TEXTURE_GRID / 4)
        offsets = points[:2] - guess.anchors[kept, :, None]
        weighted = jacobian * np.exp(-(offsets**2).sum(1, keepdims=True) / (2 * radius**2))
        damped = weighted @ jacobian.mT + 5 * np.eye(6, dtype=np.float32)
        change = np.linalg.solve(damped, weighted @ (ours - theirs)[:, :, None]).reshape(-1, 2, 3)
        warps = warps + warps[:, :, :2] @ change
    return kept, _sample(second, kept, warps @ _POINTS.reshape(3, -1)).reshape(-1, TEXTURE_GRID, TEXTURE_GRID)


def _sample(maps: np.ndarray, which: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each of those maps at its own places. The maps are read as one tall picture, which their NaN borders divide."""
    side = maps.shape[1]
    cells = ((places + 1) * (TEXTURE_GRID / 2) + 0.5).clip(0, side - 1)
    rows = cells[:, 0] + side * which[:, None]
    return map_coordinates(maps.reshape(-1, side), [rows, cells[:, 1]], order=1, cval=np.nan)


def _shared(*maps: np.ndarray) -> np.ndarray:
    """The maps, with zeros wherever any of them is unknown."""
    stacked = np.stack(maps)
    return np.where(np.isnan(stacked.sum(0)), 0, stacked)


def _correlation(first: np.ndarray, second: np.ndarray, floor: float) -> np.ndarray:
    """Along the last axis. The floor is added to each energy, so that a few cells or faint ones prove nothing."""
    return np.vecdot(first, second) / np.sqrt((np.vecdot(first, first) + floor) * (np.vecdot(second, second) + floor))


def _agreement(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The correlations of aligned textures: as a whole, and of how they change along their edges.

    Rings, bars and the outlines of round lesions coincide by chance, but they change only across themselves.
    """
    both = _shared(first, second)
    dy, dx = np.gradient(both.sum(0), axis=(1, 2))
    diagonal, upright = _NEARBY @ np.stack([2 * dy * dx, dy**2 - dx**2]) @ _NEARBY.T
    across = np.arctan2(diagonal, upright) / 2
    dy, dx = np.gradient(np.stack([first, second]), axis=(2, 3))
    along = _shared(*(dx * np.cos(across) - dy * np.sin(across)))
    # Every place gets an equal say, or one jagged outline would outweigh all the skin.
    along /= np.sqrt(_NEARBY @ (along**2).mean(0) @ _NEARBY.T + 1e-3)
    flat = (2, -1, TEXTURE_GRID**2)
    both, along = both.reshape(flat), along.reshape(flat)
    return _correlation(both[0], both[1], floor=8), _correlation(along[0], along[1], floor=250)
