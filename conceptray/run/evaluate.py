"""Tests a run's saved models on labelled data that came later, and writes a run's folder for them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import yaml

from conceptray.config import Config
from conceptray.data.covariates import check_values
from conceptray.data.splits import Fold, check_classes, halves
from conceptray.data.study import Study
from conceptray.embedding.features import Features
from conceptray.embedding.plan import Recipe, measuring_outlines
from conceptray.evaluation.predictions import Outcome, Trial
from conceptray.io import files, terminal
from conceptray.io.errors import UserError
from conceptray.io.naming import digest, slug
from conceptray.io.publishing import claim, drafting
from conceptray.io.run_folder import FORMAT, RunFolder
from conceptray.methods.catalogue import METHODS
from conceptray.methods.model import Model
from conceptray.methods.thresholds import HeldOutScores, Policy
from conceptray.methods.vocabulary import load_vocabulary
from conceptray.run.applying import as_in_the_run, embed_new, recipe_for
from conceptray.run.auditing import audited, with_known_failures, with_measurements
from conceptray.run.checks import check_failures
from conceptray.run.gallery import write_gallery
from conceptray.run.given_scores import check_given, given_outcomes, read_given
from conceptray.run.held_out import study_units
from conceptray.run.model_files import Card, load_model, save_model
from conceptray.run.opening import open_later_study
from conceptray.run.predict import feature_table
from conceptray.run.provenance import provenance
from conceptray.run.resources import default_output, open_store
from conceptray.run.results import Sweep, write_results
from conceptray.run.seen_cases import overlap, read_seen, seen_in, write_seen
from conceptray.run.trial_key import METHODS_VERSION, table_key


@dataclass(frozen=True)
class Saved:
    entry: dict[str, Any]  # In the run's record.
    trial: Trial
    card: Card
    model: Model


def run_evaluation(source: RunFolder, config: Config, recalibrate: bool, only: str | None = None) -> RunFolder:
    """`only` is the folder of one of the run's models."""
    with terminal.stage("Checking the input"):
        record, models = source.record() or {}, _saved_models(source, only)
        fullest = max((saved.card for saved in models), key=lambda card: len(card.covariates))
        config = _configured(config, source, fullest, recalibrate)
        store, study = open_store(config), open_later_study(config, source)
        check_failures(study.rows, config.max_failed)
        given, notes = read_given(config, study)
        notes += check_given(given, study) + check_values(study.rows, fullest.covariates)
        study = replace(study, notes=study.notes + notes)
        settings = _settings(record, config, recalibrate)
        cases = table_key(study.rows.drop(columns=["image", "mask", "blackout"]).join(given.add_prefix("given ")))
        data_key = digest(METHODS_VERSION, cases, record["data"], only)
        name = f"{slug(study.main.name)}-{digest(settings, data_key)[:8]}"
        run = RunFolder(config.output or default_output(store, name))
        if run.root == source.root:
            raise UserError("--output must be another folder than the run that is evaluated.")
        claim(run, settings, data_key, config.overwrite)

    with drafting(run, {"format": FORMAT, "settings": settings, "data": data_key}) as draft:
        recipe = replace(recipe_for([own.card for own in models], config, store), facts=True, measurements=True)
        study = _read(draft, study, recipe, config, recalibrate)
        seen = read_seen(source, store)
        study = _with_overlap(study, seen, recipe)
        files.write_json(draft.uri("audit.json"), study.audit)
        with terminal.stage("Evaluating"):
            entries = _evaluate(draft, study, models, recipe, given, config)
        write_seen(draft, pd.concat([seen, seen_in(study, store)]))
        if recipe.segmenter:
            files.write(draft.uri("models", "segmenter.safetensors"), files.read(recipe.segmenter))
        files.write(draft.uri("config.yaml"), yaml.safe_dump(settings, sort_keys=False))
        about = provenance(study, recipe) | {"positive": record["positive"], "trained_on": record["dataset"]}
        about["synthetic"] |= record["synthetic"]
        draft.update(**entries, **about, gallery=config.gallery, evaluated=True)
        with terminal.stage("Writing the report"):
            from conceptray.report.page import write_report

            write_report(draft, config.gallery)
    return run


def _saved_models(run: RunFolder, only: str | None) -> list[Saved]:
    results, models = run.read_table("results.csv").set_index("trial"), []
    for entry in (run.record() or {})["models"]:
        if only in (None, entry["folder"]):
            card, model = load_model(run, entry["folder"])
            # A cross-validation's final model was never scored, and so is not among the results.
            fitted = entry.get("trial") or results.loc[[card.trial]].rename(columns={"train_size": "size"}).iloc[0]
            rate = None if pd.isna(fitted["learning_rate"]) else float(fitted["learning_rate"])
            trial = Trial(card.backbone, card.method, int(fitted["size"]), int(fitted["seed"]), 0, rate, full=True)
            models.append(Saved(entry, trial, card, model))
    if not models:
        raise UserError(f"{run.root} has no saved model. Those of your own methods are not saved.")
    return models


