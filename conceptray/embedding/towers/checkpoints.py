"""Reads a tower's weights from a checkpoint of open_clip, transformers or timm, under open_clip's names."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from conceptray.embedding.backbones import weight_files

OF_A_PAIR = re.compile(r"visual[._]|vision_model\.")  # The vision half of a model that also reads text.
UNUSED = re.compile(r"^(head|classifier)\.|mask_token|position_ids")
# Applied in order. A digit after `in_proj` gives a part's place in the joined weight.
RENAMES = (
    (r"^(visual_projection|visual\.head\.proj)\.weight", "proj_transposed"),
    (r"^(visual\.trunk|visual|vision_model|dinov2|vit)\.", ""),
    (r"^embeddings\.", ""),
    (r"^(patch_embedding|patch_embeddings\.projection|patch_embed\.proj)\.", "conv1."),
    (r"^cls_token", "class_embedding"),
    (r"^(position_embedding\.weight|position_embeddings|pos_embed)", "positional_embedding"),
    (r"^(pre_layrnorm|norm_pre)\.", "ln_pre."),
    (r"^(post_layernorm|layernorm|norm)\.", "ln_post."),
    (r"^(encoder\.layers?|blocks)\.", "transformer.resblocks."),
    (r"^head\.", "pool."),
    (r"^attn_pool\.(?=q\.|kv\.|proj\.)", "pool.attn."),
    (r"^attn_pool\.", "pool."),
    (r"\.latent", ".probe"),
    (r"\.(layer_norm1|norm1|layernorm_before)\.", ".ln_1."),
    (r"\.(layer_norm2|norm2|layernorm_after|layernorm|norm)\.", ".ln_2."),
    (r"\.(self_attn|attention\.attention|attention)\.", ".attn."),
    (r"\.attn\.qkv\.", ".attn.in_proj_"),
    (r"\.attn\.(q_proj|query|q)\.", ".attn.in_proj0_"),
    (r"\.attn\.(k_proj|key|kv)\.", ".attn.in_proj1_"),
    (r"\.attn\.(v_proj|value)\.", ".attn.in_proj2_"),
    (r"\.attn\.(output\.dense|o_proj|proj)\.", ".attn.out_proj."),
    (r"\.(mlp\.fc1|intermediate\.dense)\.", ".mlp.c_fc."),
    (r"\.(mlp\.fc2|output\.dense)\.", ".mlp.c_proj."),
    (r"\.(?:layer_scale|ls)(\d)\.\w+", r".ls_\1.gamma"),
)
KNOWN = re.compile(
    r"(class|positional)_embedding|proj|proj_transposed|pool\.probe|(conv1|ln_pre|ln_post)\.(weight|bias)"
    r"|(transformer\.resblocks\.\d+|pool)\."
    r"(ls_\d\.gamma|(ln_\d\.|attn\.in_proj\d?_|attn\.out_proj\.|mlp\.c_fc\.|mlp\.c_proj\.)(weight|bias))"
)


def vision_weights(folder: Path) -> dict[str, Tensor]:
    """In fp32, under the checkpoint's own names."""
    tensors = dict(pair for path in weight_files(folder) for pair in _tensors(path))
    paired = {name: tensor for name, tensor in tensors.items() if OF_A_PAIR.match(name)}
    return {name: tensor.float() for name, tensor in (paired or tensors).items() if not UNUSED.search(name)}


def text_weights(folder: Path) -> dict[str, Tensor]:
    """In fp32, from one of open_clip's checkpoints."""
    pairs = (pair for path in weight_files(folder) for pair in _tensors(path))
    return {name: tensor.float() for name, tensor in pairs if not OF_A_PAIR.match(name)}


def transformer_weights(found: dict[str, Tensor]) -> dict[str, Tensor] | None:
    """None where the model has a part that `VisionTransformer` lacks."""
    renamed = {_renamed(name): tensor for name, tensor in found.items()}
    if not all(map(KNOWN.fullmatch, renamed)):
        return None
    parts = defaultdict(list)
    for name in sorted(renamed):
        parts[re.sub(r"in_proj\d", "in_proj", name)].append(renamed[name])
    weights = {name: torch.cat(own) if len(own) > 1 else own[0] for name, own in parts.items()}
    if "proj_transposed" in weights:
        weights["proj"] = weights.pop("proj_transposed").T
    for name in weights.keys() & {"class_embedding", "positional_embedding", "pool.probe"}:
        weights[name] = weights[name].squeeze()
    return weights


def _renamed(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """Both formats are mapped into memory, so the other tower is never read."""
    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            yield from ((name, file.get_tensor(name)) for name in file.keys())  # noqa: SIM118
    else:
        stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        yield from ((name, value) for name, value in stored.items() if isinstance(value, Tensor))
