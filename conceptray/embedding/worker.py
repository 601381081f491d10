"""Reads each image of a chunk once, and writes every row that the store lacks for it."""

import json
import os
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from conceptray.data.images.canary import Canary
from conceptray.data.images.decode import Decoded, black_out, decode_image, decode_mask
from conceptray.data.images.signature import signature
from conceptray.embedding.plan import (
    FACTS,
    FAILURES,
    MEASUREMENTS,
    OUTLINES,
    SCALED,
    Item,
    Recipe,
    count,
    missing_chunks,
)
from conceptray.embedding.views import Picture
from conceptray.io import files, terminal
from conceptray.io.errors import BadImage, UserError
from conceptray.io.limits import MAX_IMAGE_BYTES

Row = tuple[str, dict[str, Any]]  # A table's name and a row for it.
Contents = dict[str, Future[bytes]]


class Worker:
    """Each of `threads` decodes and encodes its own batch, while as many again wait for their bytes."""

    def __init__(self, recipe: Recipe, threads: int, gpu_share: float = 0, needs_gpu: bool = False):
        self.recipe, self.canary, self.gpu_fault = recipe, Canary(), ""
        self.encoders, self.segmenter, self.tables = {}, None, recipe.vector_tables()
        if recipe.sights:  # The audit needs no torch.
            import torch

            from conceptray.embedding.encoder import ImageEncoder
            from conceptray.embedding.gpu import claim_gpu
            from conceptray.embedding.segmenter import load_segmenter
            from conceptray.embedding.towers.kernels import keep_freed_memory

            keep_freed_memory()
            torch.set_num_threads(1)
            torch.backends.cudnn.allow_tf32 = False
            self.gpu_fault = claim_gpu(gpu_share) if gpu_share else ""
            if self.gpu_fault and needs_gpu:
                raise UserError(f"A GPU was asked for, but {self.gpu_fault}")
            device = "cuda" if gpu_share and not self.gpu_fault else "cpu"
            settings = recipe.precision, device, recipe.allows_int8
            by_backbone = {own: ImageEncoder(own, *settings) for own in dict(recipe.sights)}
            self.encoders = {name: by_backbone[backbone] for name, (backbone, _) in self.tables.items()}
            self.segmenter = load_segmenter(recipe.segmenter) if recipe.segmenter else None
        self.batch = max([16, *(encoder.batch for encoder in self.encoders.values())])
        # After each small product, NumPy's own threads would spin on the cores that the batches need.
        self.blas = threadpool_limits(1, "blas")
        self.cores = ThreadPoolExecutor(threads)
        self.batches, self.readers = ThreadPoolExecutor(2 * threads), ThreadPoolExecutor(32)

    def __call__(self, chunk: list[Item], isolate: bool = False) -> None:
        """With `isolate`, each file is first tried in a process of its own."""
        tables = defaultdict(list)
        batches = [chunk[start : start + self.batch] for start in range(0, len(chunk), self.batch)]
        for rows in self.batches.map(partial(self._process, isolate=isolate), batches):
            for name, row in rows:
                tables[name].append(row)
        for name in sorted(tables, key=lambda name: name != FAILURES):
            self.recipe.store.table(name).append(tables[name])

    def _process(self, batch: list[Item], isolate: bool) -> list[Row]:
        uris = {uri for item in batch for uri in (item.image, item.blackout, MEASUREMENTS in item.wanted and item.mask)}
        contents = {uri: self.readers.submit(_read, uri, self.canary if isolate else None) for uri in uris if uri}
        for content in contents.values():
            content.exception()  # Wait here, so that no core is held while the bytes arrive.
        return self.cores.submit(self._compute, batch, contents).result()

    def _compute(self, batch: list[Item], contents: Contents) -> list[Row]:
        rows: list[Row] = []
        inputs = defaultdict(list)
        for item in batch:
            try:
                decoded = decode_image(contents[item.image].result(), self.recipe.precision == "fp32")
                picture = self._picture(item, decoded, contents)
            except BadImage as error:
                rows.append((FAILURES, {"id": item.id, "key": item.key, "reason": str(error)}))
                continue
            for name, key in item.wanted.items():
                identity = {"id": item.id, "key": key}
                if name in self.encoders:
                    encoder, (_, view) = self.encoders[name], self.tables[name]
                    numbers = encoder.numbers + (f"{SCALED}{decoded.bits} bits" if decoded.bits else "")
                    inputs[name].append((identity | {"numbers": numbers}, picture.pixels(encoder, view)))
                elif name == FACTS:
                    rows.append((name, identity | _facts(decoded)))
                elif name == OUTLINES:
                    rows.append((name, identity | picture.outline_facts()))
                else:
                    rows.append((name, identity | self._measure(item, decoded, picture, contents)))
        for name, pairs in inputs.items():
            encoder = self.encoders[name]
            for (identity, _), vectors in zip(pairs, encoder.embed([pixels for _, pixels in pairs]), strict=True):
                rows.append((name, identity | vectors))
        return rows

    def _picture(self, item: Item, decoded: Decoded, contents: Contents) -> Picture:
        image, is_embedded = decoded.image, bool(self.encoders.keys() & item.wanted.keys())
        if is_embedded and self.segmenter:
            return Picture(image, black_out(image, self.segmenter.mask(image)))
        if is_embedded and item.blackout:
            return Picture(image, black_out(image, decode_mask(contents[item.blackout].result(), decoded)))
        return Picture(image)

    def _measure(self, item: Item, decoded: Decoded, picture: Picture, contents: Contents) -> dict[str, str]:
        """A bad mask or outline costs the image its measured labels, and not its place in the dataset."""
        from conceptray.data.images.measure import measure

        try:
            if item.mask:
                mask = decode_mask(contents[item.mask].result(), decoded)
            elif picture.outline.problem:
                raise BadImage(picture.outline.problem)
            else:
                mask = picture.outline.mask(decoded.image.size)
            return {"values": json.dumps(measure(decoded.image, mask)), "problem": ""}
        except BadImage as error:
            return {"values": "{}", "problem": str(error)}


def fill_store_here(images: pd.DataFrame, recipe: Recipe, cpus: int | None = None) -> int:
    """Without Ray, on this machine's cores. Returns the number of images that had to be read."""
    chunks = missing_chunks(images, recipe)
    if total := count(chunks):
        with ExitStack() as stack:
            if recipe.sights:  # The worker sets torch to one thread, and this is the user's process.
                from conceptray.embedding.reader import one_thread

                stack.enter_context(one_thread())
            worker = Worker(recipe, min(cpus or os.cpu_count() or 1, 8))
            stack.callback(worker.blas.restore_original_limits)
            advance = stack.enter_context(terminal.stage(f"Reading {total:,} images", total))
            for chunk in chunks:
                worker(chunk)
                advance(len(chunk))
    return total


def _read(uri: str, canary: Canary | None) -> bytes:
    try:
        data = files.read(uri, MAX_IMAGE_BYTES)
    except files.StorageError:
        raise
    except UserError:
        raise BadImage(f"the file has more than {MAX_IMAGE_BYTES:,} bytes") from None
    except OSError as error:  # It was there when the job began, so this is no verdict on the image.
        raise files.StorageError(f"A worker can't read {uri} ({error.strerror}).") from None
    if canary:
        canary.check(data)
    return data


def _facts(decoded: Decoded) -> dict[str, Any]:
    width, height = decoded.size
    facts = {"width": width, "height": height, "jpeg_step": decoded.jpeg_step, "bits": decoded.bits}
    return facts | {"signature": signature(decoded.image)}
