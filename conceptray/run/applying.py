"""What `predict` and `evaluate` share: new images go through the store as a run's did."""

import os
from dataclasses import replace

import pandas as pd

from conceptray.config import Config
from conceptray.distributed.embed import fill_store
from conceptray.embedding.backbones import with_same_weights
from conceptray.embedding.plan import Recipe, count, missing_chunks
from conceptray.embedding.store import Store
from conceptray.embedding.worker import fill_store_here
from conceptray.io.errors import UserError
from conceptray.io.run_folder import RunFolder
from conceptray.run.model_files import Card
from conceptray.run.resources import open_cluster, pinned

MOST_WITHOUT_RAY = 1000  # Images that the store lacks. For so few, starting Ray would take longer than it saves.


def as_in_the_run(config: Config, run: RunFolder, card: Card) -> Config:
    """The run's masks and covariates always apply, and its column names unless others are given."""
    settings = (run.record() or {})["settings"]
    if card.masks == "files":
        masks = "dataset" if config.masks == "none" else config.masks
    elif config.masks != "none":
        raise UserError("This run's model takes no --masks: it sees images as it did in training.")
    else:
        masks = run.uri("models", "segmenter.safetensors") if card.masks == "segmenter" else "none"
    names = ("columns", "concept_columns", "subgroup_columns")
    inherited = {name: settings[name] for name in names if not getattr(config, name)}
    covariates = [covariate.name for covariate in card.covariates]
    config = replace(config, masks=masks, covariates=covariates, inherited=tuple(inherited), **inherited)
    return pinned(replace(config, backbones=[backbone.source for backbone in card.backbones]))


def recipe_for(cards: list[Card], config: Config, store: Store) -> Recipe:
    first = cards[0]
    backbones = {own: with_same_weights(own) for card in cards for own in card.backbones}
    sights = tuple(dict.fromkeys((backbones[own], card.view) for card in cards for own in card.backbones))
    segmenter = config.masks if first.masks == "segmenter" else None
    recipe = Recipe(store, sights, first.precision, first.masks != "none", segmenter)
    return replace(recipe, outlines=first.outlines, allows_int8=first.allows_int8)


def embed_new(rows: pd.DataFrame, recipe: Recipe, config: Config) -> None:
    wants_a_gpu = config.device == "gpu" or config.gpus
    if count(missing_chunks(rows, recipe)) <= MOST_WITHOUT_RAY and not wants_a_gpu:
        fill_store_here(rows, recipe, config.cpus or os.cpu_count())
        return
    with open_cluster(config, recipe.store, rows) as cluster:
        fill_store(cluster, rows, recipe, config.device)
