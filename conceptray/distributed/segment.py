"""Fits the lesion segmenter: Ray Data reads the pairs, Ray Train fits, and Ray Data scores."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from conceptray import terminal
from conceptray.config import Config
from conceptray.datasets.audit import components, links
from conceptray.datasets.load import load_dataset
from conceptray.datasets.manifest import Dataset
from conceptray.distributed.cluster import silence
from conceptray.distributed.recovery import raising_user_errors
from conceptray.distributed.train import load_checkpoint, run_training, save_checkpoint
from conceptray.errors import BadImage, UserError
from conceptray.extraction.plan import add_keys
from conceptray.images.decode import decode_image, decode_mask
from conceptray.naming import digest
from conceptray.resources import open_cluster, open_store
from conceptray.store import files
from conceptray.store.outcomes import read_arrays
from conceptray.store.tables import Store
from conceptray.study import column_choices, open_study
from conceptray.workbench import content_key

HELD_OUT = 0.1
MOST_PAIRS = 100_000  # They are held in memory, at 49 kB each.


def fit_segmenter(config: Config, target: str) -> dict[str, tuple[int, float]]:
    """Write the segmenter to `target`. Returns the image count and mean Dice of each set that it never saw."""
    store = open_store(config)
    if files.exists(target) and (not files.is_file(target) or "head.weight" not in (read_arrays(target) or {})):
        raise UserError(f"{target} exists and is not a segmenter. Choose another --output.")
    rows = _pairs(load_dataset(config.dataset, store.root, column_choices(config), labelled=False))
    rows = rows[~rows.image_key.isin(_test_keys(config, store))].reset_index(drop=True)
    groups = pd.Series(components(len(rows), *links(rows, np.empty((0, 2), int)).values()))
    if groups.nunique() < 10 or len(rows) > MOST_PAIRS:
        raise UserError(
            f"A segmenter needs from 10 lesions to {MOST_PAIRS:,} images with masks; there are {len(rows):,}."
        )
    unseen = groups.isin(groups.drop_duplicates().sample(frac=HELD_OUT, random_state=0))
    tests = {"images of held-out lesions": rows[unseen]}
    for source in config.external:
        dataset = load_dataset(source, store.root, column_choices(config, optional=True), labelled=False)
        tests[f"images of {dataset.name}"] = _pairs(dataset)
    name = digest(content_key(rows.measurement_key), content_key(unseen), config.epochs, config.train_workers)
    model = files.join(store.root, "segmenters", f"{name}.safetensors")
    with open_cluster(config, store, rows) as cluster:
        _, cpus = cluster.room_for_fits()
        if not read_arrays(model):
            with terminal.stage("Reading images and masks"):
                samples = np.stack(_map(rows[~unseen], None))
            with terminal.stage(f"Training the segmenter for {config.epochs} epochs"):
                arguments = {"samples": samples, "epochs": config.epochs, "uri": model}
                arguments["image_keys"] = rows.image_key[~unseen].tolist()
                share = max(min(cpus // config.train_workers, *(kind.cpus or cpus for kind in cluster.kinds)), 1)
                run_training(cluster, _worker, arguments | {"cpus": share}, name, config.train_workers, share)
        files.write(target, files.read(model))
        with terminal.stage("Scoring the segmenter"):
            scores = {title: _map(part, model) for title, part in tests.items()}
    return {title: (len(values), float(np.mean(values))) for title, values in scores.items()}


def _test_keys(config: Config, store: Store) -> list[str]:
    """The images that a benchmark with these options would test on, and all that share a group with them."""
    try:
        study = open_study(replace(config, external=[]), store)
    except UserError as error:
        if config.splits or config.positive:
            raise
        terminal.warn(f"No test split is left out, since none could be made. {error}")
        return []
    if len(study.folds) > 1:  # Every case is a test case, so the segmenter can serve other datasets only.
        return []
    study.read_and_finish(store)
    rows = study.rows
    return rows.image_key[rows.group.isin(rows.group.iloc[study.folds[0].test])].tolist()


def _pairs(dataset: Dataset) -> pd.DataFrame:
    rows = add_keys(dataset.rows.assign(dataset=dataset.name))
    usable = (rows.measurement_key != "") & (rows.failure == "")
    if not usable.any():
        raise UserError(
            f"{dataset.name} has no masks. Use ISIC 2018 with HAM10000's masks, or a table with a mask column."
        )
    if lost := ((rows["mask"] != "") & ~usable).sum():
        terminal.warn(f"{lost:,} images or masks of {dataset.name} are missing, and are left out.")
    return rows[usable].reset_index(drop=True)


def _map(rows: pd.DataFrame, model: str | None) -> list[Any]:
    """Each pair as a training sample or, given a model, as its Dice score."""
    import ray.data

    silence("ray.data")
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
    from conceptray.images.segmenter import SIZE, load_segmenter, shrink
    from conceptray.images.segmenter_training import dice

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

    from conceptray.encoders.kernels import keep_freed_memory
    from conceptray.images.segmenter import Segmenter
    from conceptray.images.segmenter_training import train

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
