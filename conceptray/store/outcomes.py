"""A trial's outcome as one safetensors file. The file's presence marks the trial as done."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import safetensors.numpy

from conceptray.methods.task import Decision, Outcome, Trial
from conceptray.store import files


def write_arrays(uri: str, arrays: dict[str, np.ndarray]) -> None:
    files.write(uri, safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def read_arrays(uri: str) -> dict[str, np.ndarray] | None:
    """None if the file is missing or damaged."""
    try:
        return safetensors.numpy.load(files.read(uri))
    except (FileNotFoundError, safetensors.SafetensorError):
        return None


def write_outcome(uri: str, outcome: Outcome) -> None:
    decisions = [asdict(decision) for decision in (*outcome.decisions.values(), *outcome.controls)]
    arrays = {name: np.stack([decision.pop(name) for decision in decisions]) for name in ("scores", "predicted")}
    header = json.dumps({"strategies": list(outcome.decisions), "decisions": decisions, "seconds": outcome.seconds})
    write_arrays(uri, outcome.arrays | arrays | {"header": np.frombuffer(header.encode(), np.uint8)})


def read_outcome(uri: str) -> Outcome | None:
    if (arrays := read_arrays(uri)) is None:
        return None
    header = json.loads(arrays.pop("header").tobytes())
    columns = zip(arrays.pop("scores"), arrays.pop("predicted"), header["decisions"], strict=True)
    decisions = [Decision(scores, predicted, **rest) for scores, predicted, rest in columns]
    named = dict(zip(header["strategies"], decisions, strict=False))
    return Outcome(named, decisions[len(named) :], arrays, header["seconds"])


def read_outcomes(uris: dict[Trial, str]) -> dict[Trial, Outcome]:
    """Those that are in the store."""
    with ThreadPoolExecutor(16) as pool:
        found = zip(uris, pool.map(read_outcome, uris.values()), strict=True)
        return {trial: outcome for trial, outcome in found if outcome}
