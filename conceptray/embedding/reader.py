"""Features of a few images, made in this process and stored nowhere."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image

from conceptray.data.images.decode import black_out, decode_image, decode_mask, read_file
from conceptray.embedding.backbones import Backbone, with_same_weights
from conceptray.embedding.encoder import ImageEncoder
from conceptray.embedding.features import COLUMNS, Features
from conceptray.embedding.segmenter import load_segmenter
from conceptray.io.errors import BadImage

BATCH = 16


class ImageReader:
    def __init__(self, backbones: list[Backbone], precision: str, segmenter: str | None):
        self.precision = precision
        self.encoders = [ImageEncoder(with_same_weights(backbone), precision) for backbone in backbones]
        self.segmenter = load_segmenter(segmenter) if segmenter else None

    def features(self, images: list[str], masks: list[str]) -> Features:
        vectors: list[list[dict[str, np.ndarray]]] = [[] for _ in self.encoders]
        with one_thread():
            for start in range(0, len(images), BATCH):
                rows = range(start, min(start + BATCH, len(images)))
                pictures = [self._picture(images[row], masks[row] if masks else None) for row in rows]
                for encoder, found in zip(self.encoders, vectors, strict=True):
                    found += encoder.embed([encoder.prepare(picture) for picture in pictures])
        return Features.of([{name: np.stack([row[name] for row in found]) for name in COLUMNS} for found in vectors])

    def _picture(self, image: str, mask: str | None) -> Image.Image:
        try:
            decoded = decode_image(read_file(image), self.precision == "fp32")
            if self.segmenter:
                return black_out(decoded.image, self.segmenter.mask(decoded.image))
            return black_out(decoded.image, decode_mask(read_file(mask), decoded)) if mask else decoded.image
        except BadImage as error:
            raise BadImage(f"{image}: {error}.") from None


@contextmanager
def one_thread() -> Iterator[None]:
    """As in a run's actors, so that the vectors are the same."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
