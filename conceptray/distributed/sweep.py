"""Ray Tune: the sweep's trials, in reused actors that share their arrays."""

import io
import json
import uuid
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from conceptray.distributed.cluster import Cluster
from conceptray.distributed.prepare import Preparation, Prepared
from conceptray.distributed.recovery import until_stored
from conceptray.evaluation.predictions import Trial
from conceptray.io import files, terminal
from conceptray.methods.stored import fit_and_store, read_outcomes


def _trainable(config: dict[str, str], prepared: Prepared) -> dict[str, float]:
    import ray

    fields, uri = json.loads(config["job"])
    trial = Trial(**fields)
    task = ray.get(prepared[trial.task])[trial.method]
    outcome = fit_and_store(trial, task, uri)
    return {"validation_auc": outcome.merit[0]}


def run_sweep(cluster: Cluster, trials: dict[Trial, str], prepare: Preparation) -> None:
    """Each trial writes its outcome to its URI. Those files, and not Tune's state, are what a rerun resumes from."""

    def attempt(work: dict[Trial, str], setbacks: int) -> None:
        prepared = prepare([trial.task for trial in work], after_setback=setbacks > 0)
        _tune(cluster, work, prepared, advance)

    with terminal.stage(f"Sweeping {len(trials):,} trials", len(trials)) as advance:
        until_stored(
            "The sweep",
            trials,
            attempt,
            lambda: {trial: trials[trial] for trial in trials.keys() - read_outcomes(trials).keys()},
        )


def _tune(cluster: Cluster, trials: dict[Trial, str], prepared: Prepared, advance: Callable[[int], None]) -> None:
    resources, places = cluster.room_for_fits()
    cluster.let_trials_wait(max(places, 16))
    from ray import tune

    cluster.silence("ray.tune")
    # The slowest come first, so that no core is left with a long one at the end.
    order = sorted(trials, key=lambda trial: (trial.learning_rate is None, -trial.size))
    # As text, since Tune makes a deep copy of the whole grid for each trial.
    jobs = [json.dumps([vars(trial), trials[trial]]) for trial in order]
    name, state = uuid.uuid4().hex, files.join(cluster.store.root, "tune")
    system, path = files.filesystem(state)
    with redirect_stdout(io.StringIO()):
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(_trainable, prepared=prepared), resources),
            param_space={"job": tune.grid_search(jobs)},
            tune_config=tune.TuneConfig(
                reuse_actors=True,
                max_concurrent_trials=places,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=path,
                storage_filesystem=system,
                verbose=0,
                callbacks=[_progress(advance)],
                failure_config=tune.FailureConfig(fail_fast=True),  # Or a full disk would fail each trial in turn.
            ),
        ).fit()
    files.delete(files.join(state, name))
    if results.errors:
        raise results.errors[0]


def _progress(advance: Callable[[int], None]) -> Any:
    from ray import tune

    class Progress(tune.Callback):
        def on_trial_complete(self, *_: object, **__: object) -> None:
            advance(1)

        def __reduce__(self) -> tuple[type, tuple]:  # Tune pickles its callbacks, and a progress bar can't be.
            return tune.Callback, ()

    return Progress()
