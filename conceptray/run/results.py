"""Evaluates a finished sweep, and writes the tables of the run's folder."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import pandas as pd

from conceptray.data.participants import characteristics, flow
from conceptray.data.splits import FINAL
from conceptray.data.study import Study
from conceptray.embedding.views import unseen
from conceptray.evaluation import interventions
from conceptray.evaluation.comparisons import comparisons
from conceptray.evaluation.concept_proof import concept_table
from conceptray.evaluation.decision_curve import decision_curves
from conceptray.evaluation.differential import differential
from conceptray.evaluation.held_out import HeldOutConcepts
from conceptray.evaluation.prediction_files import predictions_file, tuning_file
from conceptray.evaluation.predictions import ConceptScores, Outcome, Trial
from conceptray.evaluation.scoreboard import Arm, Scoreboard
from conceptray.evaluation.subgroups import by_diagnosis, subgroups
from conceptray.io import files
from conceptray.io.run_folder import RunFolder
from conceptray.methods.base import Method
from conceptray.methods.catalogue import METHODS
from conceptray.methods.model import Model
from conceptray.methods.thresholds import CONFIDENCE
from conceptray.methods.vocabulary import MEASURED, Vocabulary
from conceptray.run.held_out import held_out_cases, held_out_concepts

STATISTICS_VERSION = 2  # Runs without it have bootstrap intervals, and concepts that were tested singly by image.


@dataclass(frozen=True)
class Sweep:
    """What is evaluated."""

    outcomes: dict[Trial, Outcome]
    selected: set[Trial]
    methods: dict[str, Method]
    views: dict[str, str]  # What each method was shown.
    model: Callable[[Trial], Model]  # For a trial at the largest size.


@dataclass(frozen=True)
class Findings:
    lead: Arm  # The best model of any method on validation.
    choices: dict[str, Arm]  # Each method's model on the lead's backbone, or else its best.
    concept_model: Arm | None
    concepts: pd.DataFrame
    threshold_warning: str

    def features(self, trial: Trial) -> bool:
        """Whether the trial is of the run's concept model."""
        model = self.concept_model
        return model is not None and (trial.backbone, trial.method) == (model.backbone, model.method)

    def record(self) -> dict[str, object]:
        return {
            "statistics": STATISTICS_VERSION,
            "lead": self.lead.model(),
            "concept_model": self.concept_model and self.concept_model.model(),
            "threshold_warning": self.threshold_warning,
        }


def write_results(
    run: RunFolder,
    study: Study,
    sweep: Sweep,
    vocabulary: Vocabulary,
    study_concepts: dict[str, str],
    sensitivity: float | None = None,
) -> Findings:
    outcomes = _with_unseen_lesions(study, sweep)
    board = Scoreboard(held_out_cases(study), outcomes, sweep.selected, pool=bool(study.fold_count))
    largest = {trial: outcome for trial, outcome in outcomes.items() if trial.full and trial in sweep.selected}
    lead = board.best()
    assert lead
    choices = _choices(board, largest, lead)
    examined = {trial: own.concepts for trial, own in largest.items() if own.concepts and trial.fold != FINAL}
    with_concepts = {trial.method for trial, concepts in examined.items() if concepts.sources}
    concept_model = next((choices[name] for name in (*METHODS, *choices) if name in with_concepts), None)
    featured = list(dict.fromkeys(filter(None, [concept_model, lead])))

    concept_labels = held_out_concepts(study)
    concepts = concept_table(concept_labels, examined, study_concepts, vocabulary.aliases())
    tables = {
        "results": board.results(),
        "summary": board.summary(),
        "comparisons": comparisons(board, featured),
        "subgroups": subgroups(board),
        "by_diagnosis": by_diagnosis(board),
        "decision_curve": decision_curves(board),
        "concepts": concepts,
        "interventions": _interventions(sweep, examined, _as_findings(concept_labels, study)),
        "splits": _splits(study),
        "flow": flow(study),
        "characteristics": characteristics(study),
    }
    if any(outcome.class_scores for outcome in largest.values()):
        tables["differential"] = differential(board)
    for name, table in tables.items():
        run.write_table(f"{name}.csv", table)
    files.write(run.uri("predictions.parquet"), predictions_file(board))
    if tuning := tuning_file(board, study.rows.assign(id=study.case_names(study.unit), leaked=False)):
        files.write(run.uri("tuning.parquet"), tuning)
    return Findings(lead, choices, concept_model, concepts, _threshold_warning(largest, sensitivity))


def _with_unseen_lesions(study: Study, sweep: Sweep) -> dict[Trial, Outcome]:
    if "outline_problem" not in study.rows:
        return sweep.outcomes
    scored = {fold.number: study.scored(fold) for fold in study.fits}
    is_unseen = {view: unseen(study.rows, view) != "" for view in {*sweep.views.values()}}
    outcomes = dict(sweep.outcomes)
    for trial, outcome in sweep.outcomes.items():
        if view := sweep.views.get(trial.method):
            outcomes[trial] = replace(outcome, undecided=outcome.undecided | is_unseen[view][scored[trial.fold]])
    return outcomes


def _threshold_warning(outcomes: dict[Trial, Outcome], sensitivity: float | None) -> str:
    rules = [predictions.rule for outcome in outcomes.values() for predictions in outcome.predictions.values()]
    assured = min(filter(None, (rule.assured_sensitivity for rule in rules)), default=1.0)
    if not sensitivity or assured >= sensitivity:
        return ""
    needed = math.ceil(math.log(1 - CONFIDENCE) / math.log(sensitivity))
    return (
        f"There are too few positives to promise a sensitivity of {100 * sensitivity:g}%: that takes {needed:,} "
        f"independent ones to fix the threshold on. It assures only {assured:.1%}. "
        "Add cases; --folds fixes it on more of them."
    )


def _choices(board: Scoreboard, outcomes: dict[Trial, Outcome], lead: Arm) -> dict[str, Arm]:
    strategies = {trial.method: outcome.strategy for trial, outcome in outcomes.items()}
    arms = [board.best(method, strategy, prefer=lead.backbone) for method, strategy in strategies.items()]
    return {arm.method: arm for arm in arms if arm}


def _as_findings(labels: dict[int, HeldOutConcepts], study: Study) -> dict[int, HeldOutConcepts]:
    """Without the training rows, a measurement's percentile is not on its detector's scale, and can't correct it."""
    if len(study.folds[0].train):
        return labels
    given = [name for name in study.concept_labels if not name.endswith(MEASURED)]
    return {fold: replace(own, labels=own.labels[given]) for fold, own in labels.items()}


def _interventions(
    sweep: Sweep, examined: dict[Trial, ConceptScores], labels: dict[int, HeldOutConcepts]
) -> pd.DataFrame:
    rows = []
    for trial, concepts in examined.items():
        method = sweep.methods[trial.method]
        if method.takes_corrections and method.is_built_in:
            model = sweep.model(trial)
            assert model.concept_scorer
            curve = interventions.intervention_curve(
                labels[trial.fold], concepts, model.concept_scorer.head, model.rule
            )
            rows += [{"trial": trial.name, "backbone": trial.backbone} | point for point in curve]
    return pd.DataFrame(rows, columns=interventions.COLUMNS)


def _splits(study: Study) -> pd.DataFrame:
    parts = []
    for fold in study.folds:
        for split, numbers in fold.parts().items():
            rows = study.rows.iloc[numbers]
            parts.append(rows[["dataset", "id", "group"]].assign(fold=fold.number, split=split, key=rows.image_key))
    return pd.concat(parts)
