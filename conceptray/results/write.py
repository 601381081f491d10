"""Evaluates a finished sweep, and writes every table and model of the run's folder."""

from typing import Any

import pandas as pd

from conceptray.methods.task import Outcome, Trial
from conceptray.naming import slug
from conceptray.results.comparisons import comparisons
from conceptray.results.concepts import Examiner
from conceptray.results.diagnosis import Scoreboard
from conceptray.results.models import EXPLAINED_STRATEGY, build_model, gallery
from conceptray.results.subgroups import subgroups
from conceptray.store import files
from conceptray.store.run import Run
from conceptray.workbench import Workbench

STATISTICS_VERSION = 2  # Runs without it have bootstrap intervals, and concepts that were tested singly by image.


def write_results(
    run: Run, bench: Workbench, outcomes: dict[Trial, Outcome], selected: set[Trial], kept: list[Trial]
) -> dict[str, Any]:
    """`kept` are the trials whose models are saved. Returns the entries for the run's record."""
    study = bench.study
    board, examiner = Scoreboard(study, bench.config.strict_budget), Examiner(bench)
    for trial, outcome in outcomes.items():
        trainer = "Ray Train" if trial in kept and trial.method == "projection" else "Ray Tune"
        board.add(trial, outcome, trial in selected, trainer)
        if trial.full and trial in selected:
            examiner.add(trial, outcome)
    lead = board.best()
    assert lead
    # Each concept method's model of choice, in the order in which they stand for the run's concepts.
    strategies = EXPLAINED_STRATEGY | {"frozen": "cbm"}
    chosen = [arm for pair in strategies.items() if (arm := board.best(*pair, prefer=lead.backbone))]
    featured = list(dict.fromkeys([*chosen[:1], lead]))
    largest = {trial: outcome for trial, outcome in outcomes.items() if trial.full and trial in selected}
    concepts = examiner.table()
    cases = study.rows[["dataset", "id", "group"]]
    tables = {
        "results": pd.DataFrame(board.rows),
        "summary": board.summary(),
        "comparisons": comparisons(board, featured),
        "subgroups": subgroups(board, featured, largest),
        "concepts": concepts,
        "interventions": examiner.intervention_table(),
        "splits": pd.concat(
            cases.iloc[part].assign(fold=fold.number, split=name, key=study.rows.image_key)
            for fold in study.folds
            for name, part in fold.parts().items()
        ),
    }
    for name, table in tables.items():
        run.write_table(f"{name}.csv", table)
    files.write(run.uri("predictions.parquet"), board.predictions_file())

    models = {
        trial: build_model(bench, trial, outcomes[trial], concepts, examiner.concepts_of(trial.method))
        for trial in kept
        if EXPLAINED_STRATEGY[trial.method] in outcomes[trial].decisions
    }
    trial_of = {(trial.backbone, trial.method): trial for trial in models}
    defaults = [trial_of[arm.backbone, arm.method] for arm in chosen if (arm.backbone, arm.method) in trial_of]
    saved = []
    for trial, model in models.items():
        model.save(run.uri(folder := f"models/{trial.method}_{slug(trial.backbone)}"))
        entry = {name: model.card[name] for name in ("method", "backbone", "validation_auc")}
        saved.append({"folder": folder, **entry, "default": trial in defaults})
    if models and bench.recipe.segmenter:
        files.write(run.uri("models", "segmenter.safetensors"), files.read(bench.recipe.segmenter))
    shown = defaults[0] if defaults else None
    explained = gallery(bench, models[shown], outcomes[shown], bench.config.gallery) if shown else []
    trial_shown = models[shown].card["trial"] if shown else None
    files.write_json(run.uri("gallery.json"), {"trial": trial_shown, "cases": explained})
    return {
        "statistics": STATISTICS_VERSION,
        "lead": lead.model(),
        "concept_model": chosen[0].model() if chosen else None,
        "models": saved,
    }
