"""What each command does with its parsed options."""

import json
from dataclasses import replace

from conceptray import terminal
from conceptray.config import Config
from conceptray.errors import UserError
from conceptray.store import files


def benchmark(config: Config) -> None:
    from conceptray.pipeline import run_benchmark
    from conceptray.report.printing import print_run

    print_run(run_benchmark(config))


def embed(config: Config) -> None:
    from conceptray import resources
    from conceptray.datasets.load import load_dataset
    from conceptray.datasets.masks import assign_masks
    from conceptray.distributed.embed import fill_store
    from conceptray.extraction.plan import add_keys, with_failures
    from conceptray.study import check_failures, column_choices

    config = resources.pinned(config)
    store = resources.open_store(config)
    dataset = load_dataset(config.dataset, store.root, column_choices(config), labelled=False)
    assign_masks(dataset, config.masks)
    recipe = resources.make_recipe(config, store, resources.resolve_backbones(config.backbones))
    rows = add_keys(dataset.rows.assign(dataset=dataset.name, mask=""), recipe.segmenter)
    check_failures(rows, config.max_failed)
    with resources.open_cluster(config, store, rows) as cluster:
        embedded = fill_store(cluster, rows, recipe, config.device)
    rows = with_failures(rows, store)
    failed = rows[rows.failure != ""]
    for name, reason in zip(failed.id, failed.failure, strict=True):
        terminal.warn(f"{name}: {reason}")
    print(f"Embedded {embedded:,} images; {len(rows) - len(failed):,} are in the store and {len(failed):,} failed.")
    for backbone in recipe.backbones:
        print(store.table(recipe.embeddings(backbone)).folder)
    check_failures(rows, config.max_failed)


def audit(config: Config, as_json: bool) -> None:
    from conceptray import resources
    from conceptray.datasets.masks import segmenter_in
    from conceptray.report.printing import print_audit
    from conceptray.study import open_study

    if config.output:
        terminal.note("audit prints its findings, and writes nothing to --output.")
    config = resources.pinned(config)
    store = resources.open_store(config)
    study = open_study(config, store)
    study.read_and_finish(store)
    try:
        study.check(config.max_failed)
        study.check_segmenter(segmenter_in(config.masks))
    except UserError as error:
        study.notes.append(f"A benchmark would stop here. {error}")
    failures = study.failures().head(1000).to_dict("records")
    findings = study.findings | {"failures": failures, "notes": list(dict.fromkeys(study.notes))}
    print(json.dumps(findings, indent=1)) if as_json else print_audit(findings)


def train_segmenter(config: Config, target: str, passes: int) -> None:
    from conceptray import resources
    from conceptray.distributed.segment import fit_segmenter

    target = resources.lasting(target, "--output")
    for name, (images, dice) in fit_segmenter(resources.pinned(replace(config, epochs=passes)), target).items():
        print(f"Mean Dice {dice:.4f} on {images:,} {name}")
    print(f"Apply it with --masks {target}")


def explain(
    _: Config,
    run: str,
    images: list[str],
    method: str,
    backbone: str | None,
    correct: list[str],
    mask: list[str],
    target: str,
    as_json: bool,
) -> None:
    from conceptray.explain import Explainer, save_explanations
    from conceptray.report.printing import print_explanation

    try:
        corrections = {pair.rpartition("=")[0]: float(pair.rpartition("=")[2]) for pair in correct}
    except ValueError:
        raise UserError('--correct takes CONCEPT=VALUE, such as "Atypical network=1".') from None
    explanations = [case.intervene(corrections) for case in Explainer(run, method, backbone).explain_all(images, mask)]
    pictures = save_explanations(explanations, files.absolute(target))
    if as_json:
        print(json.dumps([explanation.to_dict() for explanation in explanations], indent=1))
    else:
        for explanation, picture in zip(explanations, pictures, strict=True):
            print_explanation(explanation, picture)


def report(config: Config, run: str) -> None:
    from conceptray.report.page import write_report
    from conceptray.report.printing import print_run
    from conceptray.store.publishing import revising
    from conceptray.store.run import Run

    with revising(finished := Run(files.absolute(run))) as draft:
        write_report(draft, config.gallery)
    print_run(finished)
    if not config.gallery and (finished.record() or {})["gallery"]:
        terminal.warn("The page has no images now, but gallery.json in the run's folder still holds their thumbnails.")
