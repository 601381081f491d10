"""A small U-Net that finds the lesion, and the file that holds it."""

from itertools import pairwise

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from conceptray.io import files
from conceptray.io.errors import BadImage, UserError

FORMAT = 2
SIZE = (128, 96)
WIDTHS = (16, 32, 64, 96, 128)


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Sequential(_block(a, b, 2), _block(b, b)) for a, b in pairwise((3, *WIDTHS)))
        self.up = nn.ModuleList(_block(a + b, b) for a, b in pairwise(WIDTHS[::-1]))
        self.head = nn.Conv2d(WIDTHS[0], 1, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        """Pixels in 0..1 to logits at half their size."""
        x = (pixels - pixels.mean((2, 3), keepdim=True)) / (pixels.std((1, 2, 3), keepdim=True) + 0.03)
        skips = []
        for layer in self.down:
            skips.append(x := layer(x))
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            x = layer(torch.cat([functional.interpolate(x, skip.shape[2:]), skip], 1))
        return self.head(x)

    @torch.no_grad()
    def find(self, image: Image.Image) -> np.ndarray:
        pixels = torch.tensor(shrink(image))[None].permute(0, 3, 1, 2) / 255
        logits = Image.fromarray(self(pixels)[0, 0].numpy()).resize(image.size, Image.Resampling.BILINEAR)
        return np.asarray(logits) > 0

    def mask(self, image: Image.Image) -> Image.Image:
        if not (inside := self.find(image)).any():
            raise BadImage("the segmenter found no lesion")
        return Image.fromarray(inside)

    def to_bytes(self, image_keys: list[str]) -> bytes:
        """The keys of its training images let a benchmark check that none of them is a test image."""
        trained_on = torch.tensor(list(" ".join(image_keys).encode()), dtype=torch.uint8)
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        return safetensors.torch.save(tensors | {"format": torch.tensor(FORMAT), "trained_on": trained_on})


def shrink(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize(SIZE, Image.Resampling.BOX))


def load_segmenter(uri: str) -> Segmenter:
    segmenter = Segmenter()
    try:
        tensors = safetensors.torch.load(files.read(uri, limit=100_000_000))
        files.check_format(int(tensors.pop("format")), FORMAT, uri)
        tensors.pop("trained_on", None)
        segmenter.load_state_dict(tensors)
    except safetensors.SafetensorError, KeyError, RuntimeError:
        raise UserError(f"{uri} is not a segmenter. `conceptray train-segmenter` makes one.") from None
    return segmenter.eval()
