"""Turns a command's settings into its store, backbones, recipe and cluster."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from conceptray.config import Config
from conceptray.data.masks import segmenter_in
from conceptray.data.readers.load import NAMED
from conceptray.distributed.cluster import Cluster
from conceptray.embedding.backbones import Backbone, as_stored, find_backbone, resolve_backbone
from conceptray.embedding.plan import Recipe
from conceptray.embedding.store import Store
from conceptray.embedding.views import CENTRE
from conceptray.io import files
from conceptray.io.errors import UserError
from conceptray.methods.base import Method
from conceptray.methods.vocabulary import Vocabulary


def pinned(config: Config) -> Config:
    """Make every location absolute, since workers and later readers of config.yaml start in other folders."""

    def located(value: str) -> str:
        return value if value in NAMED or value in config.objects else files.absolute(value)

    for name in config.backbones:
        for part in _parts(name):
            find_backbone(part)
    store = config.store or os.environ.get("CONCEPTRAY_STORE") or files.cache_folder("store")
    return replace(
        config,
        dataset=located(config.dataset),
        external=[located(value) for value in dict.fromkeys(config.external)],
        concepts_from=[located(value) for value in dict.fromkeys(config.concepts_from)],
        masks=config.masks if config.masks in ("none", "dataset") else files.absolute(config.masks),
        scores=[f"{name}={located(table)}" for name, table in config.score_tables().items()],
        splits=config.splits and files.absolute(config.splits),
        vocabulary=config.vocabulary and files.absolute(config.vocabulary),
        store=lasting(store, "--store"),
        output=config.output and lasting(config.output, "--output"),
    )


def lasting(location: str, option: str) -> str:
    if _is_temporary(uri := files.absolute(location)):
        raise UserError(
            f"{option} {location} would land in Ray's temporary copy of the working directory, and be lost. "
            "Give an absolute path or an s3:// URI."
        )
    return uri


def default_output(store: Store, name: str) -> str:
    if not _is_temporary(os.getcwd()):
        return files.absolute(f"runs/{name}")
    return files.join(store.root if files.is_s3(store.root) else str(Path.home() / "conceptray"), "runs", name)


def open_store(config: Config) -> Store:
    assert config.store, "the config is not pinned"
    return Store.open(config.store)


def resolve_backbones(names: list[str], store: Store) -> dict[str, list[Backbone]]:
    resolved = [[as_stored(resolve_backbone(part), store.root) for part in _parts(name)] for name in names]
    return {"+".join(part.name for part in parts): parts for parts in resolved}


def make_recipe(config: Config, store: Store, sights: Iterable[tuple[Backbone, str]]) -> Recipe:
    if segmenter := segmenter_in(config.masks):
        from conceptray.embedding.segmenter import load_segmenter

        load_segmenter(segmenter)  # A wrong file is refused now, and not by a worker.
    return Recipe(store, tuple(dict.fromkeys(sights)), config.precision, config.masks != "none", segmenter)


def view_of(method: Method, vocabulary: Vocabulary) -> str:
    return method.view if vocabulary.outlines else CENTRE


def open_cluster(config: Config, store: Store, rows: pd.DataFrame) -> Cluster:
    """The cluster is told one file of each kind that its workers will need."""
    usable = rows[rows.failure == ""]
    images = usable.image[usable.image.str[:5].drop_duplicates().index].tolist()
    models = [find_backbone(part).source for name in config.backbones for part in _parts(name)]
    needed = [*images, *usable.blackout[usable.blackout != ""].head(1), segmenter_in(config.masks)]
    return Cluster(store, [*filter(None, needed), *filter(os.path.isabs, models)], config.cpus, config.gpus)


def _parts(name: str) -> list[str]:
    return [name] if os.path.isdir(name) else name.split("+")


def _is_temporary(path: str) -> bool:
    return "/runtime_resources/working_dir_files/" in path
