"""The usual ways to embed a folder with CLIP. Prints images a second once started, and saves the vectors."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from PIL import Image

from benchmarks.common import images_in

Batch = list[np.ndarray]  # One matrix for each backbone.


class Models:
    def __init__(self, backbones: list[str], device: str, autocast: bool):
        pairs = [
            open_clip.create_model_from_pretrained(f"{name}-quickgelu", "openai", device=device) for name in backbones
        ]
        self.models, self.transform = [model.eval() for model, _ in pairs], pairs[0][1]
        self.device, self.autocast = device, autocast

    @torch.no_grad()
    def encode(self, pixels: torch.Tensor) -> Batch:
        pixels = pixels.to(self.device, non_blocking=True)
        with torch.autocast(self.device, enabled=self.autocast):
            return [model.encode_image(pixels, normalize=True).float().cpu().numpy() for model in self.models]

    def __call__(self, batch: dict[str, Any]) -> dict[str, np.ndarray]:
        pixels = torch.stack([self.transform(Image.fromarray(image)) for image in batch["image"]])
        return {str(place): vectors for place, vectors in enumerate(self.encode(pixels))}


class Images(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], transform: Any):
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]))


def loop(paths: list[Path], options: argparse.Namespace) -> Iterator[Batch]:
    """In fp32 as clip-retrieval runs on a CPU, or under autocast as CLIP_benchmark runs."""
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["fp32", "autocast", "ray-docs"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--backbones", nargs="+", default=["ViT-B-32"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--count", type=int)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = options.peer != "fp32"  # That peer is also the reference for fidelity.
    batches = (ray_docs if options.peer == "ray-docs" else loop)(images_in(options.folder)[: options.count], options)
    first, started = next(batches), time.perf_counter()
    rest, ended = [], started
    for batch in batches:
        rest.append(batch)
        ended = time.perf_counter()
    np.savez(options.output, *(np.concatenate(part) for part in zip(first, *rest, strict=True)))
    print(sum(len(batch[0]) for batch in rest) / (ended - started))
