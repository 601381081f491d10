"""Linear layers in 8-bit integers. No scale depends on another image, so neither does a vector."""

import torch
from torch import Tensor

from conceptray.embedding.towers.kernels import ACTIVATIONS, Arithmetic, Layer, has_vnni, linear
from conceptray.embedding.towers.quantise import ZERO_POINT, fixed_levels, token_levels

HEADROOM = 1.15  # Beyond the widest input seen in calibration.


def input_statistics(x: Tensor) -> Tensor:
    """Each channel's mean, deviation and greatest distance from the mean, over the patch tokens."""
    patches = x[:, 1:].flatten(0, 1).float()
    mean = patches.mean(0)
    centred = patches - mean
    return torch.stack([mean, centred.square().mean(0).sqrt(), centred.abs().amax(0)])


class Int8Linear:
    """Patch tokens in int8; the class token in floats, because its noise would reach the embedding unaveraged.

    Inputs with a steady range use fixed scales, which lets the activation fuse into the product.
    The MLP's heavy-tailed hidden layer takes `per_token` scales.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, statistics: Tensor, arithmetic: Arithmetic, activation: str, per_token: bool
    ):
        self.exact: Layer = linear(weight, bias, arithmetic, activation)
        self.dtype, self.fused, self.per_token = arithmetic.dtype, ACTIVATIONS[activation].fused, per_token
        mean, deviation, reach = statistics
        # Share each channel's range between the input and the weight, so that neither is crushed.
        spread = deviation + deviation.mean() if per_token else reach + 0.1 * reach.mean()
        step = (spread / weight.square().sum(0).sqrt().clamp_min(1e-6)).sqrt()
        if per_token:
            self.gain = (1 / step).to(self.dtype).float()
            step = 1 / self.gain
        else:
            step *= (reach / step).max() * HEADROOM / 127
            self.gain, self.offset = 1 / step, 128.5 - mean / step
        scaled = weight * step
        self.scales = _widest(scaled).clamp_min(1e-12) / 127
        rounded = scaled.div_(self.scales[:, None]).round_()
        self.bias = bias + weight @ mean
        if per_token:  # The input is not centred, so take off what the rounded weights make of its mean.
            self.bias -= self.scales * (rounded @ (mean / step))
        self.packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), [512, weight.shape[1]])
        self.no_offsets = torch.zeros(len(weight), dtype=torch.int64)

    def __call__(self, x: Tensor) -> Tensor:
        if self.per_token:
            levels, steps = token_levels(x, self.gain)
            y = self._product(levels, ZERO_POINT, None, torch.float32)
            torch.addcmul(self.bias, y, steps, out=y)
        else:
            y = self._product(fixed_levels(x, self.gain, self.offset), 128, self.bias, self.dtype)
        y[:, 0] = self.exact(x[:, 0])
        return y

    def _product(self, levels: Tensor, zero: int, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        weights = (self.packed, self.scales, self.no_offsets, bias)
        return torch.ops.onednn.qlinear_pointwise(levels, 1.0, zero, *weights, 1.0, 0, dtype, *self.fused)


def _widest(weight: Tensor) -> Tensor:
    """What must fit in a byte, for each row. Without VNNI, neighbouring products are summed in 16 bits and saturate."""
    single = weight.abs().amax(1)
    if has_vnni():
        return single
    neighbours = weight[:, :-1:2] + weight[:, 1::2]
    return torch.maximum(single, neighbours.abs().amax(1))
