"""Evaluates a finished sweep, and writes the tables of the run's folder."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from conceptray.data.study import Study
from conceptray.evaluation import interventions
from conceptray.evaluation.comparisons import comparisons
from conceptray.evaluation.concept_proof import concept_table
from conceptray.evaluation.held_out import HeldOutConcepts
from conceptray.evaluation.predictions import Outcome, Trial
from conceptray.evaluation.scoreboard import Arm, Scoreboard
from conceptray.evaluation.subgroups import subgroups
from conceptray.io import files
from conceptray.io.run_folder import RunFolder
from conceptray.methods.base import Method
from conceptray.methods.catalogue import METHODS
from conceptray.methods.concept_model import ConceptScorer
from conceptray.methods.model import Model
from conceptray.methods.vocabulary import Vocabulary
from conceptray.run.held_out import held_out_cases, held_out_concepts

STATISTICS_VERSION = 2  # Runs without it have bootstrap intervals, and concepts that were tested singly by image.


@dataclass(frozen=True)
class Sweep:
    """What is evaluated."""

    outcomes: dict[Trial, Outcome]
    selected: set[Trial]
    methods: dict[str, Method]
    model: Callable[[Trial], Model]  # For a trial at the largest size.


@dataclass(frozen=True)
class Findings:
    lead: Arm  # The best model of any method on validation.
    choices: dict[str, Arm]  # Each method's model on the lead's backbone, or else its best.
    concept_model: Arm | None
    concepts: pd.DataFrame

    def record(self) -> dict[str, object]:
        concept_model = self.concept_model and self.concept_model.model()
        return {"statistics": STATISTICS_VERSION, "lead": self.lead.model(), "concept_model": concept_model}


def write_results(
    run: RunFolder, study: Study, sweep: Sweep, vocabulary: Vocabulary, study_concepts: dict[str, str]
) -> Findings:
    board = Scoreboard(held_out_cases(study), sweep.outcomes, sweep.selected)
    largest = {trial: outcome for trial, outcome in sweep.outcomes.items() if trial.full and trial in sweep.selected}
    lead = board.best()
    assert lead
    choices = _choices(board, largest, lead)
    with_concepts = {
        trial.method for trial, outcome in largest.items() if outcome.concepts and outcome.concepts.sources
    }
    concept_model = next((choices[name] for name in (*METHODS, *choices) if name in with_concepts), None)
    featured = list(dict.fromkeys(filter(None, [concept_model, lead])))

    concept_labels = held_out_concepts(study)
    concept_scores = {trial: outcome.concepts for trial, outcome in largest.items() if outcome.concepts}
    concepts = concept_table(concept_labels, concept_scores, study_concepts, vocabulary.aliases())
    tables = {
        "results": board.results(),
        "summary": board.summary(),
        "comparisons": comparisons(board, featured),
        "subgroups": subgroups(board, featured, list(largest)),
        "concepts": concepts,
        "interventions": _interventions(sweep, largest, concept_labels),
        "splits": _splits(study),
    }
    for name, table in tables.items():
        run.write_table(f"{name}.csv", table)
    files.write(run.uri("predictions.parquet"), board.predictions_file())
    return Findings(lead, choices, concept_model, concepts)


def _choices(board: Scoreboard, outcomes: dict[Trial, Outcome], lead: Arm) -> dict[str, Arm]:
    strategies = {trial.method: outcome.strategy for trial, outcome in outcomes.items()}
    arms = [board.best(method, strategy, prefer=lead.backbone) for method, strategy in strategies.items()]
    return {arm.method: arm for arm in arms if arm}


def _interventions(sweep: Sweep, outcomes: dict[Trial, Outcome], labels: dict[int, HeldOutConcepts]) -> pd.DataFrame:
    rows = []
    for trial, outcome in outcomes.items():
        method = sweep.methods[trial.method]
        if method.takes_corrections and method.is_built_in:
            model = sweep.model(trial)
            assert isinstance(model.scorer, ConceptScorer) and outcome.concepts
            curve = interventions.intervention_curve(
                labels[trial.fold], outcome.concepts, model.scorer.head, model.rule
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
