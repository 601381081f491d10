"""Prompt vectors, computed once and kept in the store."""

import gc
from pathlib import Path

import numpy as np

from conceptray.embedding.backbones import Backbone, model_folder, read_config
from conceptray.embedding.store import Store
from conceptray.io.errors import UserError

VOCABULARY_FILES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model")
LOWER_CASE_MODELS = ("siglip", "siglip2")  # SigLIP 2 was trained on lower case, and its tokenizer keeps capitals.


def prompt_vectors(store: Store, backbone: Backbone, groups: list[list[str]]) -> list[np.ndarray]:
    """A matrix for each group, with a unit vector for each of its prompts."""
    prompts = [prompt for group in groups for prompt in group]
    if not backbone.openai_side:
        folder = model_folder(backbone)
        _check_vocabulary(backbone, folder)
        if (read_config(folder, "config.json") or {}).get("model_type") in LOWER_CASE_MODELS:
            prompts = [prompt.lower() for prompt in prompts]
    table = store.table(backbone.table("prompts"))
    if missing := sorted(set(prompts) - set(table.index().key)):
        vectors = _encode(backbone, missing)
        gc.collect()  # The model's hooks refer back to it, and it would stay in the driver's memory.
        table.append([{"id": text, "key": text, "vector": v} for text, v in zip(missing, vectors, strict=True)])
    ends = np.cumsum([len(group) for group in groups])
    return np.split(table.load(prompts, ["vector"])["vector"], ends[:-1])


def _encode(backbone: Backbone, prompts: list[str]) -> list[np.ndarray]:
    import torch

    from conceptray.embedding.towers.library import load_library_model
    from conceptray.embedding.towers.text import TextTower

    model = TextTower(backbone) if backbone.openai_side else load_library_model(backbone, with_text=True)
    with torch.no_grad():
        return [torch.nn.functional.normalize(model.encode_text(prompt), dim=0).numpy() for prompt in prompts]


def _check_vocabulary(backbone: Backbone, folder: Path) -> None:
    """Without one, transformers builds an empty tokenizer, and every prompt gets the same vector."""
    open_clip = read_config(folder, "open_clip_config.json")
    if open_clip and not open_clip["model_cfg"].get("text_cfg", {}).get("hf_tokenizer_name"):
        return  # open_clip brings its own.
    if not any(any(folder.glob(pattern)) for pattern in VOCABULARY_FILES):
        fetch = f", as `hf download {backbone.source}` does" if backbone.revision else ""
        raise UserError(
            f"{backbone.name} has no tokenizer. Add one of {', '.join(VOCABULARY_FILES)} to {folder}{fetch}."
        )
