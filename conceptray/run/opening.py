"""Reads a run's tables into a study with provisional splits. No image is decoded."""

from dataclasses import replace

import pandas as pd

from conceptray.config import Config
from conceptray.data.labels import mark_as_in_training, mark_positives, unify_spellings
from conceptray.data.manifest import CONCEPT, COVARIATE, SUBGROUP, UNUSED, Dataset, columns_of
from conceptray.data.masks import assign_masks, segmenter_in
from conceptray.data.readers.columns import ColumnChoices
from conceptray.data.readers.load import load_dataset, load_frame
from conceptray.data.readers.split_files import apply_split_files
from conceptray.data.readers.split_names import apply_path_splits
from conceptray.data.splits import FOLD_COLUMN
from conceptray.data.study import Study
from conceptray.embedding.plan import add_keys
from conceptray.io import files
from conceptray.io.errors import UserError, some
from conceptray.io.naming import plain
from conceptray.io.run_folder import RunFolder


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
    return _study(datasets, config).split()


def open_later_study(config: Config, run: RunFolder) -> Study:
    """A dataset on which the run's models are tested. All its cases are test cases."""
    dataset = open_dataset(config, config.dataset)
    _drop_unused(dataset)
    dataset.rows = dataset.rows.assign(dataset=dataset.name, role="main", split="test")
    record, audit = run.record() or {}, files.read_json(run.uri("audit.json"))
    if config.positive:
        mark_positives(dataset, config.positive)
    else:
        mark_as_in_training(dataset, record["positive"], list(audit["classes"]))
    return replace(_study([dataset], config), test_name="external").split()


def _study(datasets: list[Dataset], config: Config) -> Study:
    unit = config.unit or "image"
    for dataset in datasets:
        assign_masks(dataset, config.masks)
        if unit != "image" and not dataset.rows[unit].any() and dataset.rows.role[0] != "concepts":
            if dataset is datasets[0] and "unit" not in config.inherited:
                raise UserError(
                    f"--unit {unit} needs {unit} ids, and {dataset.name} has none. "
                    f"Name their column with --columns {unit}=NAME, or pass --unit image."
                )
            dataset.notes.append(f"{dataset.name} has no {unit} ids, so each of its images counts as one {unit}.")
    rows = pd.concat(_with_shared_concept_names(datasets), ignore_index=True)
    texts = [name for name in rows if name.startswith((SUBGROUP, COVARIATE))]
    rows[texts] = rows[texts].fillna("")
    notes = [note for dataset in datasets for note in dataset.notes]
    return Study(datasets, add_keys(rows, segmenter_in(config.masks)), notes, fold_count=config.folds, unit=unit)


def open_dataset(config: Config, source: str, labelled: bool = True, with_covariates: bool = True) -> Dataset:
    covariates = config.covariates if with_covariates else []
    optional = source != config.dataset or "columns" in config.inherited
    choices = replace(_column_choices(config, optional), covariates=covariates)
    assert config.store, "the config is not pinned"
    if source in config.objects:
        dataset = load_frame(source, config.objects[source], config.store, choices, labelled)
    else:
        dataset = load_dataset(source, config.store, choices, labelled)
    offered = columns_of(dataset.rows, SUBGROUP).rename(columns=plain)  # By a public dataset.
    for name in covariates:
        if COVARIATE + name not in dataset.rows:
            if plain(name) not in offered:
                raise UserError(f"{dataset.name} has no covariate {name!r}. It has {some(offered) or 'none'}.")
            dataset.rows[COVARIATE + name] = offered[plain(name)]
    return dataset


def _column_choices(config: Config, optional: bool = False) -> ColumnChoices:
    return ColumnChoices(config.column_roles(), config.concept_columns, config.subgroup_columns, optional)


def _open_in_role(config: Config, source: str, role: str) -> Dataset:
    dataset = open_dataset(config, source, with_covariates=role != "concepts")
    if role == "concepts":
        if columns_of(dataset.rows, CONCEPT).empty and not dataset.rows["mask"].any():
            raise UserError(f"--concepts-from {source} has neither concept labels nor masks.")
        unify_spellings(dataset)  # Its diagnoses serve only to score its concepts within each of them.
        dataset.rows["positive"] = False
        return dataset
    if role == "main" and config.splits:
        apply_split_files(dataset, config.splits, _column_choices(config))
    elif role == "main" and not dataset.rows.split.any() and not config.folds:
        apply_path_splits(dataset)
    _drop_unused(dataset)
    if role == "main" and config.folds:
        _check_folds(dataset, config)
    return dataset


def _drop_unused(dataset: Dataset) -> None:
    if (unused := dataset.rows.split == UNUSED).any():
        dataset.excluded["outside the benchmark's splits"] = int(unused.sum())
        dataset.rows = dataset.rows[~unused].reset_index(drop=True)


def _check_folds(dataset: Dataset, config: Config) -> None:
    supplied = sum(name.startswith(FOLD_COLUMN) for name in dataset.rows)
    if config.splits and supplied != config.folds:
        raise UserError(f"--folds {config.folds} can't be combined with --splits that has other folds. Leave one out.")
    if dataset.rows.split.any() and not config.splits:
        dataset.notes.append(f"--folds cuts all of {dataset.name} afresh, and sets its own splits aside.")


def _with_shared_concept_names(datasets: list[Dataset]) -> list[pd.DataFrame]:
    first_spelling: dict[str, str] = {}

    def rename(name: str) -> str:
        return first_spelling.setdefault(plain(name), name) if name.startswith(CONCEPT) else name

    return [dataset.rows.rename(columns=rename) for dataset in datasets]
