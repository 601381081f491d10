"""OpenAI CLIP's ResNet, arranged for inference."""

import torch
from torch import Tensor
from torch.nn import functional

from conceptray.embedding.towers.kernels import Arithmetic, Convolution, linear
from conceptray.embedding.towers.pooling import TowerOutput, pool_tokens
from conceptray.embedding.towers.transform import normalise

HEAD_WIDTH = 64


class ResNet:
    """`statistics` holds each convolution's mean input, which guides how its weights are rounded."""

    def __init__(
        self,
        weights: dict[str, Tensor],
        arithmetic: Arithmetic,
        statistics: dict[str, Tensor] | None = None,
    ):
        full = Arithmetic(arithmetic.device)
        self.layers: dict[str, Convolution] = {}
        for name, weight in weights.items():
            if weight.ndim != 4:
                continue
            key = name.removesuffix(".weight")
            norm = key.replace("conv", "bn").replace("downsample.0", "downsample.1")
            gain = weights[f"{norm}.weight"] / (weights[f"{norm}.running_var"] + 1e-5).sqrt()
            bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
            weight = weight * gain[:, None, None, None]
            numbers, stride = (full, 2) if key == "conv1" else (arithmetic, 1)
            if statistics:
                weight, bias = _round_without_drift(weight, bias, statistics[key], numbers.dtype)
            self.layers[key] = Convolution(weight, bias, numbers, stride, relu="downsample" not in key)
        self.depths = [sum(key.startswith(f"layer{stage}.") for key in self.layers) // 3 for stage in range(1, 5)]
        self.positions = full.place(weights["attnpool.positional_embedding"])
        self.query, self.output = (
            linear(weights[f"attnpool.{name}_proj.weight"], weights[f"attnpool.{name}_proj.bias"], full)
            for name in "qc"
        )
        self.keys, self.values = (
            full.place(weights[f"attnpool.{name}_proj.weight"]).unflatten(0, (-1, HEAD_WIDTH)) for name in "kv"
        )
        self.value_bias = full.place(weights["attnpool.v_proj.bias"])

    def __call__(self, pixels: Tensor, record: dict[str, Tensor] | None = None) -> TowerOutput:
        def apply(key: str, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
            if record is not None:
                record[key] = x.float().mean((0, 2, 3))
            return self.layers[key](x, shortcut)

        x = _halve(apply("conv3", apply("conv2", apply("conv1", normalise(pixels)))))
        middle = []
        for stage, depth in enumerate(self.depths, 1):
            for block in range(depth):
                name = f"layer{stage}.{block}"
                y = apply(f"{name}.conv2", apply(f"{name}.conv1", x))
                if block == 0:
                    x, y = (_halve(x), _halve(y)) if stage > 1 else (x, y)
                    x = apply(f"{name}.downsample.0", x)
                x = apply(f"{name}.conv3", y, shortcut=x)
            middle.append(pool_tokens(x.flatten(2).mT))
        penultimate = self._attention_pool(x.flatten(2).mT.float())
        return TowerOutput(self.output(penultimate), penultimate, torch.cat(middle, 1))

    def _attention_pool(self, tokens: Tensor) -> Tensor:
        """With one query, it is cheaper to carry the query to the tokens than to project every token."""
        tokens = torch.cat([tokens.mean(1, keepdim=True), tokens], 1) + self.positions
        query = self.query(tokens[:, 0]).unflatten(-1, (-1, HEAD_WIDTH)) * HEAD_WIDTH**-0.5
        attention = (torch.einsum("nhd,hdc->nhc", query, self.keys) @ tokens.mT).softmax(-1)
        return torch.einsum("nhc,hdc->nhd", attention @ tokens, self.values).flatten(1) + self.value_bias


def _halve(x: Tensor) -> Tensor:
    return functional.avg_pool2d(x, 2)


def _round_without_drift(weight: Tensor, bias: Tensor, mean_input: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Round so that the mean output is kept. Plain bf16 rounding shifts it, and the cosine to fp32 falls to 0.997."""
    flat, mean = weight.flatten(1), mean_input.repeat_interleave(weight[0, 0].numel())
    rounded, rounded_bias = flat.to(dtype).float(), bias.to(dtype).float()
    # Small weights have the finest steps, so they can absorb the drift.
    direction = (flat.abs() < 0.3 * flat.abs().mean(1, keepdim=True)) * mean
    direction /= (direction @ mean)[:, None] + 0.01 * (mean @ mean) + 1e-12
    for _ in range(3):
        drift = (flat - rounded) @ mean + bias - rounded_bias
        rounded = rounded.addcmul_(direction, drift[:, None]).to(dtype).float()
    return rounded.view_as(weight), rounded_bias
