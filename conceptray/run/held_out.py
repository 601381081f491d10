"""Hands the study's held-out labels to the evaluation."""

import numpy as np
import pandas as pd

from conceptray.data.manifest import SUBGROUP, columns_of
from conceptray.data.study import Study
from conceptray.evaluation.held_out import HeldOutCases, HeldOutConcepts
from conceptray.run.concepts import scaled_labels


def held_out_cases(study: Study) -> dict[int, list[HeldOutCases]]:
    """By fold, with the main dataset first."""
    in_any_fold = study.rows.iloc[np.unique(np.concatenate([study.scored(fold) for fold in study.folds]))]
    groups = {name: np.unique(rows.group) for name, rows in in_any_fold.groupby("dataset", sort=False)}
    synthetic = {dataset.name: dataset.synthetic or study.main.synthetic for dataset in study.datasets}
    crossed = study.folds_cross
    by_fold: dict[int, list[HeldOutCases]] = {}
    for fold in study.folds:
        scored, leaked = study.rows.iloc[study.scored(fold)], study.leaked(fold)
        by_fold[fold.number] = []
        for name, dataset_groups in groups.items():
            places = np.flatnonzero(scored.dataset == name)
            rows, is_main = scored.iloc[places], name == study.main.name
            cases = HeldOutCases(
                dataset=str(name),
                split="test" if is_main else "external",
                synthetic=synthetic[str(name)],
                places=places,
                ids=rows.id.to_numpy(object),
                positive=rows.positive.to_numpy(),
                leaked=rows.index.isin(leaked),
                subgroups=columns_of(rows, SUBGROUP),
                groups=np.searchsorted(dataset_groups, rows.group),
                group_count=len(dataset_groups),
                crossed=crossed and is_main,
            )
            by_fold[fold.number].append(cases)
    return by_fold


def held_out_concepts(study: Study) -> dict[int, HeldOutConcepts]:
    tests = [study.concept_rows(fold)[1] for fold in study.folds]
    groups = np.unique(study.rows.group.to_numpy()[np.concatenate(tests)])
    by_fold = {}
    for fold, test in zip(study.folds, tests, strict=True):
        rows = study.rows.iloc[test]
        splits = np.select(
            [np.isin(test, fold.validation), rows.role == "external"], ["validation", "external"], "test"
        )
        # Validation comes last, and so serves only where the test rows carry no labels.
        parts = dict.fromkeys(zip(rows.dataset.tolist(), splits.tolist(), strict=True))
        by_fold[fold.number] = HeldOutConcepts(
            labels=scaled_labels(study, fold).iloc[test],
            positive=rows.positive.to_numpy(),
            diagnosis=pd.factorize(rows.label.fillna(""))[0],
            groups=np.searchsorted(groups, rows.group),
            group_count=len(groups),
            places={(name, split): np.flatnonzero((rows.dataset == name) & (splits == split)) for name, split in parts},
            crossed=study.folds_cross,
        )
    return by_fold
