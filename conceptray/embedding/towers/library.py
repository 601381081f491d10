"""Any image model, loaded by open_clip, transformers or timm, with its own transform and any tokenizer."""

import logging
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from conceptray.embedding.backbones import OPENAI_WEIGHTS, Backbone, model_folder, read_config
from conceptray.embedding.towers.kernels import ACTIVATIONS
from conceptray.embedding.towers.pooling import TowerOutput, pool_tokens, tapped_blocks
from conceptray.embedding.towers.transform import Framing
from conceptray.embedding.towers.vit import QUICK_GELU, Design
from conceptray.io.errors import UserError, some


class LibraryModel(ABC):
    model: Any
    transform: Any

    def __init__(self, visual: nn.Module, projection: nn.Module | None = None):
        self.seen = threading.local()  # Several threads run one model.
        self.tapped, self.projection = _tapped(visual), projection
        for block in self.tapped:
            block.register_forward_hook(lambda _, __, output: self.seen.middle.append(_pool(output)))
        if projection is not None:
            projection.register_forward_pre_hook(lambda _, inputs: setattr(self.seen, "penultimate", inputs[0]))

    @abstractmethod
    def prepare(self, image: Image.Image) -> Tensor: ...

    @abstractmethod
    def encode_images(self, pixels: Tensor) -> Tensor: ...

    @cached_property
    def side(self) -> int:
        return self._prepared_colour("black").shape[-1]

    @cached_property
    def colour_map(self) -> tuple[Tensor, Tensor]:
        """The matrix and offset that take RGB bytes to the model's input, as seen in the library's own transform."""
        middle = self.side // 2
        black, *primaries = (self._prepared_colour(c)[:, middle, middle] for c in ("black", "red", "lime", "blue"))
        return (torch.stack(primaries) - black) / 255, black

    def prepare_square(self, image: Image.Image) -> Tensor:
        matrix, offset = self.colour_map
        pixels = Framing(self.side, self.side)(image, exact=True)
        return (pixels.float() @ matrix + offset).permute(2, 0, 1)

    def framing(self) -> Framing | None:
        """For a transform of torchvision's steps. None if it does more than resize and crop."""
        first = self.transform.transforms[0]
        if type(first).__name__ != "Resize":
            return None
        sizes = [first.size] if isinstance(first.size, int) else first.size
        return Framing(self.side, sizes[0], len(sizes) == 2, first.interpolation.value)

    def design(self) -> Design | None:
        """Read from the loaded model, so that each library's defaults count. None if it is no plain transformer."""
        parts = list(self.tapped[0].modules()) if self.tapped else []
        norm = next((part for part in parts if isinstance(part, nn.LayerNorm)), None)
        heads = [getattr(part, name, None) for part in parts for name in ("num_heads", "num_attention_heads")]
        activation = next(filter(None, map(_activation, parts)), None)
        if not (norm and any(heads) and activation):
            return None
        matrix, offset = self.colour_map
        deviation = 1 / matrix.diagonal()
        return Design(
            side=self.side,
            head_width=norm.normalized_shape[0] // next(filter(None, heads)),
            epsilon=norm.eps,
            activation=activation,
            mean=(-offset * deviation).tolist(),
            deviation=deviation.tolist(),
            shows_penultimate=self.projection is not None,
        )

    def _prepared_colour(self, colour: str) -> Tensor:
        return self.prepare(Image.new("RGB", (64, 64), colour))

    def load_tokenizer(self, folder: Path) -> None:
        raise TypeError("This model reads no text.")

    def encode_text(self, prompt: str) -> Tensor:
        raise TypeError("This model reads no text.")

    def __call__(self, pixels: Tensor) -> TowerOutput:
        self.seen.middle, self.seen.penultimate = [], None
        embedding = self.encode_images(pixels)
        penultimate = embedding if self.seen.penultimate is None else self.seen.penultimate
        return TowerOutput(embedding, penultimate, torch.cat(self.seen.middle or [penultimate], 1))


