"""A short signature that survives resizing and re-encoding, and a search for matching ones."""

import numpy as np
from PIL import Image

GRID, BANDS = 48, 17
MATCH = 0.95
_COSINES = np.cos(np.pi * np.arange(BANDS)[:, None] * (np.arange(GRID) + 0.5) / GRID).astype(np.float32)
# Lesions all look like one dark blob at low frequencies, so detail is weighted up to match.
_WEIGHTS = np.hypot(*np.mgrid[:BANDS, :BANDS]).astype(np.float32) ** 1.5


def signature(image: Image.Image) -> np.ndarray:
    grey = np.asarray(image.convert("L").convert("F").resize((GRID, GRID), Image.Resampling.BOX))
    spectrum = (_COSINES @ (grey - grey.mean()) @ _COSINES.T * _WEIGHTS)[1:, 1:].ravel()
    return (127 * spectrum / max(np.abs(spectrum).max(), 1.0)).round().astype(np.int8)


def matching_pairs(signatures: np.ndarray, rounds: int = 40, window: int = 8) -> np.ndarray:
    """Row pairs that show the same picture. Sorting by sampled signs brings them together in n log n time."""
    rng = np.random.default_rng(0)
    signs = np.packbits(signatures > 0, axis=1)
    found = [np.empty((0, 2), np.int64)]
    for _ in range(rounds):
        codes = np.ascontiguousarray(signs[:, rng.permutation(signs.shape[1])[:4]]).view(">u4")[:, 0]
        order = np.argsort(codes.astype(np.uint32))
        words = np.ascontiguousarray(signs[order].view(np.uint64).T)
        for gap in range(1, window + 1):
            close = np.flatnonzero(np.bitwise_count(words[:, gap:] ^ words[:, :-gap]).sum(0, dtype=np.uint16) < 56)
            found.append(np.sort(np.stack([order[close], order[close + gap]], 1), 1))
    pairs = np.unique(np.concatenate(found), axis=0)
    return np.concatenate([part[_match(signatures, part)] for part in np.array_split(pairs, 1 + len(pairs) // 50_000)])


def _match(signatures: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    first, second = (signatures[rows].astype(np.float32) for rows in pairs.T)
    return (first * second).sum(1) > MATCH * np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
