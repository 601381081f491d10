"""Features of a few images, made in this process and stored nowhere."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from conceptray.data.images.decode import black_out, decode_image, decode_mask, read_file
from conceptray.embedding.backbones import Backbone, with_same_weights
from conceptray.embedding.encoder import ImageEncoder
from conceptray.embedding.features import COLUMNS, Features
from conceptray.embedding.segmenter import load_segmenter
from conceptray.embedding.views import Picture
from conceptray.io.errors import BadImage


class ImageReader:
    def __init__(self, backbones: list[Backbone], precision: str, segmenter: str | None, view: str, allows_int8: bool):
        self.precision, self.view = precision, view
        self.encoders = [ImageEncoder(with_same_weights(own), precision, "cpu", allows_int8) for own in backbones]
        self.segmenter = load_segmenter(segmenter) if segmenter else None

    def picture(self, image: str, mask: str | None = None) -> Picture:
        try:
            decoded = decode_image(read_file(image), self.precision == "fp32")
            if self.segmenter:
                with one_thread():
                    return Picture(decoded.image, black_out(decoded.image, self.segmenter.mask(decoded.image)))
            if mask:
                return Picture(decoded.image, black_out(decoded.image, decode_mask(read_file(mask), decoded)))
            return Picture(decoded.image)
        except BadImage as error:
            raise BadImage(f"{image}: {error}.") from None

    def features(self, pictures: list[Picture]) -> Features:
        backbones = []
        for encoder in self.encoders:
            with one_thread():
                rows = encoder.embed([picture.pixels(encoder, self.view) for picture in pictures])
            backbones.append({name: np.stack([row[name] for row in rows]) for name in COLUMNS})
        return Features.of(backbones)

    def tokens(self, picture: Picture) -> list[tuple[int, np.ndarray]]:
        """For each tapped layer: where it starts in `Features.layers`, and the picture's patches × width."""
        found, end = [], 0
        for encoder in self.encoders:
            with one_thread():
                embedding_width, middle_width, layers = encoder.tokens(picture.pixels(encoder, self.view))
            start = end + embedding_width
            for layer in layers:
                found.append((start, layer))
                start += 2 * layer.shape[1]
            end += embedding_width + middle_width
        return found


@contextmanager
def one_thread() -> Iterator[None]:
    """As in a run's actors, so that the vectors are the same."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
