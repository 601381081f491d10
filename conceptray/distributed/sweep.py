"""Ray Tune: the sweep's trials, in reused actors that share their arrays."""

import io
import uuid
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from conceptray import terminal
from conceptray.distributed.cluster import Cluster, silence
from conceptray.distributed.recovery import until_stored
from conceptray.methods.task import Trial
from conceptray.methods.trial import Inputs, run_trial
from conceptray.store import files
from conceptray.store.outcomes import read_outcomes, write_outcome

if TYPE_CHECKING:
    from ray import ObjectRef

Shared = dict[tuple[str, int], "ObjectRef[Inputs]"]  # By backbone and fold.


def _trainable(config: dict[str, Any], inputs: Shared) -> dict[str, float]:
    import ray

    trial = Trial(**config["job"]["trial"])
    outcome = run_trial(trial, ray.get(inputs[trial.backbone, trial.fold]))
    write_outcome(config["job"]["uri"], outcome)
    return {"validation_auc": outcome.validation_auc}


def run_sweep(cluster: Cluster, trials: dict[Trial, str], inputs: Shared) -> None:
    """Each trial writes its outcome to its URI. Those files, and not Tune's state, are what a rerun resumes from."""
    with terminal.stage(f"Sweeping {len(trials):,} trials", len(trials)) as advance:
        until_stored(
            "The sweep",
            trials,
            lambda work, _: _tune(cluster, work, inputs, advance),
            lambda: {trial: trials[trial] for trial in trials.keys() - read_outcomes(trials).keys()},
        )


def _tune(cluster: Cluster, trials: dict[Trial, str], inputs: Shared, advance: Callable[[int], None]) -> None:
    resources, places = cluster.room_for_fits()
    from ray import tune

    silence("ray.tune")
    # The slowest come first, so that no core is left with a long one at the end.
    order = sorted(trials, key=lambda trial: (trial.method != "projection", -trial.size))
    jobs = [{"trial": vars(trial), "uri": trials[trial]} for trial in order]
    name, state = uuid.uuid4().hex, files.join(cluster.store.root, "tune")
    system, path = files.filesystem(state)
    with redirect_stdout(io.StringIO()):
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(_trainable, inputs=inputs), resources),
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
