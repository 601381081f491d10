"""A trial's result in the store. The file's presence marks the trial as done."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from conceptray.evaluation.predictions import Outcome, Trial
from conceptray.io.arrays import read_arrays, write_arrays
from conceptray.io.packing import pack, unpack
from conceptray.methods.base import Method, Scorer
from conceptray.methods.model import Model
from conceptray.methods.trial import Task, run_trial


def fit_and_store(trial: Trial, task: Task, uri: str | None, **ray_train: Any) -> Outcome:
    """Of Ray Train's workers, only the first is given the `uri`."""
    model, outcome = run_trial(trial, task, **ray_train)
    if uri:
        _write(uri, model if trial.full and task.method.is_built_in else None, outcome)
    return outcome


def _write(uri: str, model: Model | None, outcome: Outcome) -> None:
    header, arrays = pack({"outcome": outcome, "model": model})
    write_arrays(uri, arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def read_outcomes(uris: dict[Trial, str]) -> dict[Trial, Outcome]:
    """Those that are in the store."""
    with ThreadPoolExecutor(16) as pool:
        found = zip(uris, pool.map(lambda uri: _read(uri, "outcome", Outcome), uris.values()), strict=True)
        return {trial: outcome for trial, outcome in found if outcome}


def read_model(uri: str, method: Method) -> Model:
    return _read(uri, "model", Model, {Scorer: method.scorer})


def _read(uri: str, part: str, kind: type, concrete: dict[type, type] | None = None) -> Any:
    if (arrays := read_arrays(uri)) is None:
        return None
    header = json.loads(arrays["header"].tobytes())
    return unpack(kind, header[part], arrays, concrete)
