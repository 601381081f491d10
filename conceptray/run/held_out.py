"""Hands the study's held-out labels to the evaluation."""

import numpy as np
import pandas as pd

from conceptray.data.manifest import SUBGROUP
from conceptray.data.splits import Fold
from conceptray.data.study import Study
from conceptray.evaluation.held_out import HeldOutCases, HeldOutConcepts
from conceptray.evaluation.units import Units
from conceptray.run.concepts import scaled_labels


def study_units(study: Study) -> Units | None:
    if study.unit == "image":
        return None
    lesions, units = (
        pd.factorize(study.rows.dataset + "/" + study.case_names(unit))[0] for unit in ("lesion", study.unit)
    )
    return Units(lesions, units)


def held_out_cases(study: Study) -> dict[int, list[HeldOutCases]]:
    """By fold, with the main dataset first."""
    rows, units = study.rows.assign(id=study.case_names(study.unit)), study_units(study)
    in_any_fold = rows.iloc[np.unique(np.concatenate([study.scored(fold) for fold in study.fits]))]
    groups = {name: np.unique(own.group) for name, own in in_any_fold.groupby("dataset", sort=False)}
    synthetic = {dataset.name: dataset.synthetic or study.main.synthetic for dataset in study.datasets}
    crossed = study.folds_cross

    def of_dataset(name: str, fold: Fold, scored: pd.DataFrame) -> HeldOutCases:
        places, is_main = np.flatnonzero(scored.dataset == name), name == study.main.name
        own = scored.iloc[places]
        own = own.assign(leaked=own.index.isin(study.leaked(fold)), group=np.searchsorted(groups[name], own.group))
        own_units = units[own.index.to_numpy()] if units else None
        return HeldOutCases(
            dataset=name,
            split=study.test_name if is_main else "external",
            synthetic=synthetic[name],
            places=places,
            units=own_units,
            cases=_cases(own, own_units),
            group_count=len(groups[name]),
            crossed=crossed and is_main,
        )

    by_fold = {}
    for fold in study.fits:
        scored = rows.iloc[study.scored(fold)]
        by_fold[fold.number] = [of_dataset(name, fold, scored) for name in scored.dataset.unique()]
    return by_fold


def _cases(images: pd.DataFrame, units: Units | None) -> pd.DataFrame:
    subgroups = [name for name in images if name.startswith(SUBGROUP)]
    images = images.rename(columns={"label": "diagnosis"})
    images = images[["id", "positive", "diagnosis", "leaked", "group", *subgroups]].reset_index(drop=True)
    if not units:
        return images
    cases = images.iloc[units.first].reset_index(drop=True)
    cases["positive"], cases["leaked"] = units.any(images.positive.to_numpy()), units.any(images.leaked.to_numpy())
    # A patient with a melanoma goes by it, whatever other lesions were photographed.
    in_positive_case = images.positive.groupby(units.units).transform("any")
    cases["diagnosis"] = units.shared(images.diagnosis.where(images.positive == in_positive_case, "")).to_numpy()
    for name in subgroups:
        cases[name] = units.shared(images[name]).to_numpy()
    return cases


def held_out_concepts(study: Study) -> dict[int, HeldOutConcepts]:
    """By fold. The final model of a cross-validation has no cases left to examine it."""
    tests = [study.concept_rows(fold)[1] for fold in study.folds]
    groups = np.unique(study.rows.group.to_numpy()[np.concatenate(tests)])
    by_fold = {}
    for fold, test in zip(study.folds, tests, strict=True):
        rows = study.rows.iloc[test]
        kinds = [np.isin(test, fold.validation), np.isin(test, fold.test), rows.role == "external"]
        splits = np.select(kinds, ["validation", study.test_name, "external"], "test")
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