class OpenClipModel(LibraryModel):
    def __init__(self, backbone: Backbone, folder: Path):
        import open_clip

        if backbone.openai_side:
            name, weights = f"{backbone.name}-quickgelu", str(folder / OPENAI_WEIGHTS)
        else:
            name, weights = f"local-dir:{folder}", None
            _check_open_clip_config(backbone, folder)
        self.model, self.transform = open_clip.create_model_from_pretrained(name, weights)
        self.name = name
        if not backbone.openai_side:
            _check_activation(backbone, folder, self.model)
        super().__init__(self.model.eval().visual)

    def prepare(self, image: Image.Image) -> Tensor:
        return self.transform(image)

    def encode_images(self, pixels: Tensor) -> Tensor:
        return self.model.encode_image(pixels)

    def load_tokenizer(self, folder: Path) -> None:
        import open_clip

        self.tokenizer = open_clip.get_tokenizer(self.name)

    def encode_text(self, prompt: str) -> Tensor:
        return self.model.encode_text(self.tokenizer([prompt]))[0]


class TransformersImageModel(LibraryModel):
    """Such as DINOv2 or ConvNeXt."""

    def __init__(self, backbone: Backbone, folder: Path):
        self.model, self.processor = _from_transformers(backbone, folder)
        if self.model.main_input_name != "pixel_values":
            raise UserError(f"{backbone.name} is not an image model.")
        super().__init__(self.model)

    def prepare(self, image: Image.Image) -> Tensor:
        return self.processor(image, return_tensors="pt")["pixel_values"][0]

    def framing(self) -> Framing | None:
        size = dict(getattr(self.processor, "size", None) or {})
        short = size.get("shortest_edge") or size.get("height")
        if not short:
            return None
        mode = Image.Resampling(self.processor.resample).name.lower()
        return Framing(self.side, short, not size.get("shortest_edge"), mode, round_down=True)

    def encode_images(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels)
        pooled = getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


class TransformersClipModel(TransformersImageModel):
    def __init__(self, backbone: Backbone, folder: Path):
        self.model, self.processor = _from_transformers(backbone, folder)
        if not hasattr(self.model, "get_text_features"):
            raise UserError(f"{backbone.name} is neither a CLIP-like model nor one of images alone.")
        LibraryModel.__init__(self, self.model.vision_model, getattr(self.model, "visual_projection", None))

    def encode_images(self, pixels: Tensor) -> Tensor:
        return self.model.get_image_features(pixel_values=pixels).pooler_output

    def load_tokenizer(self, folder: Path) -> None:
        import transformers

        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        except ImportError:  # SigLIP's class needs sentencepiece, and its tokenizer.json does not.
            if not (folder / "tokenizer.json").exists():
                raise
            self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)

    def encode_text(self, prompt: str) -> Tensor:
        length = self.model.config.text_config.max_position_embeddings  # SigLIP was trained on fully padded text.
        tokens = self.tokenizer([prompt], padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        return self.model.get_text_features(**tokens).pooler_output[0]


class TimmModel(LibraryModel):
    def __init__(self, backbone: Backbone, folder: Path):
        import timm

        self.model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
        self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))
        super().__init__(self.model)

    def prepare(self, image: Image.Image) -> Tensor:
        return self.transform(image)

    def encode_images(self, pixels: Tensor) -> Tensor:
        return self.model(pixels)


def _from_transformers(backbone: Backbone, folder: Path) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if (read_config(folder, "config.json") or {}).get("model_type") == "siglip2":  # The others say "siglip".
        raise UserError(
            f"{backbone.name} is a NaFlex model, whose patches form no square grid. "
            "Use a SigLIP 2 of fixed size, such as google/siglip2-base-patch16-224."
        )
    model, loading = transformers.AutoModel.from_pretrained(folder, output_loading_info=True, dtype=torch.float32)
    missing = set(loading["missing_keys"])
    if missing and all(name.startswith("pooler.") for name in missing):  # A classifier's checkpoint has none.
        model.pooler = None
    elif missing:
        raise UserError(f"{backbone.name} lacks weights, such as {min(missing)}.")
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    if backbone.normalisation:
        processor.image_mean, processor.image_std = backbone.normalisation
    return model.eval(), processor


