"""The order of a benchmark's stages, and the skipping of what is done."""

from dataclasses import replace
from typing import Any

import yaml

from conceptray.config import Config
from conceptray.data.audit import warnings_of
from conceptray.data.covariates import check_values, find_covariates
from conceptray.data.study import Study
from conceptray.distributed.cluster import Cluster
from conceptray.distributed.embed import fill_store
from conceptray.embedding.plan import forget_misread, measuring_outlines
from conceptray.embedding.store import DamagedTable
from conceptray.evaluation.predictions import Trial
from conceptray.io import files, terminal
from conceptray.io.errors import UserError, some
from conceptray.io.naming import digest, slug
from conceptray.io.publishing import claim, drafting
from conceptray.io.run_folder import FORMAT, RunFolder
from conceptray.io.user_code import code_key
from conceptray.methods.catalogue import METHODS, find_methods
from conceptray.methods.covariates_only import CovariatesOnly
from conceptray.methods.model import Model
from conceptray.methods.stored import read_model
from conceptray.methods.vocabulary import load_vocabulary
from conceptray.run.auditing import audited, with_known_failures, with_measurements
from conceptray.run.checks import check_study
from conceptray.run.fitting import Fits, fit_trials
from conceptray.run.gallery import write_gallery
from conceptray.run.given_scores import check_given, given_outcomes, read_given
from conceptray.run.inputs import Materials
from conceptray.run.opening import open_study
from conceptray.run.provenance import provenance
from conceptray.run.resources import (
    default_output,
    make_recipe,
    open_cluster,
    open_store,
    pinned,
    resolve_backbones,
    view_of,
)
from conceptray.run.results import Sweep, write_results
from conceptray.run.saving import make_card, save_models
from conceptray.run.seen_cases import seen_in, write_seen
from conceptray.run.trial_key import METHODS_VERSION, table_key
from conceptray.run.trials import plan_trials


def run_benchmark(config: Config) -> RunFolder:
    with terminal.stage("Checking the input"):
        materials = _open(pinned(config))
        config, data_key = materials.config, _data_key(materials)
        name = f"{slug(materials.study.main.name)}-{digest(config.settings(), data_key)[:8]}"
        run = RunFolder(config.output or default_output(materials.recipe.store, name))
        is_this_run = claim(run, config.settings(), data_key, config.overwrite)
    if is_this_run and _is_finished(run, config):
        terminal.note("This run is finished: embedded 0 images and fitted 0 trials.")
        return run

    with drafting(run, {"format": FORMAT, "settings": config.settings(), "data": data_key}) as draft:
        options = replace(config, overwrite=False).options()
        files.write(draft.uri("config.yaml"), yaml.safe_dump(options, sort_keys=False))
        for tables_left in range(len(materials.recipe.key_columns()), -1, -1):
            try:
                _compute(draft, materials, run.root)
                break
            except DamagedTable:  # Its damaged files are gone, so the next pass makes their rows again.
                if not tables_left:
                    raise
                terminal.warn("A file in the store is damaged. Its rows will be computed again.")
        with terminal.stage("Writing the report"):
            from conceptray.report.page import write_report

            write_report(draft, config.gallery)
    return run


def _open(config: Config) -> Materials:
    """Refuses all that can be refused before an image is read."""
    baseline = [CovariatesOnly.name] if config.covariates else []
    methods = find_methods(list(dict.fromkeys(config.methods + baseline)), config.objects)
    if not config.covariates and not all(method.looks_at_images for method in methods.values()):
        raise UserError(f"The method {CovariatesOnly.name} needs --covariates.")
    if config.differential and not any("differential" in method.needs for method in methods.values()):
        able = some(name for name, method in METHODS.items() if "differential" in method.needs)
        raise UserError(f"--differential needs one of the methods {able}.")
    vocabulary, store = load_vocabulary(config.vocabulary), open_store(config)
    study = open_study(config)
    check_study(study, config)
    classes = study.main.rows.groupby("positive").label.unique()
    terminal.note(f"  Detecting {some(classes[True])} against {some(classes[False])}")

    covariates = find_covariates(study.main.rows, config.covariates)
    given, notes = read_given(config, study)
    check_given(given, study)
    notes += check_values(study.rows[study.rows.role != "concepts"], covariates)
    rows = measuring_outlines(study.rows) if vocabulary.outlines else study.rows
    study = replace(study, rows=rows, notes=study.notes + notes)

    backbones = resolve_backbones(config.backbones, store)
    trials, _ = plan_trials(config, study, backbones, methods.values())
    sights = [(part, view_of(methods[own.method], vocabulary)) for own in trials for part in backbones[own.backbone]]
    recipe = replace(make_recipe(config, store, sights), facts=True, outlines=vocabulary.outlines, measurements=True)
    return Materials(config, study, recipe, vocabulary, backbones, methods, covariates, given)


