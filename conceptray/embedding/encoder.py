"""Images to vectors: one interface over every backbone, device and precision."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from conceptray.embedding.backbones import OPENAI_WEIGHTS, Backbone, model_folder
from conceptray.embedding.towers.calibration import calibrate, picture
from conceptray.embedding.towers.kernels import Arithmetic, choose_arithmetic
from conceptray.embedding.towers.library import load_library_model
from conceptray.embedding.towers.pooling import TowerOutput
from conceptray.embedding.towers.resnet import ResNet
from conceptray.embedding.towers.transform import centre_square
from conceptray.embedding.towers.vit import VisionTransformer
from conceptray.io import files
from conceptray.io.errors import UserError

Tower = Callable[[Tensor], TowerOutput]
GPU_BATCH = 64


class ImageEncoder:
    """Safe to call from several threads. Encoders with the same `preparation` can share prepared pixels."""

    side: int  # The model's input size.
    prepare: Callable[[Image.Image], Tensor]
    prepare_square: Callable[[Image.Image], Tensor]  # For a square picture, of which nothing is cropped.
    preparation: Hashable

    @torch.no_grad()
    def __init__(self, backbone: Backbone, precision: str = "auto", device: str = "cpu"):
        self.arithmetic = choose_arithmetic(precision, device)
        if backbone.openai_side:
            self.prepare = partial(centre_square, side=backbone.openai_side, exact=precision == "fp32")
            self.side, self.prepare_square = backbone.openai_side, self.prepare
            self.preparation = backbone.openai_side
            self.tower = self._openai_tower(backbone)
        else:
            self.preparation = backbone.name
            self.tower = self._library_tower(backbone)
        # On a CPU, the batch is as large as its activations allow while they stay in cache.
        self.batch = GPU_BATCH if device != "cpu" else 16 if backbone.name == "ViT-B-32" else 4

    @property
    def numbers(self) -> str:
        kind = "int8" if self.arithmetic.int8 else str(self.arithmetic.dtype).removeprefix("torch.")
        return f"{kind} on {self.arithmetic.device}"

    @torch.no_grad()
    def embed(self, prepared: Sequence[Tensor]) -> list[dict[str, np.ndarray]]:
        rows: list[dict[str, np.ndarray]] = []
        on_gpu = self.arithmetic.device != "cpu"
        for start in range(0, len(prepared), self.batch):
            images = list(prepared[start : start + self.batch])
            # Kernels round differently for each shape, so a short batch is padded to keep every vector the same.
            pixels = torch.stack(images + images[:1] * (self.batch - len(images)))
            # With a stream of its own, this thread's copies overlap other threads' compute.
            with torch.cuda.stream(torch.cuda.Stream()) if on_gpu else nullcontext():
                output = self.tower(pixels.pin_memory().cuda(non_blocking=True) if on_gpu else pixels)
                columns = {
                    "embedding": functional.normalize(output.embedding.float()).cpu().numpy(),
                    "penultimate": output.penultimate.half().cpu().numpy(),
                    "middle": output.middle.half().cpu().numpy(),
                }
            if not all(np.isfinite(values).all() for values in columns.values()):
                raise UserError(f"The model overflowed in {self.numbers}. Use --precision fp32.")
            rows += [{name: values[row] for name, values in columns.items()} for row in range(len(images))]
        return rows

    def _openai_tower(self, backbone: Backbone) -> Tower:
        with safetensors.safe_open(model_folder(backbone) / OPENAI_WEIGHTS, "pt") as file:
            names = [name for name in file.keys() if name.startswith("visual.")]  # noqa: SIM118
            weights = {name.removeprefix("visual."): file.get_tensor(name).float() for name in names}
        if "class_embedding" in weights:
            build: type[VisionTransformer | ResNet] = VisionTransformer
            calibrated = self.arithmetic.int8
        else:
            build, self.arithmetic = ResNet, Arithmetic(self.arithmetic.device, self.arithmetic.dtype)
            calibrated = self.arithmetic.dtype == torch.bfloat16
        if not calibrated:
            return build(weights, self.arithmetic)
        cached = files.cache_folder(f"{backbone.table('calibration')}.safetensors")
        try:
            statistics = safetensors.torch.load(files.read(cached))
        except (FileNotFoundError, safetensors.SafetensorError):
            statistics = calibrate(build(weights, self.arithmetic), backbone.openai_side)
            with suppress(files.StorageError):  # The cache only saves time.
                files.write(cached, safetensors.torch.save(statistics))
        return build(weights, self.arithmetic, statistics)

    def _library_tower(self, backbone: Backbone) -> Tower:
        """Half precision is used only where this model is seen to tolerate it."""
        model, device, dtype = load_library_model(backbone), self.arithmetic.device, self.arithmetic.dtype
        model.model.to(device)
        self.side, self.prepare, self.prepare_square = model.side, model.prepare, model.prepare_square

        def halved(pixels: Tensor) -> TowerOutput:
            with torch.autocast(device, dtype):
                return model(pixels)

        if dtype != torch.float32:
            pixels = torch.stack([model.prepare(picture(seed, 224)) for seed in range(4)]).to(device)
            if torch.cosine_similarity(halved(pixels).embedding.float(), model(pixels).embedding).min() > 0.9997:
                self.arithmetic = Arithmetic(device, dtype)
                return halved
        self.arithmetic = Arithmetic(device)
        return model
