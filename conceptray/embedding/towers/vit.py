"""The vision transformer of CLIP, SigLIP and DINOv2, arranged for inference. Weights have open_clip's names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from conceptray.embedding.towers.int8 import Int8Linear, input_statistics
from conceptray.embedding.towers.kernels import Arithmetic, Layer, linear
from conceptray.embedding.towers.pooling import TowerOutput, pool_tokens, tapped_blocks
from conceptray.embedding.towers.quantise import add_in_place
from conceptray.embedding.towers.transform import DEVIATION, MEAN

QUICK_GELU = 1.702  # QuickGELU(x) = SiLU(1.702 x) / 1.702, and both factors fold into the weights.
CACHED_SCORES = 120_000
BLOCKS = "transformer.resblocks"
POOL = "pool"  # SigLIP's head: a block whose only query is a learned probe.


@dataclass(frozen=True)
class Design:
    """What a checkpoint's weights do not say. The defaults are OpenAI's."""

    side: int
    head_width: int = 64
    epsilon: float = 1e-5
    activation: str = "quick_gelu"
    mean: Sequence[float] = tuple(MEAN.tolist())  # Of the bytes.
    deviation: Sequence[float] = tuple(DEVIATION.tolist())
    shows_penultimate: bool = True  # Otherwise the embedding stands in for it, as on the library's path.


class VisionTransformer:
    """`statistics` holds each linear layer's calibrated input range; with it, those layers run in int8."""

    def __init__(
        self,
        design: Design,
        weights: dict[str, Tensor],
        arithmetic: Arithmetic,
        statistics: dict[str, Tensor] | None = None,
    ):
        self.design, self.dtype = design, arithmetic.dtype
        self.width, _, self.patch, _ = weights["conv1.weight"].shape
        self.depth = sum(name.endswith("ln_1.weight") for name in weights)
        self.taps = tapped_blocks(self.depth)
        self.class_tokens = int("class_embedding" in weights)
        small = {name: tensor for name, tensor in weights.items() if tensor.ndim < 2 or name == "proj"}
        small["positions"] = _positions(weights["positional_embedding"], self.class_tokens, design.side // self.patch)
        self.small = {name: tensor.to(arithmetic.device) for name, tensor in small.items()}
        # Where only the class token is read after the last block, that block need compute no other.
        self.pruned = self.depth - 1 if self.class_tokens and self.depth - 1 not in self.taps else None

        # Normalisation folds into the weights, so that pixels enter as whole numbers, which bf16 holds exactly.
        kernel = weights["conv1.weight"].permute(0, 2, 3, 1) / torch.tensor(design.deviation)
        offset = (kernel * (128 - torch.tensor(design.mean))).sum((1, 2, 3)) + weights.get("conv1.bias", 0)
        self.patchify = linear(kernel.flatten(1), offset, arithmetic)

        self.layers: dict[str, Layer] = {}
        blocks: list[int | str] = [*range(self.depth), *([POOL] if f"{POOL}.probe" in weights else [])]
        for block in blocks:
            for name, (weight, bias, activation) in _block_weights(design, weights, block).items():
                key = f"{block}.{name}"
                # The first MLP is by far the most sensitive to rounding, and a single token's noise is not averaged.
                sensitive = block == POOL or (block == 0 and name in ("expand", "shrink"))
                single_token = block == self.pruned and name != "qkv"
                if statistics is None or sensitive or single_token:
                    self.layers[key] = linear(weight, bias, arithmetic, activation)
                else:
                    per_token = name == "shrink"
                    self.layers[key] = Int8Linear(weight, bias, statistics[key], arithmetic, activation, per_token)

    def __call__(self, pixels: Tensor, record: dict[str, Tensor] | None = None) -> TowerOutput:
        def apply(key: str, x: Tensor) -> Tensor:
            if record is not None and x.shape[1] > 1:
                record[key] = input_statistics(x)
            return self.layers[key](x)

        def heads(block: int | str, x: Tensor) -> Tensor:
            return apply(f"{block}.qkv", x).unflatten(-1, (3, -1, self.design.head_width)).permute(2, 0, 3, 1, 4)

        def merged(block: int | str, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            return apply(f"{block}.merge", _attend(query, key, value))

        def mlp(block: int | str, x: Tensor) -> Tensor:
            return apply(f"{block}.shrink", apply(f"{block}.expand", self._norm(x, f"{_prefix(block)}.ln_2")))

        x, middle = self._tokens(pixels), []
        for block in range(self.depth):
            query, key, value = heads(block, self._norm(x, f"{_prefix(block)}.ln_1"))
            if block == self.pruned:
                x, query = x[:, :1].clone(), query[:, :, :1]
            add_in_place(x, merged(block, query, key, value))
            add_in_place(x, mlp(block, x))
            if block in self.taps:
                middle.append(pool_tokens(x[:, self.class_tokens :]))
        if f"{POOL}.probe" in self.small:
            probe = self.small[f"{POOL}.probe"].expand(len(x), 1, -1)
            query, key, value = heads(POOL, torch.cat([probe, self._norm(x, "ln_post")], 1))
            x = merged(POOL, query[:, :, :1], key[:, :, 1:], value[:, :, 1:]).float()
            pooled = (x + mlp(POOL, x))[:, 0]
        else:
            pooled = self._norm(x[:, 0], "ln_post")
        embedding = pooled @ self.small["proj"] if "proj" in self.small else pooled
        return TowerOutput(embedding, pooled if self.design.shows_penultimate else embedding, torch.cat(middle, 1))

    def _tokens(self, pixels: Tensor) -> Tensor:
        count, side = len(pixels), pixels.shape[1] // self.patch
        pixels = pixels[:, : side * self.patch, : side * self.patch]  # A convolution also leaves out the remainder.
        patches = pixels.reshape(count, side, self.patch, side, -1).transpose(2, 3).reshape(count, side * side, -1)
        x = self.patchify(patches.to(self.dtype).sub_(128)).float()
        if self.class_tokens:
            x = torch.cat([self.small["class_embedding"].expand(count, 1, -1), x], 1)
        x += self.small["positions"]
        return self._norm(x, "ln_pre") if "ln_pre.weight" in self.small else x

    def _norm(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self.small[f"{name}.weight"], self.small[f"{name}.bias"]
        return functional.layer_norm(x, (self.width,), weight, bias, self.design.epsilon)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """From images × heads × tokens × width, with the queries already scaled, to images × tokens × channels."""
    if query.dtype != torch.bfloat16:
        return functional.scaled_dot_product_attention(query, key, value, scale=1.0).transpose(1, 2).flatten(2)
    # On a CPU, oneDNN's separate steps are far faster than torch's fused kernel, if their arrays stay in cache.
    images, heads, tokens, width = query.shape
    mixed = torch.empty(images, tokens, heads, width, dtype=query.dtype)
    step = max(CACHED_SCORES // (heads * tokens * key.shape[2]), 1)
    for few in (slice(start, start + step) for start in range(0, images, step)):
        scores = query[few].contiguous() @ key[few].contiguous().mT
        attention = scores.to_mkldnn().softmax(-1).to_dense()
        mixed[few] = (attention @ value[few].contiguous()).transpose(1, 2)
    return mixed.flatten(2)


def _positions(learned: Tensor, class_tokens: int, side: int) -> Tensor:
    """DINOv2 was trained on a larger grid than it is used on."""
    grid = learned[class_tokens:]
    if len(grid) == side * side:
        return learned
    planes = grid.T.unflatten(1, (math.isqrt(len(grid)), -1))[None]
    resized = functional.interpolate(planes, (side, side), mode="bicubic")
    return torch.cat([learned[:class_tokens], resized[0].flatten(1).T])


def _prefix(block: int | str) -> str:
    return POOL if block == POOL else f"{BLOCKS}.{block}"


def _block_weights(
    design: Design, weights: dict[str, Tensor], block: int | str
) -> dict[str, tuple[Tensor, Tensor, str]]:
    """Each linear layer's weight, bias and activation, with every constant factor folded in."""
    prefix = _prefix(block)

    def scaled(stem: str, gain: Tensor | float) -> tuple[Tensor, Tensor]:
        weight, bias = weights[f"{prefix}.{stem}weight"], weights[f"{prefix}.{stem}bias"]
        if isinstance(gain, Tensor):
            return weight * gain[:, None], bias * gain
        return (weight, bias) if gain == 1 else (weight * gain, bias * gain)

    query_scale = torch.ones(len(weights[f"{prefix}.attn.in_proj_bias"]))
    query_scale[: len(query_scale) // 3] = design.head_width**-0.5
    stretch, activation = (QUICK_GELU, "silu") if design.activation == "quick_gelu" else (1, design.activation)
    shrink, shrink_bias = scaled("mlp.c_proj.", weights.get(f"{prefix}.ls_2.gamma", 1))
    return {
        "qkv": (*scaled("attn.in_proj_", query_scale), "none"),
        "merge": (*scaled("attn.out_proj.", weights.get(f"{prefix}.ls_1.gamma", 1)), "none"),
        "expand": (*scaled("mlp.c_fc.", stretch), activation),
        "shrink": (shrink / stretch, shrink_bias, "none"),
    }
