"""Fills the store without a benchmark, and reads its vectors back."""

from dataclasses import dataclass

import pandas as pd

from conceptray.config import Config
from conceptray.data.masks import assign_masks
from conceptray.distributed.embed import fill_store
from conceptray.embedding.plan import Recipe, add_keys, with_failures
from conceptray.io import terminal
from conceptray.run.checks import check_failures
from conceptray.run.opening import open_dataset
from conceptray.run.resources import make_recipe, open_cluster, open_store, pinned, resolve_backbones


@dataclass(frozen=True)
class Embedded:
    rows: pd.DataFrame  # With the `failure` of each image that could not be read.
    recipe: Recipe
    new: int  # How many were not in the store.

    def vectors(self) -> pd.DataFrame:
        usable, frames = self.rows[self.rows.failure == ""], []
        for backbone in self.recipe.backbones:
            table = self.recipe.store.table(self.recipe.embeddings(backbone))
            vectors = table.load(usable.key, ["embedding"])["embedding"]
            frames.append(pd.DataFrame({"id": usable.id, "embedding": list(vectors), "backbone": backbone.name}))
        return pd.concat(frames, ignore_index=True)


def run_embed(config: Config) -> Embedded:
    config = pinned(config)
    store = open_store(config)
    dataset = open_dataset(config, config.dataset, labelled=False)
    assign_masks(dataset, config.masks)
    recipe = make_recipe(config, store, resolve_backbones(config.backbones))
    rows = add_keys(dataset.rows.assign(dataset=dataset.name, mask=""), recipe.segmenter)
    check_failures(rows, config.max_failed)
    with open_cluster(config, store, rows) as cluster:
        new = fill_store(cluster, rows, recipe, config.device)
    rows = with_failures(rows, store)
    for failed in rows[rows.failure != ""].itertuples():
        terminal.warn(f"{failed.id}: {failed.failure}")
    check_failures(rows, config.max_failed)
    return Embedded(rows, recipe, new)
