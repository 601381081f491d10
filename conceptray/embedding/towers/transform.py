"""OpenAI CLIP's preprocessing, kept in bytes until the pixels reach the model."""

import warnings

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

MEAN = 255 * torch.tensor([0.48145466, 0.4578275, 0.40821073])
DEVIATION = 255 * torch.tensor([0.26862954, 0.26130258, 0.27577711])

warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)  # It is only read.


def centre_square(image: Image.Image, side: int, exact: bool = False) -> Tensor:
    """Resize the short side and crop, giving height × width × RGB bytes.

    torch resizes several times faster than Pillow and differs by one level in a few pixels; `exact` keeps to Pillow.
    """
    width, height = (int(side * length / min(image.size)) for length in image.size)
    if exact:
        pixels = torch.from_numpy(np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)))
    else:
        planes = torch.from_numpy(np.asarray(image))[None].permute(0, 3, 1, 2)
        pixels = functional.interpolate(planes, (height, width), mode="bicubic", antialias=True)[0].permute(1, 2, 0)
    top, left = round((height - side) / 2), round((width - side) / 2)
    return pixels[top : top + side, left : left + side]


def normalise(pixels: Tensor) -> Tensor:
    """A batch of bytes as the floats that the model was trained on, with channels before height and width."""
    return ((pixels - MEAN.to(pixels.device)) / DEVIATION.to(pixels.device)).permute(0, 3, 1, 2)
