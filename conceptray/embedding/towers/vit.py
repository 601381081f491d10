"""OpenAI CLIP's vision transformer, arranged for inference."""

import torch
from torch import Tensor
from torch.nn import functional

from conceptray.embedding.towers.int8 import Int8Linear, input_statistics
from conceptray.embedding.towers.kernels import Arithmetic, Layer, linear
from conceptray.embedding.towers.pooling import TowerOutput, pool_tokens, tapped_blocks
from conceptray.embedding.towers.transform import DEVIATION, MEAN

HEAD_WIDTH = 64
QUICK_GELU = 1.702  # QuickGELU(x) = SiLU(1.702 x) / 1.702, and both factors fold into the weights.


class VisionTransformer:
    """`statistics` holds each linear layer's calibrated input range; with it, those layers run in int8."""

    def __init__(
        self,
        weights: dict[str, Tensor],
        arithmetic: Arithmetic,
        statistics: dict[str, Tensor] | None = None,
    ):
        self.dtype = arithmetic.dtype
        self.small = {
            name: tensor.to(arithmetic.device)
            for name, tensor in weights.items()
            if tensor.ndim < 2 or name in ("positional_embedding", "proj")
        }
        self.width, _, self.patch, _ = weights["conv1.weight"].shape
        self.depth = sum(name.endswith("ln_1.weight") for name in weights)
        self.taps = tapped_blocks(self.depth)

        # Normalisation folds into the weights, so that pixels enter as whole numbers, which bf16 holds exactly.
        kernel = weights["conv1.weight"].permute(0, 2, 3, 1) / DEVIATION
        self.patchify = linear(kernel.flatten(1), (kernel * (128 - MEAN)).sum((1, 2, 3)), arithmetic)

        self.layers: dict[str, Layer] = {}
        for block in range(self.depth):
            for name, (weight, bias) in _block_weights(weights, block).items():
                key, silu = f"{block}.{name}", name == "expand"
                # The first MLP is by far the most sensitive to rounding, and the last one sees a single token.
                keep_float = (block == 0 and name in ("expand", "shrink")) or (
                    block == self.depth - 1 and name != "qkv"
                )
                if statistics is None or keep_float:
                    self.layers[key] = linear(weight, bias, arithmetic, silu)
                else:
                    self.layers[key] = Int8Linear(weight, bias, statistics[key], arithmetic, silu, name == "shrink")

    def __call__(self, pixels: Tensor, record: dict[str, Tensor] | None = None) -> TowerOutput:
        def apply(key: str, x: Tensor) -> Tensor:
            if record is not None and x.shape[1] > 1:
                record[key] = input_statistics(x)
            return self.layers[key](x)

        count, side = len(pixels), pixels.shape[1] // self.patch
        patches = pixels.reshape(count, side, self.patch, side, -1).transpose(2, 3).reshape(count, side * side, -1)
        x = self.patchify(patches.to(self.dtype).sub_(128)).float()
        x = torch.cat([self.small["class_embedding"].expand(count, 1, -1), x], 1)
        x = self._norm(x.add_(self.small["positional_embedding"]), "ln_pre")
        middle = []
        for block in range(self.depth):
            prefix = f"transformer.resblocks.{block}"
            mixed = apply(f"{block}.qkv", self._norm(x, f"{prefix}.ln_1"))
            query, key, value = mixed.unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
            if block == self.depth - 1:  # Only the class token is read after the last block.
                x, query = x[:, :1].clone(), query[:, :, :1]
            x += apply(f"{block}.merge", _attend(query, key, value).transpose(1, 2).flatten(2))
            x += apply(f"{block}.shrink", apply(f"{block}.expand", self._norm(x, f"{prefix}.ln_2")))
            if block in self.taps:
                middle.append(pool_tokens(x[:, 1:]))
        penultimate = self._norm(x[:, 0], "ln_post")
        return TowerOutput(penultimate @ self.small["proj"], penultimate, torch.cat(middle, 1))

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return functional.layer_norm(x, (self.width,), self.small[f"{name}.weight"], self.small[f"{name}.bias"])


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.dtype == torch.bfloat16:  # On a CPU, oneDNN's separate steps are far faster than torch's fused kernel.
        scores = query.contiguous() @ key.contiguous().mT
        return scores.to_mkldnn().softmax(-1).to_dense() @ value.contiguous()
    return functional.scaled_dot_product_attention(query, key, value, scale=1.0)


def _block_weights(weights: dict[str, Tensor], block: int) -> dict[str, tuple[Tensor, Tensor]]:
    def pair(stem: str) -> tuple[Tensor, Tensor]:
        prefix = f"transformer.resblocks.{block}.{stem}"
        return weights[f"{prefix}weight"], weights[f"{prefix}bias"]

    qkv, expand, shrink = pair("attn.in_proj_"), pair("mlp.c_fc."), pair("mlp.c_proj.")
    query_scale = torch.ones(len(qkv[1]))
    query_scale[: len(query_scale) // 3] = HEAD_WIDTH**-0.5
    return {
        "qkv": (qkv[0] * query_scale[:, None], qkv[1] * query_scale),
        "merge": pair("attn.out_proj."),
        "expand": (expand[0] * QUICK_GELU, expand[1] * QUICK_GELU),
        "shrink": (shrink[0] / QUICK_GELU, shrink[1]),
    }
