"""`conceptray benchmark` against the plain loop, on cached embeddings: eight full fits, and a sweep of 500 trials.

The loop does the same work for every seed, so it runs --plain-seeds of them and its time is scaled to all.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import timed
from benchmarks.plain_fit import plain_fit
from conceptray.config import Config
from conceptray.data.splits import nested_draw
from conceptray.evaluation.metrics import auc
from conceptray.methods.catalogue import METHODS
from conceptray.methods.paper.projection import Projection
from conceptray.methods.paper.strategies import project, strategy_scores
from conceptray.methods.vocabulary import load_vocabulary
from conceptray.run import resources
from conceptray.run.auditing import read_and_audit
from conceptray.run.inputs import Materials
from conceptray.run.opening import open_study

CASES = {"fits": (["all"], 8), "sweep": ([10, 20, 50, 100, 200], 100)}


def compare(dataset: str, store_root: Path, case: str, plain_seeds: int, work: Path) -> float:
    sizes, seeds = CASES[case]
    (work / "store").mkdir()
    for name in ("embeddings", "facts", "measurements", "outlines", "prompts"):  # Everything but finished trials.
        if (store_root / name).exists():
            (work / "store" / name).symlink_to(store_root / name)
    ours, _ = timed(
        *("conceptray", "benchmark", "--dataset", dataset, "--store", work / "store", "--output", work / "run"),
        *("--methods", "projection", "--learning-rates", 1e-5, "--train-sizes", *sizes, "--seeds", *range(seeds)),
    )
    results = pd.read_csv(work / "run" / "results.csv").query("strategy == 'cbm'")

    config = resources.pinned(Config(dataset=dataset, store=str(work / "store")))
    store = resources.open_store(config)
    backbones = resources.resolve_backbones(config.backbones, store)
    study, recipe = read_and_audit(open_study(config), store), resources.make_recipe(config, store, [])
    materials, backbone = Materials(config, study, recipe, load_vocabulary(), backbones, METHODS), config.backbones[0]
    assignment = materials.assignment(backbone, study.folds[0], Projection())
    table = replace(assignment.inputs.images.features, windows=materials.windows(backbone, Projection.name))
    images = table.map(lambda features: features.embedding)
    inputs, labels, prompts, plain = assignment.inputs, assignment.labels, assignment.inputs.prompts, 0.0
    scored = inputs.images.rows.scored
    for size, own in results.groupby("train_size"):
        found = []
        for seed in range(plain_seeds):
            train, started = nested_draw(labels.train, labels.positive, size, seed), time.perf_counter()
            layers = plain_fit(images, labels.classes, prompts.classes, train, labels.validation, seed)
            plain += (time.perf_counter() - started) * seeds / plain_seeds
            words = prompts.mapped(partial(project, layer=layers[1]))
            scores = strategy_scores(project(images[scored], layers[0]), words, inputs.protocol)["cbm"]
            found.append(auc(study.rows.positive.to_numpy()[scored], scores))
        print(f"{size} labels: cbm AUC {own.auc.mean():.3f} (SD {own.auc.std():.3f}); plain loop {np.round(found, 3)}")
    print(f"{len(results)} trials: conceptray {ours:.1f} s in all, plain loop {plain:.1f} s, {plain / ours:.1f}x")
    return plain / ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--store", type=Path, required=True, help="a local store from a benchmark on that dataset")
    parser.add_argument("--plain-seeds", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options, ratios = parser.parse_args(), []
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as folder:
            given = options.dataset, options.store.resolve(), options.case, options.plain_seeds
            ratios.append(compare(*given, Path(folder)))
    print(f"Median: {np.median(ratios):.1f}x")
