"""Reads a run's tables into a study with provisional splits. No image is decoded."""

import pandas as pd

from conceptray.config import Config
from conceptray.data.labels import mark_positives, unify_spellings
from conceptray.data.manifest import CONCEPT, SUBGROUP, UNUSED, Dataset, columns_of
from conceptray.data.masks import assign_masks, segmenter_in
from conceptray.data.readers.columns import ColumnChoices
from conceptray.data.readers.load import load_dataset, load_frame
from conceptray.data.readers.split_files import apply_split_files
from conceptray.data.readers.split_names import apply_path_splits
from conceptray.data.study import Study
from conceptray.embedding.plan import add_keys
from conceptray.io.errors import UserError
from conceptray.io.naming import plain


def open_study(config: Config) -> Study:
    sources = [(config.dataset, "main"), *((source, "external") for source in config.external)]
    sources += [(source, "concepts") for source in config.concepts_from if source != config.dataset]
    datasets: list[Dataset] = []
    for source, role in sources:
        dataset = _open_in_role(config, source, role)
        if any(dataset.name == other.name for other in datasets):
            dataset.name += f" ({role} {len(datasets)})"
        dataset.rows = dataset.rows.assign(dataset=dataset.name, role=role)
        datasets.append(dataset)
    mark_positives(datasets[0], config.positive, datasets[1 : 1 + len(config.external)])
    for dataset in datasets:
        assign_masks(dataset, config.masks)
    rows = pd.concat(_with_shared_concept_names(datasets), ignore_index=True)
    subgroups = [name for name in rows if name.startswith(SUBGROUP)]
    rows[subgroups] = rows[subgroups].fillna("")
    notes = [note for dataset in datasets for note in dataset.notes]
    return Study(datasets, add_keys(rows, segmenter_in(config.masks)), notes).split()


def open_dataset(config: Config, source: str, labelled: bool = True) -> Dataset:
    choices = _column_choices(config, optional=source != config.dataset)
    assert config.store, "the config is not pinned"
    if source in config.objects:
        return load_frame(source, config.objects[source], config.store, choices, labelled)
    return load_dataset(source, config.store, choices, labelled)


def _column_choices(config: Config, optional: bool = False) -> ColumnChoices:
    return ColumnChoices(config.column_roles(), config.concept_columns, config.subgroup_columns, optional)


def _open_in_role(config: Config, source: str, role: str) -> Dataset:
    dataset = open_dataset(config, source)
    if role == "concepts":
        if columns_of(dataset.rows, CONCEPT).empty and not dataset.rows["mask"].any():
            raise UserError(f"--concepts-from {source} has neither concept labels nor masks.")
        unify_spellings(dataset)  # Its diagnoses serve only to score its concepts within each of them.
        dataset.rows["positive"] = False
        return dataset
    if role == "main" and config.splits:
        apply_split_files(dataset, config.splits, _column_choices(config))
    elif role == "main" and not dataset.rows.split.any():
        apply_path_splits(dataset)
    dataset.rows = dataset.rows[dataset.rows.split != UNUSED].reset_index(drop=True)
    return dataset


def _with_shared_concept_names(datasets: list[Dataset]) -> list[pd.DataFrame]:
    first_spelling: dict[str, str] = {}

    def rename(name: str) -> str:
        return first_spelling.setdefault(plain(name), name) if name.startswith(CONCEPT) else name

    return [dataset.rows.rename(columns=rename) for dataset in datasets]
