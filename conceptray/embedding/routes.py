"""The ways to run a backbone, from the fastest to the safest."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor

from conceptray.embedding.backbones import Backbone, model_folder
from conceptray.embedding.reference import Reference, cached_reference, probes
from conceptray.embedding.towers.calibration import calibrate
from conceptray.embedding.towers.checkpoints import transformer_weights, vision_weights
from conceptray.embedding.towers.kernels import Arithmetic, choose_arithmetic
from conceptray.embedding.towers.library import LibraryModel, load_library_model
from conceptray.embedding.towers.pooling import TowerOutput
from conceptray.embedding.towers.resnet import ResNet
from conceptray.embedding.towers.transform import Framing
from conceptray.embedding.towers.vit import Design, VisionTransformer
from conceptray.io import files
from conceptray.io.version import VERSION

Tower = Callable[[Tensor], TowerOutput]
Preparation = Callable[[Image.Image], Tensor]
FP32_ON_CPU = Arithmetic()


@dataclass(frozen=True)
class Route:
    arithmetic: Arithmetic
    own_tower: bool  # Otherwise the library runs the model.


@dataclass(frozen=True)
class Pipeline:
    tower: Tower
    side: int
    prepare: Preparation
    prepare_square: Preparation
    preparation: Hashable


class Routes:
    """Loads each thing that a route needs once, and only when one needs it."""

    def __init__(self, backbone: Backbone, precision: str):
        self.backbone, self.precision = backbone, precision

    def on(self, device: str) -> list[Route]:
        fastest = choose_arithmetic(self.precision, device)
        half, full = replace(fastest, int8=False), Arithmetic(device)
        own = [Route(arithmetic, True) for arithmetic in (fastest, half)]
        if self.backbone.openai_side:
            routes = [*(own if self._is_transformer else own[1:]), Route(full, True)]
        else:
            fits = self.precision != "fp32" and self._fits_own_tower()
            routes = [*(own if fits else []), Route(half, False), Route(full, False)]
        return [route for route in dict.fromkeys(routes) if not (route.arithmetic.int8 and files.exists(self._no_int8))]

    def needs_check(self, route: Route) -> bool:
        """The test suite holds OpenAI's models on a CPU to real images; a library in fp32 is the reference itself."""
        if self.backbone.openai_side:
            return route.arithmetic.device != "cpu"
        return route != Route(FP32_ON_CPU, False)

    def reject(self, route: Route) -> None:
        """Only int8 is slow enough to build that its failure is worth remembering."""
        if route.arithmetic.int8:
            with suppress(files.StorageError):
                files.write(self._no_int8, "")

    def build(self, route: Route) -> Pipeline:
        if not route.own_tower:
            model = self._library
            tower = _library_tower(model, route.arithmetic)
            return Pipeline(tower, model.side, model.prepare, model.prepare_square, self.backbone.name)
        side = self.backbone.openai_side
        framing = Framing(side, side) if side else self.reference.framing
        assert framing
        exact = self.precision == "fp32"
        prepare, prepare_square = partial(framing, exact=exact), partial(framing.uncropped, exact=exact)
        return Pipeline(self._own_tower(route.arithmetic, framing.side), framing.side, prepare, prepare_square, framing)

    @cached_property
    def reference(self) -> Reference:
        return cached_reference(self.backbone, self._make_reference)

    def _make_reference(self) -> Reference:
        is_openai = bool(self.backbone.openai_side)
        pipeline = self.build(Route(FP32_ON_CPU, is_openai))
        output = pipeline.tower(torch.stack([pipeline.prepare(image) for image in probes()]))
        columns = {name: values.tolist() for name, values in output._asdict().items()}
        if is_openai:
            return Reference(columns)
        return Reference(columns, self._library.framing(), self._library.design())

    def _fits_own_tower(self) -> bool:
        framing = self.reference.framing
        can_frame = framing and framing.mode in ("bilinear", "bicubic") and framing.short >= framing.side
        return bool(can_frame and self.reference.design and self._is_transformer)

    def _own_tower(self, arithmetic: Arithmetic, side: int) -> Tower:
        build: Callable[..., VisionTransformer | ResNet]
        if self._is_transformer:
            design = Design(side) if self.backbone.openai_side else self.reference.design
            build = partial(VisionTransformer, design, self._transformer_weights, arithmetic)  # type: ignore[arg-type]
            calibrated = arithmetic.int8
        else:
            weights = {name.removeprefix("visual."): tensor for name, tensor in self._weights.items()}
            build = partial(ResNet, weights, arithmetic)
            calibrated = arithmetic.dtype == torch.bfloat16
        if not calibrated:
            return build()
        cached = files.cache_folder(f"{self.backbone.table('calibration')}.safetensors")
        try:
            statistics = safetensors.torch.load(files.read(cached))
        except FileNotFoundError, safetensors.SafetensorError:
            statistics = calibrate(build(), side)
            with suppress(files.StorageError):  # The cache only saves time.
                files.write(cached, safetensors.torch.save(statistics))
        return build(statistics)

    @cached_property
    def _library(self) -> LibraryModel:
        return load_library_model(self.backbone)

    @cached_property
    def _weights(self) -> dict[str, Tensor]:
        return vision_weights(model_folder(self.backbone))

    @cached_property
    def _transformer_weights(self) -> dict[str, Tensor] | None:
        return transformer_weights(self._weights)

    @property
    def _is_transformer(self) -> bool:
        return self._transformer_weights is not None

    @property
    def _no_int8(self) -> str:
        return files.cache_folder(f"{self.backbone.table('references', VERSION)}.no-int8")


def _library_tower(model: LibraryModel, arithmetic: Arithmetic) -> Tower:
    model.model.to(arithmetic.device)
    if arithmetic.dtype == torch.float32:
        return model

    def halved(pixels: Tensor) -> TowerOutput:
        # Autocast's cache of cast weights is shared by all threads, and any of them may fill or clear it.
        with torch.autocast(pixels.device.type, arithmetic.dtype, cache_enabled=False):
            return model(pixels)

    return halved
