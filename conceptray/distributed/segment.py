"""Fits the lesion segmenter: Ray Data reads the pairs, Ray Train fits, and Ray Data scores."""

from typing import Any

import numpy as np
import pandas as pd

from conceptray.data.images.decode import decode_image, decode_mask
from conceptray.distributed.cluster import Cluster
from conceptray.distributed.recovery import raising_user_errors
from conceptray.distributed.train import load_checkpoint, run_training, save_checkpoint
from conceptray.io import files, terminal
from conceptray.io.errors import BadImage, UserError


def train_segmenter(cluster: Cluster, rows: pd.DataFrame, uri: str, name: str, epochs: int, workers: int) -> None:
    _, cpus = cluster.share_of_a_node(workers)
    with terminal.stage("Reading images and masks"):
        samples = np.stack(_map(cluster, rows, None))
    arguments = {"samples": samples, "epochs": epochs, "image_keys": rows.image_key.tolist(), "cpus": cpus}
    with terminal.stage(f"Training the segmenter for {epochs} epochs"):
        run_training(cluster, _worker, lambda _: arguments, uri, name, workers, cpus)


def dice_scores(cluster: Cluster, rows: pd.DataFrame, model: str) -> list[float]:
    cluster.room_for_fits()
    return _map(cluster, rows, model)


def _map(cluster: Cluster, rows: pd.DataFrame, model: str | None) -> list[Any]:
    """Each pair as a training sample or, given a model, as its Dice score."""
    import ray.data

    cluster.data_context()
    with raising_user_errors():
        pairs = ray.data.from_items(
            rows[["id", "image", "mask"]].to_dict("records"), override_num_blocks=1 + len(rows) // 500
        )
        found = sorted(
            pairs.map_batches(_read, batch_size=500, fn_args=(model,)).iter_rows(), key=lambda row: row["id"]
        )
    for row in found:
        if row["problem"]:
            terminal.warn(f"{row['id']} is left out: {row['problem']}")
    if not (values := [row["value"] for row in found if not row["problem"]]):
        raise UserError("No image and mask could be read.")
    return values


def _read(batch: dict[str, np.ndarray], model: str | None) -> dict[str, Any]:
    from conceptray.embedding.segmenter import SIZE, load_segmenter, shrink
    from conceptray.embedding.segmenter_training import dice

    segmenter = load_segmenter(model) if model else None
    values = np.zeros(len(batch["id"])) if model else np.zeros((len(batch["id"]), *SIZE[::-1], 4), np.uint8)
    problems = [""] * len(values)
    for row, (image, mask) in enumerate(zip(batch["image"], batch["mask"], strict=True)):
        try:
            decoded = decode_image(files.read(image))
            truth = decode_mask(files.read(mask), decoded)
        except BadImage as error:
            problems[row] = str(error)
            continue
        if segmenter:
            values[row] = dice(segmenter.find(decoded.image), np.asarray(truth))
        else:
            values[row] = np.dstack([shrink(decoded.image), shrink(truth.convert("L"))])
    return {"id": batch["id"], "value": values, "problem": problems}


def _worker(samples: np.ndarray, epochs: int, uri: str, image_keys: list[str], cpus: int) -> None:
    import torch

    from conceptray.embedding.segmenter import Segmenter
    from conceptray.embedding.segmenter_training import train
    from conceptray.embedding.towers.kernels import keep_freed_memory

    keep_freed_memory()
    torch.set_num_threads(cpus)
    torch.manual_seed(0)
    rank, workers = torch.distributed.get_rank(), torch.distributed.get_world_size()
    model, done = Segmenter().to(memory_format=torch.channels_last), 0  # type: ignore[call-overload]
    if state := load_checkpoint():
        done = int(state.pop("epochs"))
        model.load_state_dict(state)

    def after_epoch(count: int) -> None:
        save_checkpoint(model.state_dict() | {"epochs": torch.tensor(count)}, {"epoch": count})

    train(torch.nn.parallel.DistributedDataParallel(model), samples, range(done, epochs), rank, workers, after_epoch)
    if rank == 0:
        files.write(uri, model.to_bytes(image_keys))