def load_library_model(backbone: Backbone, with_text: bool = False) -> LibraryModel:
    folder = model_folder(backbone)
    load: Callable[[Backbone, Path], LibraryModel]
    if backbone.openai_side or (folder / "open_clip_config.json").exists():
        load = OpenClipModel
    elif "pretrained_cfg" in (read_config(folder, "config.json") or {}):
        load = TimmModel
    else:
        load = TransformersClipModel if backbone.reads_text else TransformersImageModel
    logging.getLogger("open_clip").setLevel(logging.ERROR)
    try:
        model = load(backbone, folder)
        if with_text:
            model.load_tokenizer(folder)
        return model
    except UserError:
        raise
    except Exception as error:  # Each library raises many types for a folder that does not hold its model.
        raise UserError(f"Can't load {backbone.name}: {' '.join(str(error).split())[:300]}") from None


def _check_open_clip_config(backbone: Backbone, folder: Path) -> None:
    import open_clip

    config = (read_config(folder, "open_clip_config.json") or {})["model_cfg"]
    known = {field.name for field in fields(open_clip.CLIPVisionCfg)}
    if unknown := sorted(config["vision_cfg"].keys() - known):
        raise UserError(
            f"{backbone.name} needs its authors' own version of open_clip, since it sets {some(unknown)}. "
            "Of the DermLIP models, use redlessone/DermLIP_ViT-B-16."
        )
    if text_model := config.get("text_cfg", {}).get("hf_model_name"):
        import transformers

        try:
            transformers.AutoConfig.from_pretrained(text_model)
        except OSError:
            raise UserError(
                f"{backbone.name} takes its text tower's config.json from {text_model}, which can't be fetched. "
                f"Without a network, first run `hf download {text_model} config.json` for this machine's cache."
            ) from None


def _check_activation(backbone: Backbone, folder: Path, model: Any) -> None:
    """OpenAI's weights load under plain GELU without complaint, and give other vectors."""
    import open_clip

    config = (read_config(folder, "open_clip_config.json") or {})["model_cfg"]
    needs_quick_gelu = {
        settings["hf_hub"].strip("/")
        for name, tag in open_clip.list_pretrained()
        if (settings := open_clip.get_pretrained_cfg(name, tag)).get("quick_gelu")
    }
    # OpenAI published in half precision, with the temperature at its cap; later checkpoints are not both.
    stem = next((weight for weight in model.visual.parameters() if weight.ndim == 4), None)
    capped = abs(model.logit_scale.item() - math.log(100)) < 1e-5
    looks_openai = capped and stem is not None and len(stem) <= 1024 and stem.half().float().equal(stem)
    if (backbone.source in needs_quick_gelu or looks_openai) and not config.get("quick_gelu"):
        raise UserError(
            f"{backbone.name} holds weights trained with QuickGELU, and its open_clip_config.json does not ask for it. "
            'Set "quick_gelu": true in its model_cfg.'
        )


def _activation(part: nn.Module) -> str | None:
    """Each library has classes of its own for these, so one is known by what it computes."""
    if "gelu" not in type(part).__name__.lower() or list(part.parameters()):
        return None
    x = torch.linspace(-4, 4, 33)
    known = {name: ACTIVATIONS[name].function(x) for name in ("gelu", "gelu_tanh")}
    known["quick_gelu"] = x * torch.sigmoid(QUICK_GELU * x)
    return next((name for name, y in known.items() if torch.allclose(part(x), y, atol=1e-5)), None)


def _tapped(visual: nn.Module) -> list[nn.Module]:
    stacks = [
        module
        for module in visual.modules()
        if isinstance(module, nn.ModuleList | nn.Sequential) and len({type(block) for block in module}) == 1
    ]
    blocks: list[nn.Module] = max(map(list, stacks), key=len, default=[])
    return [blocks[index] for index in tapped_blocks(len(blocks))] if blocks else []


def _pool(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    x = output[0] if isinstance(output, tuple) else output
    if x.ndim == 4:
        x = x.flatten(1, 2) if x.shape[1] == x.shape[2] else x.flatten(2).mT
    return pool_tokens(x[:, -(math.isqrt(x.shape[1]) ** 2) :])  # Class and register tokens come first.