def _configured(config: Config, run: RunFolder, card: Card, recalibrate: bool) -> Config:
    settings = (run.record() or {})["settings"]
    if config.sensitivity and not recalibrate:
        raise UserError("--sensitivity moves the threshold, so it needs --recalibrate.")
    sensitivity = config.sensitivity or settings.get("sensitivity")
    unit = config.unit or settings.get("unit")
    inherited = () if config.unit else ("unit",)
    config = as_in_the_run(config, run, card)
    return replace(config, sensitivity=sensitivity, unit=unit, inherited=config.inherited + inherited)


def _settings(record: dict[str, Any], config: Config, recalibrate: bool) -> dict[str, Any]:
    """Those of the training, with this evaluation's own in their places."""
    own = ("dataset", "columns", "concept_columns", "subgroup_columns", "positive", "scores", "sensitivity", "unit")
    settings = record["settings"] | {name: getattr(config, name) for name in own}
    return settings | {"external": [], "recalibrate": recalibrate}


def _read(run: RunFolder, study: Study, recipe: Recipe, config: Config, recalibrate: bool) -> Study:
    study = replace(study, rows=measuring_outlines(study.rows)) if recipe.outlines else study
    embed_new(study.rows, recipe, config)
    study = with_known_failures(study, recipe.store)
    run.write_table("failures.csv", study.failures())
    check_failures(study.rows, config.max_failed)
    study = audited(study, recipe.store)
    if recalibrate:
        first, second = halves(study.rows.iloc[study.folds[0].test])
        study = study.with_folds([Fold(0, first[:0], first, second)])
    check_classes(study.folds, study.rows.positive.to_numpy(), trains=False)
    return with_measurements(study, recipe)


def _with_overlap(study: Study, seen: pd.DataFrame, recipe: Recipe) -> Study:
    """An overlap spreads to a case's whole group."""
    rows = study.rows.iloc[study.usable("main")]
    test = rows.loc[study.folds[0].test]
    pictures, ids = (test.group.isin(rows.group[found]) for found in overlap(rows, seen, recipe.store))
    counts = {"leaked_images": int(pictures.sum()), "suspected_leaks": int((ids & ~pictures).sum())}
    causes = {"picture": int(pictures.sum()), "id": int(ids.sum())}
    audit = study.audit | counts | {"leaked_by_split": {"external": causes["picture"]}, "leaked_by_cause": causes}
    notes = list(study.notes)
    if seen.signature.isna().any():
        notes.append("The run kept no signatures of its training pictures, so altered copies could not be looked for.")
    seen_before = study.rows.index.isin(test.index[pictures | ids])
    return replace(study, rows=study.rows.assign(seen_before=seen_before), audit=audit | {"later": True}, notes=notes)


def _evaluate(
    run: RunFolder, study: Study, models: list[Saved], recipe: Recipe, given: pd.DataFrame, config: Config
) -> dict[str, Any]:
    policy, (fold,) = Policy(config.sensitivity, study_units(study)), study.folds
    outcomes, fitted = {}, {}
    for saved in models:

        def features(numbers: np.ndarray, card: Card = saved.card) -> Features:
            return feature_table(study.rows.iloc[numbers], recipe, card).take(np.arange(len(numbers)))

        tuning = _recalibrated(saved.model, features(fold.validation), study, policy) if len(fold.validation) else None
        model = (
            replace(saved.model, rules={name: rule for name, (rule, _) in tuning.items()}) if tuning else saved.model
        )
        test = features(fold.test)
        outcome = model.outcome(test, test, model.is_unfamiliar(test))
        for name, (_, cases) in (tuning or {}).items():
            outcome.predictions[name] = replace(outcome.predictions[name], tuning=cases)
        outcomes[saved.trial], fitted[saved.trial] = replace(outcome, fitted_by="saved"), (saved.card, model)
        save_model(run.uri(saved.entry["folder"]), saved.card, model)

    rivals: dict[Trial, Outcome]
    rivals, notes = given_outcomes(given, study, policy)
    views = {saved.card.method: saved.card.view for saved in models}
    sweep = Sweep(outcomes | rivals, {*outcomes, *rivals}, METHODS, views, lambda trial: fitted[trial][1])
    findings = write_results(run, study, sweep, load_vocabulary(), {}, config.sensitivity)
    shown = next(((*fitted[trial], outcomes[trial]) for trial in fitted if findings.features(trial)), None)
    write_gallery(run, study, recipe, shown, config.gallery)
    entries = [saved.entry | {"trial": vars(saved.trial)} for saved in models]
    return findings.record() | {"models": entries, "notes": list(dict.fromkeys(study.notes + notes))}


def _recalibrated(model: Model, features: Features, study: Study, policy: Policy) -> dict[str, Any]:
    """Each strategy's new rule, and the cases that fixed it."""
    rows, scores = study.folds[0].validation, model.scorer.scores(features)
    positive, groups = study.rows.positive.to_numpy(), study.rows.group.to_numpy()
    return {name: policy.fix_rule(HeldOutScores(rows, scores[name]), positive, groups) for name in model.rules}
