"""Ray Data: a pool of actors fills the store."""

import json
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pandas as pd

from conceptray.distributed.cluster import Cluster
from conceptray.distributed.machines import NodeKind
from conceptray.distributed.recovery import until_stored
from conceptray.embedding.errors import GpuFull
from conceptray.embedding.plan import Item, Recipe, count, missing_chunks
from conceptray.embedding.worker import Worker
from conceptray.io import terminal
from conceptray.io.errors import UserError

ACTOR_CPUS = 4  # Beyond this, an actor's threads queue for the interpreter lock.
GPU_SHARERS = 4


@dataclass(frozen=True)
class Pool:
    cpus: int
    gpus: float
    size: int

    @property
    def sharers(self) -> int:
        return round(1 / self.gpus) if self.gpus else 0


def plan_pool(kinds: list[NodeKind], device: str, most_sharers: int = GPU_SHARERS) -> Pool:
    """Several actors share a GPU, so that all of its machine's cores decode for it."""
    gpu_kinds = [kind for kind in kinds if kind.gpus and kind.cpus and device != "cpu"]
    if device == "gpu" and not gpu_kinds:
        raise UserError("A GPU was asked for, but the cluster has none and can't grow one. On KubeRay, pass --gpus N.")
    if gpu_kinds:
        cores = max(min(kind.cpus // kind.gpus for kind in gpu_kinds), 1)
        sharers = min(math.ceil(cores / ACTOR_CPUS), most_sharers)
        size = sum(min(kind.gpus, kind.cpus) * kind.count for kind in gpu_kinds) * sharers
        return Pool(cores // sharers, math.floor(100 / sharers) / 100, size)
    sizes = [kind for kind in kinds if kind.cpus]
    smallest = min(kind.cpus for kind in sizes)
    cpus = smallest // math.ceil(smallest / ACTOR_CPUS)
    return Pool(cpus, 0, sum(kind.cpus // cpus * kind.count for kind in sizes))


class _Actor:
    """A message for the user travels as data, because Ray Data would bury it in errors of its own."""

    def __init__(self, recipe: Recipe, pool: Pool, needs_gpu: bool):
        self.refusal: UserError | None = None
        try:  # Loading a model later, on one of Ray's call threads, can crash the actor as it exits.
            self.worker = Worker(recipe, pool.cpus, pool.gpus, needs_gpu)
        except UserError as error:
            self.refusal = error

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        import ray

        if self.refusal:
            return _as_data(self.refusal)
        started = time.monotonic()
        chunk = [Item(*fields) for fields in json.loads(batch["chunk"][0])]
        try:
            self.worker(chunk, isolate=bool(batch["isolate"][0]))
        except UserError as error:
            return _as_data(error)
        return {
            "images": [len(chunk)],
            "seconds": [time.monotonic() - started],
            "node": [ray.get_runtime_context().get_node_id()],
            "numbers": [", ".join(sorted({encoder.numbers for encoder in self.worker.encoders.values()}))],
            "gpu_fault": [self.worker.gpu_fault],
        }


def _as_data(error: UserError) -> dict[str, list[Any]]:
    return {"error": [str(error)], "gpu_full": [isinstance(error, GpuFull)]}


def fill_store(cluster: Cluster, images: pd.DataFrame, recipe: Recipe, device: str = "auto") -> int:
    """Return the number of images that had to be read. The store alone says what is done, so a pass can repeat."""
    chunks = missing_chunks(images, recipe)
    if not (total := count(chunks)):
        terminal.note(f"Embedding: nothing to do, all {len(images):,} images are in the store or known to be bad")
        return 0
    device = "gpu" if device == "auto" and cluster.wanted_gpus else device
    kinds = cluster.connect()
    pool = plan_pool(kinds, device)
    finished: list[dict[str, Any]] = []

    def left() -> list[list[Item]]:
        return missing_chunks(images, recipe)

    def record(row: dict[str, Any]) -> None:
        if row["gpu_fault"] and not any(earlier["gpu_fault"] for earlier in finished):
            terminal.warn(f"A worker embeds on its CPUs, because {row['gpu_fault']}")
        finished.append(row | {"ended": time.monotonic()})
        advance(row["images"])

    def attempt(work: list[list[Item]], setbacks: int) -> None:
        nonlocal pool
        while work:
            cluster.wait_for({"CPU": pool.cpus} | ({"GPU": pool.gpus} if pool.gpus else {}))
            # A file may have killed the lost worker, so the chunks that were in flight are tried file by file.
            suspects = 2 * pool.size + 2 if setbacks else 0
            try:
                return _one_pass(cluster, work, recipe, pool, device == "gpu", suspects, record)
            except GpuFull:  # A card's memory can't be seen until its machine is there, so it is found by trying.
                if pool.sharers <= 1:
                    raise
                pool, work = plan_pool(kinds, device, pool.sharers // 2), left()
                terminal.warn(f"The GPU's memory ran out. Embedding goes on with {pool.sharers} actor(s) on each.")

    with terminal.stage(f"Embedding {total:,} of {len(images):,} images", total) as advance:
        until_stored("Embedding", chunks, attempt, left)
    if finished:
        terminal.note(_summary(finished))
    return total


def _summary(chunks: list[dict[str, Any]]) -> str:
    numbers = ", ".join(sorted({chunk["numbers"] for chunk in chunks}))
    nodes = len({chunk["node"] for chunk in chunks})
    seconds = chunks[-1]["ended"] - min(chunk["ended"] - chunk["seconds"] for chunk in chunks)
    rate = sum(chunk["images"] for chunk in chunks) / seconds
    return f"  {numbers}, on {nodes} node(s), at {rate:.1f} images a second once started"


def _one_pass(
    cluster: Cluster,
    chunks: list[list[Item]],
    recipe: Recipe,
    pool: Pool,
    needs_gpu: bool,
    suspects: int,
    record: Callable[[dict[str, Any]], None],
) -> None:
    import ray.data

    context = cluster.data_context()
    # By default a pool grows only when tasks queue at its actors, and none do here.
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 0.75
    # Two chunks at a time keep an actor's cores busy while one of them is being written.
    strategy = ray.data.ActorPoolStrategy(
        min_size=1,
        initial_size=min(pool.size, len(chunks)),
        max_size=min(pool.size, len(chunks)),
        max_tasks_in_flight_per_actor=2,
        max_concurrent_calls_per_actor=2,
        enable_true_multi_threading=True,
    )
    work = [{"chunk": json.dumps(chunk), "isolate": place < suspects} for place, chunk in enumerate(chunks)]
    done = ray.data.from_items(work, override_num_blocks=len(work)).map_batches(
        _Actor,
        batch_size=1,
        compute=strategy,
        fn_constructor_args=(recipe, pool, needs_gpu),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
        max_restarts=0,  # Ray would retry for ever a file that kills its worker.
    )
    # Closing the rows ends the actors, whose GPUs the next pass needs.
    with closing(iter(done.iter_rows())) as rows:
        for row in rows:
            if "error" in row:
                raise (GpuFull if row["gpu_full"] else UserError)(row["error"])
            record(row)
