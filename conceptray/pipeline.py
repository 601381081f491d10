"""The order of a benchmark's stages, and the skipping of what is done."""

import platform
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import yaml

import conceptray
from conceptray import terminal
from conceptray.concepts.vocabulary import load_vocabulary
from conceptray.config import Config
from conceptray.datasets.audit import warnings_of
from conceptray.distributed.cluster import Cluster
from conceptray.distributed.embed import fill_store
from conceptray.extraction.plan import forget_misread
from conceptray.fitting import fit_trials
from conceptray.naming import digest, slug
from conceptray.resources import default_output, make_recipe, open_cluster, open_store, pinned, resolve_backbones
from conceptray.results.write import write_results
from conceptray.store import files
from conceptray.store.publishing import claim, drafting
from conceptray.store.run import FORMAT, Run
from conceptray.store.tables import DamagedTable
from conceptray.study import open_study
from conceptray.workbench import METHODS_VERSION, Workbench, content_key, plan_trials

LIBRARIES = ("ray", "torch", "open_clip_torch", "numpy", "scikit-learn", "pillow")


def run_benchmark(config: Config) -> Run:
    with terminal.stage("Checking the input"):
        config = pinned(config)
        vocabulary, store = load_vocabulary(config.vocabulary), open_store(config)
        study = open_study(config, store)
        study.check(config.max_failed)
        terminal.note(study.task())
        backbones = resolve_backbones(config.backbones)
        plan_trials(config, study, backbones)
        recipe = replace(make_recipe(config, store, backbones), facts=True, measurements=True)
        study.check_segmenter(recipe.segmenter)
        content = study.rows.drop(columns=["image", "mask", "blackout"])
        weights = [recipe.embeddings(backbone) for backbone in recipe.backbones]
        data_key = digest(METHODS_VERSION, content_key(content), repr(vocabulary), weights)
        name = f"{slug(study.main.name)}-{digest(config.settings(), data_key)[:8]}"
        run = Run(config.output or default_output(store, name))
        is_this_run = claim(run, config.settings(), data_key, config.overwrite)

    record = run.record() or {}
    finished = is_this_run and record.get("evaluated") and not record.get("copy")
    whole = all(files.is_file(run.uri(name)) for name in ("results.csv", "report.html"))
    if finished and whole and record["gallery"] == config.gallery:
        terminal.note("This run is finished: embedded 0 images and fitted 0 trials.")
        return run
    bench = Workbench(config, study, recipe, vocabulary, backbones)
    with drafting(run, {"format": FORMAT, "settings": config.settings(), "data": data_key}) as draft:
        files.write(draft.uri("config.yaml"), yaml.safe_dump(asdict(replace(config, overwrite=False)), sort_keys=False))
        with open_cluster(config, store, study.rows) as cluster:
            for tables_left in range(len(recipe.key_columns()), -1, -1):
                try:
                    _compute(draft, bench, cluster, run.root)
                    break
                except DamagedTable:  # Its damaged files are gone, so the next pass makes their rows again.
                    if not tables_left:
                        raise
        with terminal.stage("Writing the report"):
            from conceptray.report.page import write_report

            write_report(draft, config.gallery)
    return run


def _compute(run: Run, bench: Workbench, cluster: Cluster, destination: str) -> None:
    config, study = bench.config, bench.study
    embedded = fill_store(cluster, study.rows, bench.recipe, config.device)
    if forget_misread(study.rows, bench.recipe):
        embedded += fill_store(cluster, study.rows, bench.recipe, config.device)
    with terminal.stage("Auditing"):
        try:
            study.finish(bench.recipe.store)
        finally:
            run.write_table("failures.csv", study.failures())
        study.check(config.max_failed)
        study.check_segmenter(bench.recipe.segmenter)
        files.write_json(run.uri("audit.json"), study.findings)
    trials, notes = plan_trials(config, study, bench.backbones)
    for message in warnings_of(study.findings):
        terminal.warn(message)

    outcomes, selected, kept, fitted = fit_trials(bench, cluster, trials, destination)
    cluster.close()
    terminal.note(f"Embedded {embedded:,} images and fitted {fitted:,} trials.")

    with terminal.stage("Evaluating"):
        entries = write_results(run, bench, outcomes, selected, kept)
    notes = list(dict.fromkeys(study.notes + notes))
    run.update(**entries, **_provenance(bench), notes=notes, gallery=config.gallery, evaluated=True, report=None)


def _provenance(bench: Workbench) -> dict[str, Any]:
    recipe, study = bench.recipe, bench.study
    numbers = {}
    for backbone in recipe.backbones:
        index = recipe.store.table(recipe.embeddings(backbone)).index("numbers")
        numbers[backbone.name] = ", ".join(sorted(index.numbers[index.key.isin(set(study.rows.key))].unique()))
    return {
        "dataset": study.main.name,
        "layout": study.main.layout,
        "synthetic": any(dataset.synthetic for dataset in study.datasets),
        "positive": list(bench.classes.index[bench.classes]),
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"conceptray": conceptray.__version__, "python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES},
        "backbones": [
            {"name": b.name, "source": b.source, "revision": b.revision, "numbers": numbers[b.name]}
            for b in recipe.backbones
        ],
    }
