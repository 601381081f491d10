"""Prompt vectors, computed once and kept in the store."""

import numpy as np

from conceptray.encoders.backbones import Backbone
from conceptray.store.tables import Store


def prompt_vectors(store: Store, backbone: Backbone, prompts: list[str]) -> dict[str, np.ndarray]:
    table = store.table(backbone.table("prompts"))
    if missing := sorted(set(prompts) - set(table.index().key)):
        import torch

        from conceptray.encoders.library import load_library_model

        model = load_library_model(backbone)
        with torch.no_grad():
            vectors = [torch.nn.functional.normalize(model.encode_text(prompt), dim=0).numpy() for prompt in missing]
        table.append([{"id": text, "key": text, "vector": v} for text, v in zip(missing, vectors, strict=True)])
    return dict(zip(prompts, table.load(prompts, ["vector"])["vector"], strict=True))
