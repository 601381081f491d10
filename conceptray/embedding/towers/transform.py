"""Preprocessing, kept in bytes until the pixels reach the model."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

MEAN = 255 * torch.tensor([0.48145466, 0.4578275, 0.40821073])
DEVIATION = 255 * torch.tensor([0.26862954, 0.26130258, 0.27577711])

warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)  # It is only read.


@dataclass(frozen=True)
class Framing:
    """How a picture becomes a square of `side` pixels: its short side is resized to `short`, and the centre is cut."""

    side: int
    short: int
    squash: bool = False  # Both sides are resized to `short`.
    mode: str = "bicubic"
    round_down: bool = False  # For an odd margin. transformers rounds down, and torchvision to the even number.

    def __call__(self, image: Image.Image, exact: bool = False) -> Tensor:
        """Height × width × RGB bytes.

        torch resizes several times faster than Pillow and differs by one level in a few pixels. `exact` uses Pillow.
        """
        lengths = (1, 1) if self.squash else image.size
        width, height = (int(self.short * length / min(lengths)) for length in lengths)
        if exact:
            pixels = torch.from_numpy(np.array(image.resize((width, height), Image.Resampling[self.mode.upper()])))
        else:
            planes = torch.from_numpy(np.asarray(image))[None].permute(0, 3, 1, 2)
            pixels = functional.interpolate(planes, (height, width), mode=self.mode, antialias=True)[0].permute(1, 2, 0)
        whole = int if self.round_down else round
        top, left = whole((height - self.side) / 2), whole((width - self.side) / 2)
        return pixels[top : top + self.side, left : left + self.side]

    @property
    def uncropped(self) -> "Framing":
        return Framing(self.side, self.side, mode=self.mode)


def normalise(pixels: Tensor) -> Tensor:
    """A batch of bytes as the floats that the model was trained on, with channels before height and width."""
    # Whole lines of pixels, since a loop over three channels is not vectorised.
    mean, deviation = (values.to(pixels.device).repeat(pixels.shape[2]) for values in (MEAN, DEVIATION))
    lines = (pixels.flatten(2).float() - mean).div_(deviation)
    return lines.view(pixels.shape).permute(0, 3, 1, 2)
