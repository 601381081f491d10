"""Stops a run whose results would mislead."""

import numpy as np
import pandas as pd

from conceptray.config import Config
from conceptray.data.masks import segmenter_in, trained_on
from conceptray.data.splits import check_classes, make_folds
from conceptray.data.study import Study
from conceptray.io.errors import UserError

ALWAYS_ALLOWED_FAILURES = 2  # So that one bad file does not stop a tiny dataset.


def check_study(study: Study, config: Config) -> list[str]:
    """Returns a note for whatever could not be checked."""
    check_failures(study.rows, config.max_failed, _splits_before_failures(study))
    check_classes(study.folds, study.rows.positive.to_numpy())
    segmenter = segmenter_in(config.masks)
    return _check_segmenter(study, segmenter) if segmenter else []


def check_failures(rows: pd.DataFrame, max_failed: float, parts: pd.Series | None = None) -> None:
    for name, failures in rows.failure.groupby(rows.dataset if parts is None else parts):
        failed = failures[failures != ""]
        tolerated = max(max_failed * len(failures), ALWAYS_ALLOWED_FAILURES if max_failed else 0)
        if len(failed) > tolerated or len(failed) == len(failures):
            examples = "; ".join(f"{rows.id[row]}: {reason}" for row, reason in failed.head(3).items())
            raise UserError(
                f"{len(failed):,} of the {len(failures):,} images of {name} can't be used, so results would mislead "
                f"({examples}). Mend them, or raise --max-failed from {max_failed}."
            )


def _splits_before_failures(study: Study) -> pd.Series:
    names = study.rows.dataset.copy()
    main = study.rows[study.rows.role == "main"]
    fold = make_folds(main.assign(failure=""), study.main.layout, study.fold_count)[0]
    for split, part in fold.parts().items():
        names[part] = f"the {split} split"
    return names


def _check_segmenter(study: Study, segmenter: str) -> list[str]:
    if (keys := trained_on(segmenter)) is None:
        return ["The segmenter does not record its training images, so they could not be checked."]
    rows = study.rows
    scored = rows.iloc[np.unique(np.concatenate([study.scored(fold) for fold in study.fits]))]
    trained_groups = rows.group[rows.image_key.isin(keys)]
    seen = scored[scored.group.isin(trained_groups)]
    if len(seen):
        raise UserError(
            f"The segmenter was trained on {len(seen):,} of this run's test images, or on their lesions or "
            f"patients, such as {seen.id.iloc[0]} of {seen.dataset.iloc[0]}. Train it again with this run's "
            "--dataset, --splits and --positive, which leaves out the test split, or on other data."
        )
    return []
