"""Moves a draft into a run's folder. Only a run's own files are replaced, and only once the new ones are there."""

import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from conceptray.io import files
from conceptray.io.errors import UserError
from conceptray.io.run_folder import RECORD, RunFolder

COPY = ".successor-"
# The record of a run from 0.2.0 or before has no list of its files. These are all that it could write.
UNLISTED_FILES = (
    *("config.yaml", "report.html", "predictions.parquet", "audit.json", "gallery.json", "failures.csv"),
    *("results.csv", "summary.csv", "comparisons.csv", "subgroups.csv", "concepts.csv", "interventions.csv"),
    *("splits.csv", "models/segmenter.safetensors"),
)
LATER_FILES = (
    *("by_diagnosis.csv", "decision_curve.csv", "differential.csv", "flow.csv", "characteristics.csv"),
    *("tuning.parquet", "seen.parquet", "methods.txt"),
)
UNLISTED_FIGURES = ("efficiency", "roc", "fidelity", "interventions", "published", "training_time")
UNLISTED_TABLES = (
    *("results", "without_leaks", "operating_points", "comparisons", "controls", "efficiency", "fidelity"),
    *("concepts", "overview", "subgroups", "published", "splits"),
)


@contextmanager
def drafting(run: RunFolder, record: dict[str, Any]) -> Iterator[RunFolder]:
    """A folder to write a run into. If the work fails, a finished run stays as it is; any other shows what failed."""
    with tempfile.TemporaryDirectory(prefix="conceptray-run-") as folder:
        files.write_json((draft := RunFolder(folder)).uri(RECORD), record)
        try:
            yield draft
        except UserError:
            if files.is_file(draft.uri("failures.csv")) and not (run.record() or {}).get("evaluated"):
                draft.update(evaluated=False)
                publish(draft, run)
            raise
        publish(draft, run)


@contextmanager
def revising(run: RunFolder) -> Iterator[RunFolder]:
    """A draft that starts as a copy of a finished run."""
    source = RunFolder.finished(run.root)
    record = source.record() or {}
    with drafting(run, record) as draft:
        for name in own_files(record):
            if files.is_file(source.uri(name)):
                files.write(draft.uri(name), files.read(source.uri(name)))
        yield draft


def publish(draft: RunFolder, run: RunFolder) -> None:
    names = [name for name in files.listing(draft.root) if name != RECORD]
    draft.update(files=names)
    earlier, record = run.record() or {}, draft.record() or {}
    old_names = own_files(earlier)
    refuse_foreign(run, sorted({*names} - {*old_names}))
    # While files are being swapped, the record lists both runs' files, and points readers to a whole copy.
    copy = _whole_copy(draft, run, [*names, RECORD]) if earlier.get("evaluated") else None
    swapping = {"files": sorted({*names, *old_names}), "evaluated": bool(copy), "copy": copy}
    files.write_json(run.uri(RECORD), record | swapping)
    for name in names:
        files.write(run.uri(name), files.read(draft.uri(name)))
    for name in {*old_names} - {*names}:
        files.delete_file(run.uri(name))
    files.write_json(run.uri(RECORD), record)
    for folder in (earlier.get("copy"), copy):
        if folder and re.fullmatch(rf"{COPY}\w+", folder):
            files.delete(run.uri(folder))


def own_files(record: dict[str, Any]) -> list[str]:
    if "files" in record or not record:
        return [name for name in record.get("files", []) if not name.startswith("/") and ".." not in name.split("/")]
    if not record.get("evaluated"):
        return list(UNLISTED_FILES)
    models = [f"{model['folder']}/model.{kind}" for model in record["models"] for kind in ("json", "safetensors")]
    figures = [f"figures/{name}.{kind}" for name in UNLISTED_FIGURES for kind in ("svg", "pdf")]
    tables = [f"tables/{name}.{kind}" for name in UNLISTED_TABLES for kind in ("csv", "tex")]
    return [*UNLISTED_FILES, *models, *figures, *tables]


def refuse_foreign(run: RunFolder, names: list[str]) -> None:
    if foreign := [name for name in names if files.exists(run.uri(name))]:
        raise UserError(
            f"{run.root} has its own {foreign[0]}, which the run would overwrite. Move it, or choose another --output."
        )


def claim(run: RunFolder, settings: dict[str, Any], data_key: str, overwrite: bool) -> bool:
    """Refuse a folder that holds another run, before any work. Returns whether it holds this one."""
    record = run.record()
    if record is None:
        refuse_foreign(run, [*UNLISTED_FILES, *LATER_FILES])
        run.update(settings=settings, data=data_key, files=[])
        return True
    changed = [f"--{name.replace('_', '-')}" for name in settings if record["settings"].get(name) != settings[name]]
    if record["data"] != data_key and record.get("evaluated"):  # Mending an unfinished run's data loses nothing.
        changed.append("its images, labels, weights or methods' code, or conceptray's version")
    if changed and not overwrite:
        raise UserError(
            f"{run.root} holds a run that differs in {', '.join(changed)}. "
            "Choose another --output, or pass --overwrite to replace it."
        )
    return not changed and record["data"] == data_key


def _whole_copy(draft: RunFolder, run: RunFolder, names: list[str]) -> str:
    folder = COPY + uuid.uuid4().hex
    try:
        for name in names:
            files.write(run.uri(folder, name), files.read(draft.uri(name)))
    except BaseException:
        files.delete(run.uri(folder))
        raise
    return folder
