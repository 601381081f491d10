"""Scores that the user brings with --scores, as outcomes beside the run's own."""

import re

import numpy as np
import pandas as pd

from conceptray.config import Config
from conceptray.data.readers.scores import read_scores
from conceptray.data.splits import Fold
from conceptray.data.study import Study
from conceptray.evaluation.predictions import GIVEN, Outcome, Predictions, Rule, Trial
from conceptray.io.errors import UserError, some
from conceptray.methods.catalogue import METHODS
from conceptray.methods.thresholds import HeldOutScores, Policy


def read_given(config: Config, study: Study) -> tuple[pd.DataFrame, list[str]]:
    """A column for each name, with a row for each of the study's; and notes."""
    rows, given, notes = study.rows[study.rows.role != "concepts"], {}, []
    own_methods = {name.rpartition(":")[2] for name in config.methods}
    for name, source in config.score_tables().items():
        if name in {*METHODS, *own_methods} or not re.fullmatch(r"\w[\w .-]*", name):
            raise UserError(f"--scores needs a name of letters and digits that no method has, and {name!r} is none.")
        given[name], unknown = read_scores(source, rows, config.objects.get(source))
        if unknown:
            notes.append(f"--scores {name} has {len(unknown):,} ids that are no case of this run: {some(unknown)}.")
    return pd.DataFrame(given, study.rows.index), notes


def check_given(given: pd.DataFrame, study: Study) -> list[str]:
    """A paired comparison needs every test case. An external set may be left out whole, with a note."""
    notes = []
    scored = study.rows.iloc[np.unique(np.concatenate([study.scored(fold) for fold in study.fits]))]
    for name, scores in given.items():
        for dataset, rows in scored.groupby("dataset", sort=False):
            missing = rows.id[scores[rows.index].isna()]
            if len(missing) == len(rows) and dataset != study.main.name:
                notes.append(f"--scores {name} has none of the cases of {dataset}, and is not compared there.")
            elif len(missing):
                raise UserError(
                    f"--scores {name} has no score for {len(missing):,} of the {len(rows):,} test images of {dataset}: "
                    f"{some(missing)}. Add them, or give those rows the split unused."
                )
    return notes


def given_outcomes(given: pd.DataFrame, study: Study, policy: Policy) -> tuple[dict[Trial, Outcome], list[str]]:
    outcomes, notes = {}, []
    for name, column in given.items():
        name, scores = str(name), column.to_numpy(float)
        for fold in study.fits:
            predictions, note = _with_a_rule(scores, study, fold, policy)
            notes += [f"--scores {name} {note}"] if note else []
            undecided = np.zeros(len(predictions.scores), bool)
            trial = Trial(GIVEN, name, 0, 0, fold.number, full=True)
            outcomes[trial] = Outcome({name: predictions}, name, undecided, fitted_by=GIVEN)
    return outcomes, notes


def _with_a_rule(scores: np.ndarray, study: Study, fold: Fold, policy: Policy) -> tuple[Predictions, str]:
    """Scores get a threshold as the run's own models do, if the table has the cases for it. Verdicts stay."""
    positive, known = study.rows.positive.to_numpy(), scores[~np.isnan(scores)]
    tuning_rows = fold.validation if len(fold.validation) else fold.train
    tuning_rows = tuning_rows[~np.isnan(scores[tuning_rows])]
    are_verdicts = np.isin(known, (0, 1)).all()
    if not are_verdicts and len({*positive[tuning_rows]}) == 2:
        held_out = HeldOutScores(tuning_rows, scores[tuning_rows])
        rule, tuning = policy.fix_rule(held_out, positive, study.rows.group.to_numpy())
        return Predictions(scores[study.scored(fold)], rule, tuning), ""
    low, high = known.min(), known.max()
    threshold = 0.5 if low >= 0 and high <= 1 else 0.0 if low < 0 < high else float(low + high) / 2
    rule = Rule(threshold, False, (np.nan, np.nan), np.nan, np.nan)
    note = "" if are_verdicts else f"has no validation cases to fix a threshold on, and is cut at {threshold:g}."
    return Predictions(scores[study.scored(fold)], rule), note
