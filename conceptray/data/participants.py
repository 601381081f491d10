"""What a paper says of its cases: how they flowed through the study, and what they were like."""

import numpy as np
import pandas as pd

from conceptray.data.manifest import SUBGROUP, columns_of
from conceptray.data.study import Study

LISTED_VALUES = 12


def parts_of(study: Study) -> dict[str, np.ndarray]:
    """The rows of each split that a paper would name."""
    if len(study.folds) > 1:
        parts = {"cross-validation": np.unique(np.concatenate([fold.test for fold in study.folds]))}
    elif len(study.folds[0].train):
        parts = study.folds[0].parts()
    else:
        parts = {"recalibration": study.folds[0].validation, "test": study.folds[0].test}
    external = study.rows.iloc[study.usable("external")]
    parts |= {f"external: {name}": rows.index.to_numpy() for name, rows in external.groupby("dataset", sort=False)}
    return {name: rows for name, rows in parts.items() if len(rows)}


def flow(study: Study) -> pd.DataFrame:
    steps, parts = [], parts_of(study)
    for dataset in study.datasets:
        rows = study.rows[study.rows.dataset == dataset.name]
        if rows.role.iloc[0] == "concepts":
            continue
        failures = rows.failure[rows.failure != ""].str.replace(r" \(.*", "", regex=True).value_counts()
        steps.append((dataset.name, "listed", "", len(rows) + sum(dataset.excluded.values())))
        reasons = [*dataset.excluded.items(), *failures.items()]
        steps += [(dataset.name, "excluded", reason, count) for reason, count in reasons]
        steps.append((dataset.name, "analysed", "", (rows.failure == "").sum()))
        own = {name: part for name, part in parts.items() if part[0] in rows.index}
        steps += [(dataset.name, "of which", name, len(part)) for name, part in own.items()]
    return pd.DataFrame(steps, columns=["dataset", "step", "reason", "images"])


def characteristics(study: Study) -> pd.DataFrame:
    """Counts of images, apart from the rows for lesions and patients."""
    found = []
    subgroups = columns_of(study.rows, SUBGROUP).assign(diagnosis=study.rows.label)
    subgroups = subgroups[["diagnosis", *subgroups.columns.drop("diagnosis")]].apply(_commonest)
    for split, numbers in parts_of(study).items():
        rows = study.rows.iloc[numbers]
        found.append((split, "images", "", len(rows)))
        for kind in ("lesion", "patient"):
            if rows[kind].any():
                found.append((split, f"{kind}s", "", study.case_names(kind).iloc[numbers].nunique()))
        for name, column in subgroups.iloc[numbers].items():
            found += [(split, str(name), str(value), count) for value, count in sorted(column.value_counts().items())]
    return pd.DataFrame(found, columns=["split", "characteristic", "value", "count"])


def _commonest(column: pd.Series) -> pd.Series:
    column = column.replace("", "(not given)")
    return column.where(column.isin(column.value_counts().index[:LISTED_VALUES]), "(other values)")
