"""The text tower of OpenAI's CLIP, without the cost of its vision tower or of padding."""

import open_clip
import torch
from torch import Tensor

from conceptray.embedding.backbones import Backbone, model_folder
from conceptray.embedding.towers.checkpoints import text_weights


class TextTower:
    def __init__(self, backbone: Backbone):
        name = f"{backbone.name}-quickgelu"
        with torch.device("meta"):  # Drawing random weights would take longer than encoding every prompt.
            self.model = open_clip.CLIP(**open_clip.get_model_config(name)).eval()
        del self.model.visual
        self.model.load_state_dict(text_weights(model_folder(backbone)), assign=True)
        self.tokenizer = open_clip.get_tokenizer(name)

    def encode_text(self, prompt: str) -> Tensor:
        """No token attends to a later one, so those after the end token can be left out."""
        model, tokens = self.model, self.tokenizer([prompt])
        length = int(tokens.argmax()) + 1  # The end token has the highest number.
        later = torch.full((length, length), -torch.inf).triu(1)
        x = model.token_embedding(tokens[:, :length]) + model.positional_embedding[:length]
        x = model.transformer(x, attn_mask=later)
        return model.ln_final(x[0, -1]) @ model.text_projection
