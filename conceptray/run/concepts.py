"""Which concepts a study has, and their labels on one scale."""

import numpy as np
import pandas as pd

from conceptray.data.splits import Fold
from conceptray.data.study import Study
from conceptray.io.errors import UserError
from conceptray.io.limits import MAX_CONCEPTS
from conceptray.io.naming import plain
from conceptray.methods.grounded.detectors import learnable
from conceptray.methods.vocabulary import MEASURED, Vocabulary


def concept_sources(study: Study, vocabulary: Vocabulary, vocabulary_was_given: bool) -> dict[str, str]:
    """The grounded method's concepts, and what teaches each: labelled, measured or text."""
    labels, groups = study.concept_labels, study.rows.group.to_numpy()
    in_each_fold = [learnable(for_training(scaled_labels(study, fold), study, fold), groups) for fold in study.fits]
    taught = np.all(in_each_fold, 0)
    sources: dict[str, str] = {}
    for name, has_enough in zip(labels, taught, strict=True):
        if name.endswith(MEASURED):
            sources |= {name: "measured"} if has_enough else {}
        elif has_enough:
            sources[name] = "labelled"
        elif labels[name][study.rows.role != "external"].notna().any():
            sources[name] = "text"
    if vocabulary_was_given or not taught.any():
        known = {plain(name) for name in sources}
        sources |= {concept.name: "text" for concept in vocabulary.concepts if plain(concept.name) not in known}
    if (count := sum(source != "measured" for source in sources.values())) > MAX_CONCEPTS:
        raise UserError(f"There are {count} concepts; a readable bottleneck has at most {MAX_CONCEPTS}.")
    return sources


def scaled_labels(study: Study, fold: Fold) -> pd.DataFrame:
    """From 0 to 1. A measurement becomes its percentile among the rows that train the detectors, if any do."""
    labels, (train, _) = study.concept_labels.astype(np.float32), study.concept_rows(fold)
    for name in labels:
        if name.endswith(MEASURED):
            known = np.sort(labels[name].iloc[train if len(fold.train) else fold.test].dropna())
            percentiles = np.searchsorted(known, labels[name]) / len(known) if len(known) else np.nan
            labels[name] = np.where(labels[name].isna(), np.nan, percentiles).astype(np.float32)
    return labels


def for_training(labels: pd.DataFrame, study: Study, fold: Fold) -> np.ndarray:
    """NaN in every row that is held out."""
    values, is_training = labels.to_numpy(np.float32, copy=True), np.zeros(len(labels), bool)
    is_training[study.concept_rows(fold)[0]] = True
    values[~is_training] = np.nan
    return values
