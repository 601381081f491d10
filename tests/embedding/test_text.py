import numpy as np
import open_clip
import pytest
import torch

from conceptray.embedding.backbones import resolve_backbone
from conceptray.embedding.store import Store
from conceptray.embedding.text import prompt_vectors

PROMPTS = ["This is dermatoscopy", "Blue-whitish veil, naïve 🙂", "", "streaks " * 100, "a <end_of_text> b"]


@pytest.mark.parametrize("name", ["ViT-B-32", "RN50"])
def test_prompts_of_any_length_match_open_clip(name, tmp_path):
    model = open_clip.create_model(f"{name}-quickgelu", "openai").eval()
    with torch.no_grad():
        expected = model.encode_text(open_clip.get_tokenizer(name)(PROMPTS), normalize=True).numpy()
    (found,) = prompt_vectors(Store.open(str(tmp_path)), resolve_backbone(name), [PROMPTS])
    np.testing.assert_allclose(found, expected, atol=2e-6)
