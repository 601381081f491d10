"""The usual ways to embed a folder. Prints images a second once started, and saves the vectors.

An engine's run imports no torch, and needs the models that `--export` has written, as its user would export them once.
"""

import argparse
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

Batch = list[np.ndarray]  # One matrix for each backbone.
Infer = Callable[[np.ndarray], np.ndarray]
# Each engine's packages and number types. OpenVINO's int8 is left out, since its cosine to fp32 is at most 0.996.
ENGINES = {
    "openvino": (("openvino",), ("bf16", "f32")),
    "onnxruntime": (("onnxruntime", "onnxscript"), ("fp32", "int8")),
}


def load(name: str) -> tuple[Any, Any]:
    """A module from pixels to vectors, and its transform, as each library's own guide loads them."""
    import torch

    from conceptray.embedding.backbones import model_folder, resolve_backbone

    backbone = resolve_backbone(name)
    folder = model_folder(backbone)
    if backbone.openai_side or (folder / "open_clip_config.json").exists():
        import open_clip

        source = (f"{backbone.name}-quickgelu", "openai") if backbone.openai_side else (f"local-dir:{folder}",)
        model, transform = open_clip.create_model_from_pretrained(*source)
        return model.visual.eval(), transform
    import transformers

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            return getattr(self.model, "get_image_features", self.model)(pixel_values=pixels).pooler_output

    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    if backbone.normalisation:
        processor.image_mean, processor.image_std = backbone.normalisation
    return Pooled().eval(), partial(_processed, processor)


def _processed(processor: Any, image: Image.Image) -> Any:
    return processor(image, return_tensors="pt")["pixel_values"][0]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Models:
    def __init__(self, backbones: list[str], device: str, autocast: bool):
        pairs = [load(name) for name in backbones]
        self.models, self.transform = [model.to(device) for model, _ in pairs], pairs[0][1]
        self.device, self.autocast = device, autocast

    def encode(self, pixels: Any) -> Batch:
        import torch

        pixels = pixels.to(self.device, non_blocking=True)
        with torch.no_grad(), torch.autocast(self.device, enabled=self.autocast):
            return [unit(model(pixels).float().cpu().numpy()) for model in self.models]

    def __call__(self, batch: dict[str, Any]) -> dict[str, np.ndarray]:
        import torch

        pixels = torch.stack([self.transform(Image.fromarray(image)) for image in batch["image"]])
        return {str(place): vectors for place, vectors in enumerate(self.encode(pixels))}


class Images:
    def __init__(self, paths: list[Path], transform: Any):
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        return self.transform(Image.open(self.paths[index]))


def loop(paths: list[Path], options: argparse.Namespace) -> Iterator[Batch]:
    """In fp32 as clip-retrieval runs on a CPU, or under autocast as CLIP_benchmark runs."""
    import torch

    torch.backends.cudnn.allow_tf32 = options.peer != "fp32"  # That peer is also the reference for fidelity.
    models = Models(options.backbones, options.device, options.peer == "autocast")
    settings = {"num_workers": options.workers, "pin_memory": options.device != "cpu"}
    yield from map(
        models.encode, torch.utils.data.DataLoader(Images(paths, models.transform), options.batch, **settings)
    )


def ray_docs(paths: list[Path], options: argparse.Namespace) -> Iterator[Batch]:
    """`read_images`, then `map_batches` over a pool of actors."""
    import tempfile

    import ray

    from conceptray.distributed.cluster import Cluster
    from conceptray.embedding.store import Store

    with tempfile.TemporaryDirectory() as folder, Cluster(Store.open(folder), []) as cluster:
        cpus = sum(kind.cpus for kind in cluster.connect())
        # Half a CPU each, since actors that hold every CPU would starve the reads.
        resources = {"num_cpus": 0.5} if options.device == "cpu" else {"num_gpus": 1}
        vectors = ray.data.read_images([str(path) for path in paths], mode="RGB").map_batches(
            Models,
            batch_size=options.batch,
            compute=ray.data.ActorPoolStrategy(size=cpus if options.device == "cpu" else 1),
            fn_constructor_args=(options.backbones, options.device, False),
            **resources,
        )
        yield from (list(batch.values()) for batch in vectors.iter_batches(batch_size=options.batch))


def export(options: argparse.Namespace) -> None:
    """Write the engine's model for each backbone, with the normalisation inside it, and how its pictures are framed."""
    import torch

    from conceptray.embedding.backbones import resolve_backbone
    from conceptray.embedding.towers.library import load_library_model

    class FromBytes(torch.nn.Module):
        def __init__(self, model: torch.nn.Module, matrix: torch.Tensor, offset: torch.Tensor):
            super().__init__()
            self.model, self.gain, self.offset = model, matrix.diagonal()[:, None, None], offset[:, None, None]

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            return self.model(pixels.permute(0, 3, 1, 2).float() * self.gain + self.offset)

    options.models.mkdir(exist_ok=True)
    torch.backends.mha.set_fastpath_enabled(False)  # Neither exporter knows its fused operator.
    for place, name in enumerate(options.backbones):
        library, stem = load_library_model(resolve_backbone(name)), options.models / str(place)
        if not (framing := library.framing()):
            sys.exit(f"{name}'s transform does more than resize and crop.")
        stem.with_suffix(".json").write_text(json.dumps(asdict(framing)))
        model = FromBytes(load(name)[0], *library.colour_map).eval()
        example = torch.zeros(2, framing.side, framing.side, 3, dtype=torch.uint8)
        with torch.no_grad():
            program = torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
        (_export_openvino if options.peer.startswith("openvino") else _export_onnx)(program, stem)


