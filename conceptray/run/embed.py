"""Fills the store without a benchmark, and reads its vectors back."""

from dataclasses import dataclass, replace
from itertools import product

import pandas as pd

from conceptray.config import Config
from conceptray.data.masks import assign_masks
from conceptray.distributed.embed import fill_store
from conceptray.embedding.plan import Recipe, add_keys, measuring_outlines, with_failures
from conceptray.embedding.views import LESION
from conceptray.io import terminal
from conceptray.methods.catalogue import find_methods
from conceptray.methods.vocabulary import load_vocabulary
from conceptray.run.checks import check_failures
from conceptray.run.opening import open_dataset
from conceptray.run.resources import make_recipe, open_cluster, open_store, pinned, resolve_backbones, view_of


@dataclass(frozen=True)
class Embedded:
    rows: pd.DataFrame  # With the `failure` of each image that could not be read.
    recipe: Recipe
    new: int  # How many were not in the store.

    def vectors(self) -> pd.DataFrame:
        usable, frames = self.rows[self.rows.failure == ""], []
        for name, (backbone, view) in self.recipe.vector_tables().items():
            vectors = self.recipe.store.table(name).load(usable.key, ["embedding"])["embedding"]
            columns = {"id": usable.id, "embedding": list(vectors), "backbone": backbone.name, "view": view}
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)


def run_embed(config: Config) -> Embedded:
    config = pinned(config)
    store = open_store(config)
    dataset = open_dataset(config, config.dataset, labelled=False)
    assign_masks(dataset, config.masks)
    vocabulary, methods = load_vocabulary(config.vocabulary), find_methods(config.methods, config.objects).values()
    backbones = [part for parts in resolve_backbones(config.backbones, store).values() for part in parts]
    recipe = make_recipe(config, store, product(backbones, [view_of(method, vocabulary) for method in methods]))
    rows = add_keys(dataset.rows.assign(dataset=dataset.name), recipe.segmenter)
    if any(view == LESION for _, view in recipe.sights):  # Then a benchmark has no image left to read.
        recipe, rows = replace(recipe, facts=True, outlines=True, measurements=True), measuring_outlines(rows)
    check_failures(rows, config.max_failed)
    with open_cluster(config, store, rows) as cluster:
        new = fill_store(cluster, rows, recipe, config.device)
    rows = with_failures(rows, store)
    for failed in rows[rows.failure != ""].itertuples():
        terminal.warn(f"{failed.id}: {failed.failure}")
    check_failures(rows, config.max_failed)
    return Embedded(rows, recipe, new)