def _data_key(materials: Materials) -> str:
    cases = table_key(materials.study.rows.drop(columns=["image", "mask", "blackout"]))
    weights = list(materials.recipe.vector_tables())
    methods = [code_key(method) for method in materials.methods.values()]
    return digest(
        METHODS_VERSION, cases, repr(materials.vocabulary), weights, methods, table_key(materials.given_scores)
    )


def _is_finished(run: RunFolder, config: Config) -> bool:
    record = run.record() or {}
    if not record.get("evaluated") or record.get("copy") or record["gallery"] != config.gallery:
        return False
    return all(files.is_file(run.uri(name)) for name in ("results.csv", "report.html"))


def _compute(run: RunFolder, materials: Materials, destination: str) -> None:
    config, recipe = materials.config, materials.recipe
    with open_cluster(config, recipe.store, materials.study.rows) as cluster:
        embedded = _embed(cluster, materials)
        materials = replace(materials, study=_audit(run, materials))
        trials, notes = _plan(materials)
        fits = fit_trials(materials, cluster, trials, destination)
    terminal.note(f"Embedded {embedded:,} images and fitted {fits.new:,} trials.")
    with terminal.stage("Evaluating"):
        entries = _evaluate(run, materials, fits, notes)
    run.update(**entries, **provenance(materials.study, recipe), gallery=config.gallery, evaluated=True, report=None)


def _embed(cluster: Cluster, materials: Materials) -> int:
    rows, recipe, device = materials.study.rows, materials.recipe, materials.config.device
    embedded = fill_store(cluster, rows, recipe, device)
    if forget_misread(rows, recipe):
        embedded += fill_store(cluster, rows, recipe, device)
    return embedded


def _audit(run: RunFolder, materials: Materials) -> Study:
    store = materials.recipe.store
    with terminal.stage("Auditing"):
        study = with_known_failures(materials.study, store)
        run.write_table("failures.csv", study.failures())
        study = with_measurements(audited(study, store), materials.recipe)
        unchecked = check_study(study, materials.config) + check_given(materials.given_scores, study)
        files.write_json(run.uri("audit.json"), study.audit)
    for message in warnings_of(study.audit):
        terminal.warn(message)
    return replace(study, notes=study.notes + unchecked)


def _plan(materials: Materials) -> tuple[list[Trial], list[str]]:
    """Only now is it known whether any concept has labels, which a backbone that reads no text depends on."""
    trials, notes = plan_trials(materials.config, materials.study, materials.backbones, materials.methods.values())
    for trial in list(trials):
        if "concepts" in materials.methods[trial.method].needs and not materials.sources_on(trial.backbone):
            trials.remove(trial)
            notes.append(f"{trial.method} is skipped: no concept has labels, and {trial.backbone} reads no text.")
    if not trials:
        raise UserError(f"There is nothing to run. {notes[-1]}")
    return trials, notes


def _evaluate(run: RunFolder, materials: Materials, fits: Fits, notes: list[str]) -> dict[str, Any]:
    """Returns the entries for the run's record."""

    def model(trial: Trial) -> Model:
        return read_model(fits.uris[trial], materials.methods[trial.method])

    config, study, methods = materials.config, materials.study, materials.methods
    given, given_notes = given_outcomes(materials.given_scores, study, materials.policy)
    views = {name: materials.view(name) for name in methods}
    sweep = Sweep(fits.outcomes | given, fits.selected | {*given}, methods, views, model)
    findings = write_results(run, study, sweep, materials.vocabulary, materials.concept_sources, config.sensitivity)
    models = {trial: model(trial) for trial in fits.kept if methods[trial.method].is_built_in}
    saved = save_models(run, materials, models, findings)
    write_seen(run, seen_in(study, materials.recipe.store))

    shown = None
    for trial in fits.selected:
        is_first = trial.full and (trial.seed, trial.fold) == (config.seeds[0], study.folds[0].number)
        if is_first and findings.features(trial) and methods[trial.method].is_built_in:
            shown = make_card(materials, trial, model(trial), findings.concepts), model(trial), fits.outcomes[trial]
    write_gallery(run, study, materials.recipe, shown, config.gallery)
    return findings.record() | {"models": saved, "notes": list(dict.fromkeys(study.notes + notes + given_notes))}
