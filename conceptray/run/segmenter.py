"""Chooses the images that a lesion segmenter learns from, fits it, and scores it on the rest."""

from dataclasses import replace

import numpy as np
import pandas as pd

from conceptray.config import Config
from conceptray.data.audit import components, links
from conceptray.distributed.segment import dice_scores, train_segmenter
from conceptray.embedding.plan import add_keys
from conceptray.io import files, terminal
from conceptray.io.arrays import read_arrays
from conceptray.io.errors import UserError
from conceptray.io.naming import digest
from conceptray.run.auditing import read_and_audit
from conceptray.run.opening import open_dataset, open_study
from conceptray.run.resources import open_cluster, open_store
from conceptray.run.trial_key import table_key

HELD_OUT = 0.1
MOST_PAIRS = 100_000  # They are held in memory, at 49 kB each.


def fit_segmenter(config: Config, target: str) -> dict[str, tuple[int, float]]:
    """Write the segmenter to `target`. Returns the image count and mean Dice of each set that it never saw."""
    store = open_store(config)
    if files.exists(target) and (not files.is_file(target) or "head.weight" not in (read_arrays(target) or {})):
        raise UserError(f"{target} exists and is not a segmenter. Choose another --output.")
    rows = _pairs(config, config.dataset)
    rows = rows[~rows.image_key.isin(_test_keys(config))].reset_index(drop=True)
    groups = pd.Series(components(len(rows), *links(rows, np.empty((0, 2), int)).values()))
    if groups.nunique() < 10 or len(rows) > MOST_PAIRS:
        raise UserError(
            f"A segmenter needs from 10 lesions to {MOST_PAIRS:,} images with masks; there are {len(rows):,}."
        )
    unseen = groups.isin(groups.drop_duplicates().sample(frac=HELD_OUT, random_state=0))
    tests = {"images of held-out lesions": rows[unseen]}
    for source in config.external:
        pairs = _pairs(config, source)
        tests[f"images of {pairs.dataset[0]}"] = pairs

    name = digest(table_key(rows.loc[~unseen, ["measurement_key"]]), config.epochs, config.train_workers)
    model = files.join(store.root, "segmenters", f"{name}.safetensors")
    with open_cluster(config, store, rows) as cluster:
        if not read_arrays(model):
            train_segmenter(cluster, rows[~unseen], model, name, config.epochs, config.train_workers)
        files.write(target, files.read(model))
        with terminal.stage("Scoring the segmenter"):
            scores = {title: dice_scores(cluster, part, model) for title, part in tests.items()}
    return {title: (len(values), float(np.mean(values))) for title, values in scores.items()}


def _test_keys(config: Config) -> list[str]:
    """The images that a benchmark with these options would test on, and all that share a group with them."""
    try:
        study = open_study(replace(config, external=[]))
    except UserError as error:
        if config.splits or config.positive:
            raise
        terminal.warn(f"No test split is left out, since none could be made. {error}")
        return []
    if len(study.folds) > 1:  # Every case is a test case, so the segmenter can serve other datasets only.
        return []
    study = read_and_audit(study, open_store(config))
    rows = study.rows
    return rows.image_key[rows.group.isin(rows.group.iloc[study.folds[0].test])].tolist()


def _pairs(config: Config, source: str) -> pd.DataFrame:
    dataset = open_dataset(config, source, labelled=False)
    rows = add_keys(dataset.rows.assign(dataset=dataset.name))
    usable = (rows.measurement_key != "") & (rows.failure == "")
    if not usable.any():
        raise UserError(
            f"{dataset.name} has no masks. Use ISIC 2018 with HAM10000's masks, or a table with a mask column."
        )
    if lost := ((rows["mask"] != "") & ~usable).sum():
        terminal.warn(f"{lost:,} images or masks of {dataset.name} are missing, and are left out.")
    return rows[usable].reset_index(drop=True)
