"""Prompt vectors, computed once and kept in the store."""

import numpy as np

from conceptray.embedding.backbones import Backbone
from conceptray.embedding.store import Store


def prompt_vectors(store: Store, backbone: Backbone, groups: list[list[str]]) -> list[np.ndarray]:
    """A matrix for each group, with a unit vector for each of its prompts."""
    prompts = [prompt for group in groups for prompt in group]
    table = store.table(backbone.table("prompts"))
    if missing := sorted(set(prompts) - set(table.index().key)):
        import torch

        from conceptray.embedding.towers.library import load_library_model

        model = load_library_model(backbone)
        with torch.no_grad():
            vectors = [torch.nn.functional.normalize(model.encode_text(prompt), dim=0).numpy() for prompt in missing]
        table.append([{"id": text, "key": text, "vector": v} for text, v in zip(missing, vectors, strict=True)])
    ends = np.cumsum([len(group) for group in groups])
    return np.split(table.load(prompts, ["vector"])["vector"], ends[:-1])
