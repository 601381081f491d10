"""Ray Train: the selected projection fits and the segmenter, with checkpoints, on any number of workers."""

import importlib
import math
import posixpath
import tempfile
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conceptray.distributed.cluster import Cluster
from conceptray.distributed.prepare import Preparation
from conceptray.distributed.recovery import FRUITLESS_ATTEMPTS, until_stored
from conceptray.evaluation.predictions import Trial
from conceptray.io import files
from conceptray.io.arrays import read_arrays
from conceptray.io.errors import UserError
from conceptray.methods.stored import fit_and_store

if TYPE_CHECKING:
    from ray import ObjectRef
    from torch import Tensor

STEPS_BETWEEN_CHECKPOINTS = 5000
STATE = "state.safetensors"


def start_runs(cluster: Cluster, runs: Sequence[Callable[[], None]], workers: int) -> list[Future[None]]:
    """Begin Ray Train runs in the background, as many at once as there is room for."""
    if not runs:
        return []
    room = threading.Semaphore(max(cluster.room_for_fits()[1] // workers, 1))
    for name in ("ray.tune", "ray.train.torch"):  # They import each other, which two threads can't do at once.
        importlib.import_module(name)

    def attend(run: Callable[[], None], future: Future[None]) -> None:
        try:
            with room:
                run()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    futures = [Future[None]() for _ in runs]
    for pair in zip(runs, futures, strict=True):  # On daemon threads, since an executor would make Ctrl-C wait.
        threading.Thread(target=attend, args=pair, daemon=True).start()
    return futures


def train_trial(cluster: Cluster, trial: Trial, prepare: Preparation, uri: str, name: str, workers: int) -> None:
    def arguments(setbacks: int) -> dict[str, Any]:
        return {"trial": trial, "tasks": prepare([trial.task], after_setback=setbacks > 0)[trial.task]}

    run_training(cluster, _trial_worker, arguments, uri, name, workers)


def run_training(
    cluster: Cluster,
    loop: Callable[..., None],
    arguments: Callable[[int], dict[str, Any]],
    uri: str,
    name: str,
    workers: int,
    cpus: int = 1,
) -> None:
    """`loop` writes arrays to `uri`, and takes the `arguments` for the number of setbacks so far.

    A run of the same `name` resumes from its last checkpoint.
    """
    state = files.join(cluster.store.root, "train")
    # The last attempt starts afresh, since Ray's state can be torn or in use by a second job.
    names = [name] * (FRUITLESS_ATTEMPTS - 1) + [uuid.uuid4().hex]

    def attempt(_: list[str], setbacks: int) -> None:
        _fit(cluster, loop, arguments(setbacks) | {"uri": uri}, files.join(state, names[setbacks]), workers, cpus)

    until_stored("Training", [uri], attempt, lambda: [] if read_arrays(uri) else [uri])
    for used in {*names}:
        files.delete(files.join(state, used))


def _fit(
    cluster: Cluster, loop: Callable[..., None], arguments: dict[str, Any], state: str, workers: int, cpus: int
) -> None:
    resources, places = cluster.room_for_fits()
    if workers * cpus > places:
        raise UserError(f"--train-workers {workers} needs as many free CPUs, and the cluster has {places}.")
    import ray
    from ray import train
    from ray.train.torch import TorchTrainer

    class Trainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            """The cleaner asks the dashboard. Without one it can do nothing, and delays each run's end by 12 s."""
            callbacks = super()._create_default_callbacks()
            return [own for own in callbacks if cluster.has_dashboard or "Cleaner" not in type(own).__name__]

    cluster.silence("ray.train")
    system, path = files.filesystem(state)
    Trainer(
        lambda config: loop(**ray.get(config["arguments"])),
        train_loop_config={"arguments": ray.put(arguments)},
        scaling_config=train.ScalingConfig(num_workers=workers, resources_per_worker=resources | {"CPU": cpus}),
        run_config=train.RunConfig(
            name=posixpath.basename(path),
            storage_path=posixpath.dirname(path),
            storage_filesystem=system,
            checkpoint_config=train.CheckpointConfig(num_to_keep=2),
            failure_config=train.FailureConfig(max_failures=2),
        ),
    ).fit()


def save_checkpoint(state: dict[str, "Tensor"], metrics: dict[str, float]) -> None:
    """Every worker must call this, and only the first one writes."""
    import safetensors.torch
    from ray import train

    with tempfile.TemporaryDirectory() as folder:
        first = train.get_context().get_world_rank() == 0
        if first:
            safetensors.torch.save_file({name: x.contiguous() for name, x in state.items()}, Path(folder, STATE))
        train.report(metrics, train.Checkpoint.from_directory(folder) if first else None)


def load_checkpoint() -> dict[str, "Tensor"] | None:
    import safetensors.torch
    from ray import train

    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            return {name: x.clone() for name, x in safetensors.torch.load_file(Path(folder, STATE)).items()}
    return None


def _trial_worker(trial: Trial, tasks: "ObjectRef", uri: str) -> None:
    import ray
    import torch.distributed

    from conceptray.methods.paper.training import BATCH, Team

    rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    team = Team(rank, size, torch.distributed.all_reduce) if size > 1 else Team()
    every = math.ceil(STEPS_BETWEEN_CHECKPOINTS * BATCH / trial.size)

    def after_epoch(state: dict[str, "Tensor"]) -> None:
        if int(state["epoch"]) % every == 1 % every:
            save_checkpoint(state, {"epoch": int(state["epoch"]), "validation_loss": float(state["least_loss"])})

    task = ray.get(tasks)[trial.method]
    fit_and_store(trial, task, uri if rank == 0 else None, team=team, state=load_checkpoint(), after_epoch=after_epoch)
