"""A run replaces only its own files, and only once its successor is whole, on a disk and on S3."""

from contextlib import suppress
from itertools import count

import pytest

from conceptray.io import files
from conceptray.io.errors import UserError
from conceptray.io.publishing import claim, drafting
from conceptray.io.run_folder import RunFolder

HERS = {"figures/mine.png": b"hers", "models/mine.pt": b"hers", "tables/mine.csv": b"hers", "notes.txt": b"hers"}
OLD = {"results.csv": b"old", "figures/roc.svg": b"old", "models/a/model.json": b"old"}
NEW = {"results.csv": b"new", "figures/roc.svg": b"new", "models/b/model.json": b"new"}


@pytest.fixture(params=["disk", "s3"])
def run(request, tmp_path):
    run = RunFolder(str(tmp_path / "run") if request.param == "disk" else f"{request.getfixturevalue('s3').uri}/run")
    put(run, HERS)
    return run


def put(run, contents):
    for name, content in contents.items():
        files.write(run.uri(name), content)


def contents_of(run):
    return {name: files.read(run.uri(name)) for name in files.listing(run.root) if name != "run.json"}


def benchmark(run, contents, overwrite=True, error=None):
    settings = {"seeds": str(contents)}
    claim(run, settings, "data", overwrite)
    with drafting(run, {"format": 1, "settings": settings, "data": "data"}) as draft:
        put(draft, contents)
        if error:
            raise error
        draft.update(evaluated=True)


def test_a_successor_replaces_the_runs_files_and_no_others(run):
    benchmark(run, OLD)
    with pytest.raises(UserError, match="differs in --seeds"):
        benchmark(run, NEW, overwrite=False)
    benchmark(run, NEW)
    assert contents_of(run) == HERS | NEW


def test_a_failure_shows_its_reasons_and_never_costs_a_finished_run(run):
    with pytest.raises(UserError, match="bad images"):
        benchmark(run, {"failures.csv": b"why"}, error=UserError("bad images"))
    assert contents_of(run) == HERS | {"failures.csv": b"why"}
    benchmark(run, OLD)
    record = run.record()
    for error in (UserError("bad images"), KeyboardInterrupt()):
        with pytest.raises(type(error)):
            benchmark(run, NEW | {"failures.csv": b"why"}, error=error)
        assert contents_of(run) == HERS | OLD and run.record() == record


def test_one_run_opens_whole_wherever_the_swap_is_cut(run, monkeypatch):
    write = files.write
    for allowed in count():
        benchmark(run, OLD)
        writes = count()

        def cut_short(uri, content, writes=writes, allowed=allowed):
            if uri.startswith(run.root) and next(writes) >= allowed:
                raise files.StorageError("The disk is full.")
            write(uri, content)

        with monkeypatch.context() as patched, suppress(files.StorageError):
            patched.setattr(files, "write", cut_short)
            benchmark(run, NEW)
            break
        opened = contents_of(RunFolder.finished(run.root))
        assert {name: opened[name] for name in opened.keys() - HERS.keys()} in (OLD, NEW)
    assert allowed > 2 * len(NEW) and contents_of(run) == HERS | NEW


def test_her_file_under_one_of_the_runs_names_is_not_overwritten(run):
    put(run, {"figures/roc.svg": b"hers"})
    with pytest.raises(UserError, match=r"has its own figures/roc\.svg"):
        benchmark(run, NEW)
    assert contents_of(run) == HERS | {"figures/roc.svg": b"hers"}


@pytest.mark.parametrize("name", ["config.yaml", "run.json"])
def test_a_folder_with_her_own_record_or_settings_is_not_claimed(tmp_path, name):
    (tmp_path / name).write_text("[1]")
    with pytest.raises(UserError, match=name):
        claim(RunFolder(str(tmp_path)), {}, "key", overwrite=True)


def test_a_run_whose_record_lists_no_files_is_replaced_too(run):
    put(run, OLD)
    run.update(settings={}, data="", evaluated=True, models=[{"folder": "models/a"}])
    benchmark(run, NEW)
    assert contents_of(run) == HERS | NEW
