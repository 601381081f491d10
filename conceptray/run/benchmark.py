"""The order of a benchmark's stages, and the skipping of what is done."""

import platform
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import yaml

from conceptray.config import Config
from conceptray.data.audit import warnings_of
from conceptray.data.study import Study
from conceptray.distributed.cluster import Cluster
from conceptray.distributed.embed import fill_store
from conceptray.embedding.plan import forget_misread
from conceptray.embedding.store import DamagedTable
from conceptray.evaluation.predictions import Trial
from conceptray.io import files, terminal
from conceptray.io.errors import UserError, some
from conceptray.io.naming import digest, slug
from conceptray.io.publishing import claim, drafting
from conceptray.io.run_folder import FORMAT, RunFolder
from conceptray.io.user_code import code_key
from conceptray.io.version import VERSION
from conceptray.methods.catalogue import find_methods
from conceptray.methods.model import Model
from conceptray.methods.stored import read_model
from conceptray.methods.vocabulary import load_vocabulary
from conceptray.run.auditing import audited, with_known_failures, with_measurements
from conceptray.run.checks import check_study
from conceptray.run.fitting import Fits, fit_trials
from conceptray.run.gallery import gallery
from conceptray.run.inputs import Materials
from conceptray.run.opening import open_study
from conceptray.run.resources import default_output, make_recipe, open_cluster, open_store, pinned, resolve_backbones
from conceptray.run.results import Sweep, write_results
from conceptray.run.saved_model import SavedModel
from conceptray.run.saving import save_models
from conceptray.run.trial_key import METHODS_VERSION, table_key
from conceptray.run.trials import plan_trials

LIBRARIES = ("ray", "torch", "open_clip_torch", "numpy", "scikit-learn", "pillow")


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
        with terminal.stage("Writing the report"):
            from conceptray.report.page import write_report

            write_report(draft, config.gallery)
    return run


def _open(config: Config) -> Materials:
    """Refuses all that can be refused before an image is read."""
    methods = find_methods(config.methods, config.objects)
    vocabulary, store = load_vocabulary(config.vocabulary), open_store(config)
    study = open_study(config)
    check_study(study, config)
    classes = study.main.rows.groupby("positive").label.unique()
    terminal.note(f"  Detecting {some(classes[True])} against {some(classes[False])}")
    backbones = resolve_backbones(config.backbones)
    plan_trials(config, study, backbones, methods.values())
    recipe = replace(make_recipe(config, store, backbones), facts=True, measurements=True)
    return Materials(config, study, recipe, vocabulary, backbones, methods)


def _data_key(materials: Materials) -> str:
    cases = table_key(materials.study.rows.drop(columns=["image", "mask", "blackout"]))
    weights = [materials.recipe.embeddings(backbone) for backbone in materials.recipe.backbones]
    methods = [code_key(method) for method in materials.methods.values()]
    return digest(METHODS_VERSION, cases, repr(materials.vocabulary), weights, methods)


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
        entries = _evaluate(run, materials, fits)
    notes = list(dict.fromkeys(materials.study.notes + notes))
    run.update(**entries, **_provenance(materials), notes=notes, gallery=config.gallery, evaluated=True, report=None)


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
        study = with_measurements(audited(study, store), store)
        unchecked = check_study(study, materials.config)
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


def _evaluate(run: RunFolder, materials: Materials, fits: Fits) -> dict[str, Any]:
    """Returns the entries for the run's record."""

    def model(trial: Trial) -> Model:
        return read_model(fits.uris[trial], materials.methods[trial.method])

    study = materials.study
    sweep = Sweep(fits.outcomes, fits.selected, materials.methods, model)
    findings = write_results(run, study, sweep, materials.vocabulary, materials.concept_sources)
    models = {trial: model(trial) for trial in fits.kept if materials.methods[trial.method].is_built_in}
    saved = save_models(run, materials, models, findings)

    shown: dict[str, Any] = {"trial": None, "cases": []}
    featured = findings.concept_model
    for trial, entry in zip(models, saved, strict=True):
        if featured and (trial.backbone, trial.method) == (featured.backbone, featured.method):
            cases = gallery(
                SavedModel(run, entry["folder"]),
                study.rows.iloc[study.folds[0].test],
                fits.outcomes[trial].predictions[featured.strategy],
                lambda keys: materials.features(featured.backbone, keys),
                materials.config.gallery,
            )
            shown = {"trial": trial.name, "cases": cases}
    files.write_json(run.uri("gallery.json"), shown)
    return findings.record() | {"models": saved}


def _provenance(materials: Materials) -> dict[str, Any]:
    recipe, study = materials.recipe, materials.study
    backbones = []
    for backbone in recipe.backbones:
        index = recipe.store.table(recipe.embeddings(backbone)).index("numbers")
        numbers = ", ".join(sorted(index.numbers[index.key.isin(set(study.rows.key))].unique()))
        backbones.append(
            {"name": backbone.name, "source": backbone.source, "revision": backbone.revision, "numbers": numbers}
        )
    versions = {"conceptray": VERSION, "python": platform.python_version()}
    return {
        "dataset": study.main.name,
        "layout": study.main.layout,
        "synthetic": any(dataset.synthetic for dataset in study.datasets),
        "positive": list(study.classes.index[study.classes]),
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions | {name: version(name) for name in LIBRARIES},
        "backbones": backbones,
    }
