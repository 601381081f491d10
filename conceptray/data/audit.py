"""Which images belong together, which of them leak across splits, and what predicts the label by accident."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from conceptray.data.images.matching import matching_pairs
from conceptray.data.manifest import ARCHIVE_ID
from conceptray.data.splits import Fold, spread_groups

SHORTCUT_AUC = 0.65
LISTED_PAIRS = 1000


def duplicate_pairs(rows: pd.DataFrame, signatures: np.ndarray) -> np.ndarray:
    """Pairs of row numbers that show one picture; `signatures` has a row for each distinct file, in order."""
    alike = rows.image_key.drop_duplicates().index.to_numpy()[matching_pairs(signatures)]
    return np.concatenate([_pairs_sharing(rows.image_key), alike])


def links(rows: pd.DataFrame, duplicates: np.ndarray) -> dict[str, np.ndarray]:
    found = {}
    for kind in ("lesion", "patient"):
        ids = rows[kind][rows[kind] != ""]
        found[kind] = _pairs_sharing(ids.where(ids.str.match(ARCHIVE_ID), rows.dataset[ids.index] + "/" + ids))
    return found | {"duplicate": duplicates}


def components(count: int, *pairs: np.ndarray) -> np.ndarray:
    edges = np.concatenate(pairs).T
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def leaked_rows(groups: np.ndarray, fold: Fold, external: np.ndarray) -> dict[str, np.ndarray]:
    """Rows that share a group with rows which were used before them."""
    seen = groups[np.concatenate([fold.train, fold.validation])]
    checks = {
        "validation": (fold.validation, groups[fold.train]),
        "test": (fold.test, seen),
        "external": (external, seen),
    }
    return {name: part[np.isin(groups[part], earlier)] for name, (part, earlier) in checks.items()}


def split_counts(rows: pd.DataFrame, part: np.ndarray) -> dict[str, int]:
    positives, groups = rows.positive.to_numpy()[part], rows.group.to_numpy()[part]
    return {"images": len(part), "positives": int(positives.sum()), "groups": len(np.unique(groups))}


def audit(rows: pd.DataFrame, folds: list[Fold], linked: dict[str, np.ndarray]) -> dict[str, Any]:
    def leaks(groups: np.ndarray) -> dict[str, set[int]]:
        per_fold = [leaked_rows(groups, fold, external) for fold in folds]
        return {name: {row for found in per_fold for row in found[name].tolist()} for name in per_fold[0]}

    counts = partial(split_counts, rows)
    positive, groups = rows.positive.to_numpy(), rows.group.to_numpy()
    external = np.flatnonzero((rows.role == "external") & (rows.failure == ""))
    used = np.unique(np.concatenate([part for fold in folds for part in fold.parts().values()]))
    if len(folds) == 1:
        splits = {name: counts(part) for name, part in folds[0].parts().items()}
    else:
        splits = {"all": counts(used)}
    certain = _uncontradicted(rows, linked["duplicate"])
    leaked = leaks(components(len(rows), linked["lesion"], linked["patient"], certain))
    names = (rows.id if rows.dataset.nunique() == 1 else rows.dataset + ":" + rows.id).to_numpy()
    pairs = linked["duplicate"]
    disputed = pairs[
        (positive[pairs[:, 0]] != positive[pairs[:, 1]]) & (rows.role != "concepts").to_numpy()[pairs].all(1)
    ]
    return {
        "dataset": rows.dataset.iloc[0],
        **counts(used),
        "splits": splits,
        "folds": [{name: counts(part) for name, part in fold.parts().items()} for fold in folds if len(folds) > 1],
        "external": {
            name: counts(part.to_numpy()) for name, part in rows.iloc[external].groupby("dataset").groups.items()
        },
        "classes": rows.label.iloc[used].value_counts().to_dict(),
        "has_lesion_or_patient_ids": bool((rows[["lesion", "patient"]].iloc[used] != "").any(axis=None)),
        "leaked_images": len(set().union(*leaked.values())),
        "suspected_leaks": len(set().union(*leaks(groups).values()) - set().union(*leaked.values())),
        "leaked_by_split": {name: len(part) for name, part in leaked.items()},
        "leaked_by_cause": {
            kind: len(set().union(*leaks(components(len(rows), found)).values())) for kind, found in linked.items()
        },
        "duplicate_pairs": len(pairs),
        "duplicates": names[pairs[:LISTED_PAIRS]].tolist(),
        "duplicates_with_two_labels": names[disputed[:LISTED_PAIRS]].tolist(),
        "shortcuts": _shortcuts(rows.iloc[used]),
        "failed_images": int((rows.failure != "").sum()),
    }


def warnings_of(found: dict[str, Any]) -> list[str]:
    messages = []
    if found.get("later") and has_leaks(found):
        messages.append(
            f"These cases overlap those that shaped the models, which is a leak: {found['leaked_images']:,} images by "
            f"their pictures, and {found['suspected_leaks']:,} more by their ids, which may match by chance."
        )
    elif found["leaked_images"]:
        where = ", ".join(f"{count:,} in {name}" for name, count in found["leaked_by_split"].items() if count)
        messages.append(
            f"The supplied splits leak: {found['leaked_images']:,} images ({where}) share a lesion, patient or picture "
            "with images used before them."
        )
    if found["suspected_leaks"] and not found.get("later"):
        messages.append(
            f"The supplied splits probably leak {found['suspected_leaks']:,} image(s) whose picture matches an earlier "
            "one although their lesion ids differ."
        )
    if disputed := found["duplicates_with_two_labels"]:
        messages.append(f"{len(disputed):,} duplicate pairs have opposite labels, such as {' and '.join(disputed[0])}.")
    messages += [
        f"{name[0].upper()}{name[1:]} alone predicts the label (AUC {value:.2f}). A model may be learning the camera."
        for name, value in found["shortcuts"].items()
        if value > SHORTCUT_AUC
    ]
    return messages


def leak_count(found: dict[str, Any]) -> str:
    counts = f"{found['leaked_images']:,}, and {found['suspected_leaks']:,} suspected"
    if not found["has_lesion_or_patient_ids"]:
        return f"Leaked pictures: {counts}. Leaked lesions and patients: not checked, for lack of ids."
    causes = ", ".join(f"{cause} {count:,}" for cause, count in found["leaked_by_cause"].items())
    return f"Leaked images: {counts}. By cause, which may overlap: {causes}."


def unchecked_leaks(rows: pd.DataFrame, folds: list[Fold]) -> list[str]:
    """What a count of no leaks does not cover."""
    notes, main = [], rows[rows.role == "main"]
    test = rows.iloc[np.concatenate([fold.test for fold in folds])]
    if lacking := [kind for kind in ("lesion", "patient") if not test[kind].any() and not test.patient.any()]:
        whose = "The test split" if any(main[kind].any() for kind in lacking) else main.dataset.iloc[0]
        kinds = " or ".join(lacking)
        notes.append(f"{whose} has no {kinds} ids, so leaks of a {kinds} between the splits could not be checked.")
    for name, external in rows[rows.role == "external"].groupby("dataset"):
        patients = external.patient[(external.patient != "") & ~external.patient.str.match(ARCHIVE_ID)]
        if shared := patients[patients.isin(main.patient)].nunique():
            notes.append(
                f"{name} shares {shared:,} patient ids with {main.dataset.iloc[0]}. They are taken for other people; "
                "if they are the same, the external test leaks."
            )
    return notes


def has_leaks(found: dict[str, Any]) -> bool:
    return bool(found["leaked_images"] or found["suspected_leaks"])


def _uncontradicted(rows: pd.DataFrame, pairs: np.ndarray) -> np.ndarray:
    """Without the look-alikes that their own dataset records as two lesions."""
    a, b = (rows.iloc[side].reset_index() for side in pairs.T)
    recorded = (a.dataset == b.dataset) & (a.lesion != "") & (b.lesion != "")
    return pairs[~(recorded & (a.lesion != b.lesion) & (a.image_key != b.image_key)).to_numpy()]


def _pairs_sharing(values: pd.Series) -> np.ndarray:
    codes, _ = pd.factorize(values)
    rows = values.index.to_numpy()
    first = rows[np.unique(codes, return_index=True)[1]][codes]
    return np.stack([first, rows], 1)[first != rows]


def _shortcuts(rows: pd.DataFrame) -> dict[str, float]:
    """The held-out AUC of a small tree that sees nothing else."""
    from sklearn.model_selection import PredefinedSplit, cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    rows = rows.sample(min(len(rows), 50_000), random_state=0)
    labels = rows.positive.to_numpy()
    parts = (spread_groups(rows.group.to_numpy(), labels, labels) * 3).astype(int)
    if any(len(np.unique(labels[parts == part])) < 2 for part in range(3)):
        return {}
    found = {}
    for name, columns in {"image size": ["width", "height"], "JPEG quality": ["jpeg_step"]}.items():
        tree = DecisionTreeClassifier(max_depth=4, min_samples_leaf=5, random_state=0)
        aucs = cross_val_score(tree, rows[columns], labels, cv=PredefinedSplit(parts), scoring="roc_auc")
        found[name] = float(aucs.mean())
    return found