def _export_openvino(program: Any, stem: Path) -> None:
    import openvino

    openvino.save_model(openvino.convert_model(program), f"{stem}.xml", compress_to_fp16=False)


def _export_onnx(program: Any, stem: Path) -> None:
    import torch
    from onnxruntime import quantization

    exported = torch.onnx.export(program, input_names=["pixels"], verbose=False)
    exported.rename_axes({exported.model.graph.inputs[0].shape[0]: "batch"})
    exported.save(f"{stem}-fp32.onnx")
    settings = {"op_types_to_quantize": ["MatMul"], "per_channel": True}
    quantization.quantize_dynamic(f"{stem}-fp32.onnx", f"{stem}-int8.onnx", **settings)


def _openvino(stem: Path, numbers: str, shape: list[int], streams: int) -> Infer:
    import openvino

    core, own = openvino.Core(), threading.local()
    model = core.read_model(f"{stem}.xml")
    model.reshape(shape)
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": str(streams), "INFERENCE_PRECISION_HINT": numbers}
    compiled = core.compile_model(model, "CPU", settings)

    def infer(pixels: np.ndarray) -> np.ndarray:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        # A plain `infer` would run on the calling thread's stream alone.
        own.request.start_async(pixels, share_inputs=True)
        own.request.wait()
        return own.request.get_output_tensor().data.copy()

    return infer


def _onnxruntime(stem: Path, numbers: str, shape: list[int], streams: int) -> Infer:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = max((os.cpu_count() or 1) // streams, 1)
    settings.add_free_dimension_override_by_name("batch", shape[0])
    session = onnxruntime.InferenceSession(f"{stem}-{numbers}.onnx", settings, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def _framed(path: Path, side: int, short: int, squash: bool, mode: str, round_down: bool) -> np.ndarray:
    """The model's own resize and crop, in Pillow alone."""
    image = Image.open(path).convert("RGB")
    size = [short if squash else int(short * length / min(image.size)) for length in image.size]
    left, top = ((int if round_down else round)((length - side) / 2) for length in size)
    return np.asarray(image.resize(size, Image.Resampling[mode.upper()]))[top : top + side, left : left + side]


def engine(paths: list[Path], options: argparse.Namespace) -> Iterator[Batch]:
    """`--workers` is the number of streams. One more thread decodes, so that no stream waits for pixels."""
    name, numbers = options.peer.split("-")
    framing, streams = json.loads((options.models / "0.json").read_text()), max(options.workers, 1)
    shape = [options.batch, framing["side"], framing["side"], 3]
    start = _openvino if name == "openvino" else _onnxruntime
    models = [start(options.models / str(place), numbers, shape, streams) for place in range(len(options.backbones))]
    free_streams = threading.Semaphore(streams)

    def encode(first: int) -> Batch:
        images = [_framed(path, **framing) for path in paths[first : first + options.batch]]
        pixels = np.stack(images + images[:1] * (options.batch - len(images)))
        with free_streams:
            return [unit(model(pixels))[: len(images)] for model in models]

    yield encode(0)  # Alone, since the clock starts when it is done.
    with ThreadPoolExecutor(streams + 1) as pool:
        yield from pool.map(encode, range(options.batch, len(paths), options.batch))


def main() -> None:
    engines = [f"{name}-{numbers}" for name, (_, types) in ENGINES.items() for numbers in types]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["fp32", "autocast", "ray-docs", *engines])
    parser.add_argument("folder", type=Path, help="it holds only images")
    parser.add_argument("output", type=Path)
    parser.add_argument("--backbones", nargs="+", default=["ViT-B-32"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--count", type=int)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--models", type=Path, default=Path("exported"), help="the folder of the engines' models")
    parser.add_argument("--export", action="store_true", help="write this engine's models, and stop")
    options = parser.parse_args()
    # Both engines report their use unless they are kept from it.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None
    if options.export:
        return export(options)
    run = engine if options.peer in engines else ray_docs if options.peer == "ray-docs" else loop
    batches = run(sorted(options.folder.iterdir())[: options.count], options)
    # While a GPU starts, each loader prepares two batches, whose decoding the clock would otherwise leave out.
    untimed = 1 + (2 * options.workers if options.device != "cpu" else 0)
    first, started = list(islice(batches, untimed)), time.perf_counter()
    rest, ended = [], started
    for batch in batches:
        rest.append(batch)
        ended = time.perf_counter()
    if not rest:
        sys.exit(f"Give more than {untimed * options.batch:,} images, since that many are not timed.")
    np.savez(options.output, *(np.concatenate(part) for part in zip(*first, *rest, strict=True)))
    print(sum(len(batch[0]) for batch in rest) / (ended - started))


if __name__ == "__main__":
    main()
