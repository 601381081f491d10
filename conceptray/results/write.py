"""Evaluates a finished sweep, and writes every table and model of the run's folder."""

from typing import Any

import pandas as pd

from conceptray.methods.task import Outcome, Trial
from conceptray.naming import slug
from conceptray.results.comparisons import comparisons, lead_arm
from conceptray.results.concepts import Examiner
from conceptray.results.diagnosis import Scoreboard
from conceptray.results.models import EXPLAINED_STRATEGY, build_model, gallery
from conceptray.store import files
from conceptray.store.run import Run
from conceptray.workbench import Workbench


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
    lead = lead_arm(board)
    for trial, outcome in outcomes.items():
        if trial.full and trial in selected and (trial.backbone, trial.method) == (lead.backbone, lead.method):
            board.add_subgroups(trial, outcome, lead.strategy)
    concepts = examiner.table()
    tables = {
        "results": pd.DataFrame(board.rows),
        "summary": board.summary(),
        "comparisons": comparisons(board, lead),
        "subgroups": board.subgroup_table(),
        "concepts": concepts,
        "interventions": examiner.intervention_table(),
        "splits": pd.concat(
            study.rows.iloc[part][["dataset", "id", "group"]].assign(fold=fold.number, split=name)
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
    saved = []
    for trial, model in models.items():
        model.save(run.uri(folder := f"models/{trial.method}_{slug(trial.backbone)}"))
        saved.append({"folder": folder} | {name: model.card[name] for name in ("method", "backbone", "validation_auc")})
    if models and bench.recipe.segmenter:
        files.write(run.uri("models", "segmenter.safetensors"), files.read(bench.recipe.segmenter))
    shown = max(models, key=lambda trial: (trial.method == "grounded", outcomes[trial].validation_auc), default=None)
    cases = gallery(bench, models[shown], outcomes[shown], bench.config.gallery) if shown else []
    files.write_json(run.uri("gallery.json"), {"trial": models[shown].card["trial"] if shown else None, "cases": cases})
    return {"lead": {name: getattr(lead, name) for name in ("backbone", "method", "strategy")}, "models": saved}
