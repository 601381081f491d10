"""Images to vectors: one interface over every backbone, device and precision."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from conceptray.embedding import gpu
from conceptray.embedding.backbones import Backbone
from conceptray.embedding.errors import Overflow
from conceptray.embedding.reference import probes
from conceptray.embedding.routes import Route, Routes, Tower
from conceptray.embedding.towers.pooling import recording_tokens
from conceptray.embedding.towers.vit import VisionTransformer
from conceptray.io.errors import UserError

GPU_BATCH = 64
Rows = list[dict[str, np.ndarray]]


class ImageEncoder:
    """Safe to call from several threads. Encoders with the same `preparation` can share prepared pixels.

    `side` is the model's input size. `prepare_square` takes a square picture whole, where `prepare` may crop it.
    """

    @torch.no_grad()
    def __init__(self, backbone: Backbone, precision: str = "auto", device: str = "cpu", allows_int8: bool = True):
        routes = Routes(backbone, "half" if precision == "auto" and not allows_int8 else precision)
        with gpu.reporting_full_gpu():
            for route in routes.on(device):
                if self._passes(routes, route):
                    return
                routes.reject(route)
                vars(self).clear()  # So that two towers never share a GPU's memory.
        raise UserError(
            f"{backbone.name} gives wrong vectors on this GPU, even in fp32, so none were stored. "
            "Check the card and its driver, or use --device cpu."
        )

    @property
    def numbers(self) -> str:
        kind = "int8" if self.arithmetic.int8 else str(self.arithmetic.dtype).removeprefix("torch.")
        return f"{kind} on {self.arithmetic.device}"

    @torch.no_grad()
    def embed(self, prepared: Sequence[Tensor]) -> Rows:
        rows: Rows = []
        with nullcontext() if self.arithmetic.device == "cpu" else gpu.TURN, gpu.reporting_full_gpu():
            while len(rows) < len(prepared):
                try:
                    rows += self._embed_batch(list(prepared[len(rows) : len(rows) + self.batch]))
                except RuntimeError as error:
                    if self.batch == 1 or not gpu.is_out_of_memory(error):
                        raise
                    self.batch //= 2
        return rows

    @torch.no_grad()
    def tokens(self, prepared: Tensor) -> tuple[int, int, list[np.ndarray]]:
        """The widths of the embedding and the middle layers, and one image's patches × width at each tapped layer."""
        with recording_tokens() as layers:
            output = self.tower(prepared[None].to(self.arithmetic.device))
        tokens = [layer[0].float().cpu().numpy() for layer in layers]
        return output.embedding.shape[1], output.middle.shape[1], tokens

    def _embed_batch(self, images: list[Tensor]) -> Rows:
        # Kernels round differently for each shape, so a short batch is padded to keep every vector the same.
        pixels = torch.stack(images + images[:1] * (self.batch - len(images)))
        output = self.tower(pixels.to(self.arithmetic.device))
        columns = {
            "embedding": functional.normalize(output.embedding.float()).cpu().numpy(),
            "penultimate": output.penultimate.half().cpu().numpy(),
            "middle": output.middle.half().cpu().numpy(),
        }
        if not all(np.isfinite(values).all() for values in columns.values()):
            raise Overflow(f"The model overflowed in {self.numbers}. Use --precision fp32.")
        return [{name: values[row] for name, values in columns.items()} for row in range(len(images))]

    def _passes(self, routes: Routes, route: Route) -> bool:
        """The check goes through `prepare` and `embed` at the full batch, as every image will."""
        if not routes.needs_check(route):
            self._take(routes, route)
            return True
        reference = routes.reference  # First, since it needs the library's model while that is on the CPU.
        try:
            self._take(routes, route)
            return reference.agrees_with(self.embed([self.prepare(image) for image in probes()]))
        except Overflow:
            return False
        except (KeyError, RuntimeError) as error:  # The weights have familiar names, in an unfamiliar arrangement.
            if gpu.is_out_of_memory(error) or routes.backbone.openai_side or not route.own_tower:
                raise
            return False

    def _take(self, routes: Routes, route: Route) -> None:
        pipeline = routes.build(route)
        self.arithmetic, self.tower, self.side = route.arithmetic, pipeline.tower, pipeline.side
        self.prepare, self.prepare_square = pipeline.prepare, pipeline.prepare_square
        self.preparation = pipeline.preparation
        self.batch: int = GPU_BATCH if route.arithmetic.device != "cpu" else _cpu_batch(self.tower, self.side)


def _cpu_batch(tower: Tower, side: int) -> int:
    """Large enough to repay reading the weights from memory, while the activations still stay in cache."""
    if not isinstance(tower, VisionTransformer):
        return 8 if side <= 224 else 4
    patches = (side // tower.patch) ** 2
    return 32 if patches <= 49 else 8 if patches <= 196 else 4
