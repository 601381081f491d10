"""What each command prints. The work is the library's."""

import json
from dataclasses import replace

import conceptray
from conceptray.config import Config
from conceptray.io import files, terminal
from conceptray.io.errors import UserError
from conceptray.io.run_folder import RunFolder


def benchmark(config: Config) -> None:
    from conceptray.report.overview import as_text
    from conceptray.run.benchmark import run_benchmark

    print(f"\n{as_text(run_benchmark(config))}")


def embed(config: Config) -> None:
    from conceptray.run.embed import run_embed

    embedded = run_embed(config)
    failed = (embedded.rows.failure != "").sum()
    print(f"Embedded {embedded.new:,} images; {len(embedded.rows) - failed:,} are in the store and {failed:,} failed.")
    for name in embedded.recipe.vector_tables():
        print(embedded.recipe.store.table(name).folder)


def audit(config: Config, as_json: bool) -> None:
    from conceptray.report.printing import print_audit
    from conceptray.run.auditing import run_audit

    if config.output:
        terminal.note("audit prints its findings, and writes nothing to --output.")
    findings = run_audit(config)
    if as_json:
        print(json.dumps(findings, indent=1))
    else:
        print_audit(findings)


def train_segmenter(config: Config, target: str, passes: int) -> None:
    from conceptray.run.resources import lasting, pinned
    from conceptray.run.segmenter import fit_segmenter

    target = lasting(target, "--output")
    scores = fit_segmenter(pinned(replace(config, epochs=passes)), target)
    for name, (images, dice) in scores.items():
        print(f"Mean Dice {dice:.4f} on {images:,} {name}")
    print(f"Apply it with --masks {target}")


def predict(config: Config, run: str, method: str | None, backbone: str | None, target: str) -> None:
    from conceptray.run import predict
    from conceptray.run.resources import lasting

    predict.check_target(target := lasting(target, "--output"))
    saved = conceptray.load(run, method, backbone)
    table = predict.predict(saved.run, saved.card, saved.model, config)
    predict.write_predictions(table, target)
    counts = ", ".join(f"{decision} {count:,}" for decision, count in table.decision.value_counts().items())
    print(f"{saved.card.method} on {saved.card.backbone}: {counts}", *saved.card.cautions, f"Table: {target}", sep="\n")


def evaluate(config: Config, run: str, recalibrate: bool) -> None:
    from conceptray.report.overview import as_text
    from conceptray.run.evaluate import run_evaluation

    print(f"\n{as_text(run_evaluation(RunFolder.finished(run), config, recalibrate))}")


def explain(
    _: Config,
    run: str,
    images: list[str],
    method: str | None,
    backbone: str | None,
    correct: list[str],
    mask: list[str],
    covariates: list[str],
    target: str,
    as_json: bool,
) -> None:
    from conceptray.report.picture import save_explanation
    from conceptray.report.printing import print_explanation

    try:
        corrections = {pair.rpartition("=")[0]: float(pair.rpartition("=")[2]) for pair in correct}
    except ValueError:
        raise UserError('--correct takes CONCEPT=VALUE, such as "Atypical network=1".') from None
    model = conceptray.load(run, method, backbone)
    patient = {pair.partition("=")[0]: pair.partition("=")[2] for pair in covariates}
    cases = [case.intervene(corrections) for case in model.explain_all(images, mask, patient)]
    for case in cases:
        picture = save_explanation(case, files.absolute(target))
        if not as_json:
            print_explanation(case, picture)
    if as_json:
        print(json.dumps([case.to_dict() for case in cases], indent=1))


def report(config: Config, run: str) -> None:
    from conceptray.io.publishing import revising
    from conceptray.report.overview import as_text
    from conceptray.report.page import write_report

    finished = RunFolder(files.absolute(run))
    with revising(finished) as draft:
        write_report(draft, config.gallery)
    print(f"\n{as_text(finished)}")
    if not config.gallery and (finished.record() or {})["gallery"]:
        terminal.warn("The page has no images now, but gallery.json in the run's folder still holds their thumbnails.")
