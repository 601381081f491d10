"""Once the images have been read: leave out the bad ones, keep duplicates together, and audit."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from conceptray.config import Config
from conceptray.data.audit import audit, duplicate_pairs, links, unchecked_leaks
from conceptray.data.manifest import CONCEPT, columns_of
from conceptray.data.study import Study
from conceptray.embedding.plan import FACTS, MEASUREMENTS, Recipe, with_failures, with_outlines
from conceptray.embedding.store import WINDOW, Store
from conceptray.embedding.worker import fill_store_here
from conceptray.io.errors import UserError
from conceptray.methods.vocabulary import MEASURED
from conceptray.run.checks import check_failures, check_study
from conceptray.run.opening import open_study
from conceptray.run.resources import open_store, pinned

LISTED_FAILURES = 1000


def run_audit(config: Config) -> dict[str, Any]:
    config = pinned(config)
    study = read_and_audit(open_study(config), open_store(config))
    try:
        notes = check_study(study, config)
    except UserError as error:
        notes = [f"A benchmark would stop here. {error}"]
    failures = study.failures().head(LISTED_FAILURES).to_dict("records")
    return study.audit | {"failures": failures, "notes": list(dict.fromkeys(study.notes + notes))}


def read_and_audit(study: Study, store: Store) -> Study:
    """Reads the images that the store knows nothing of, without Ray."""
    fill_store_here(study.rows, Recipe(store, facts=True))
    return audited(with_known_failures(study, store), store)


def with_known_failures(study: Study, store: Store) -> Study:
    return replace(study, rows=with_failures(study.rows, store))


def audited(study: Study, store: Store) -> Study:
    usable = study.rows[study.rows.failure == ""]
    if usable.empty:
        check_failures(study.rows, 0)
    distinct = usable.image_key.drop_duplicates()
    facts = store.table(FACTS).load(distinct, ["width", "height", "jpeg_step", "signature"])
    linked = links(study.rows, duplicate_pairs(usable, facts.pop("signature")))
    by_row = pd.DataFrame(facts, distinct).reindex(usable.image_key).set_axis(usable.index)
    study = replace(study, rows=study.rows.join(by_row)).split(linked)
    notes = study.notes + unchecked_leaks(study.rows, study.folds)
    if withheld := len(study.withheld_from_lenders(study.folds[0])):
        reason = "share a picture, a lesion id or a patient id with held-out images"
        notes.append(f"{withheld:,} images of --concepts-from {reason}, and are not used.")
    findings = audit(study.rows, study.folds, linked)
    return replace(study, notes=notes, audit=findings, concept_labels=columns_of(study.rows, CONCEPT))


def with_measurements(study: Study, recipe: Recipe) -> Study:
    """Add the measured concepts to the labels, and the facts of the outlines to the rows."""
    rows = with_outlines(study.rows, recipe.store) if recipe.outlines else study.rows
    wanted = rows[(rows.failure == "") & ((rows["mask"] != "") | recipe.outlines)]
    found = wanted[wanted.measurement_key != ""]
    values, problems = _stored_measurements(found.measurement_key, recipe.store)
    problems = problems.reindex(wanted.index)
    problems = problems.fillna("the mask is missing")
    notes = list(study.notes)
    for kind, own in problems[problems != ""].groupby(
        np.where(wanted["mask"] != "", "masks", "outlines")[problems != ""]
    ):
        example = f"{wanted.id[own.index[0]]}: {own.iloc[0]}"
        notes.append(f"{len(own):,} {kind} gave no measured concept labels, such as that of {example}.")
    labels = study.concept_labels.join(values.add_suffix(MEASURED))
    return replace(study, rows=rows, notes=notes, concept_labels=labels)


def _stored_measurements(keys: pd.Series, store: Store) -> tuple[pd.DataFrame, pd.Series]:
    """A window at a time, since as text they take ten times the room."""
    stored, values, problems = store.table(MEASUREMENTS).select(keys), [pd.DataFrame()], list[str]()
    for start in range(0, len(keys), WINDOW):
        window = stored[start : start + WINDOW].load(["values", "problem"])
        values.append(pd.DataFrame(map(json.loads, window["values"]), keys.index[start : start + WINDOW], dtype="f4"))
        problems += window["problem"].tolist()
    return pd.concat(values), pd.Series(problems, keys.index, str)
