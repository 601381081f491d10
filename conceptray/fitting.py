"""Gets every trial's outcome: from the store, from Ray Tune, or from Ray Train."""

from collections import defaultdict
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from conceptray import terminal
from conceptray.distributed.cluster import Cluster
from conceptray.distributed.sweep import Shared, run_sweep
from conceptray.distributed.train import start_runs, train_projection
from conceptray.methods.task import Outcome, Trial, merit
from conceptray.methods.trial import Inputs
from conceptray.naming import digest
from conceptray.store.outcomes import read_outcomes
from conceptray.workbench import Workbench


class Fits(NamedTuple):
    outcomes: dict[Trial, Outcome]
    selected: set[Trial]
    kept: list[Trial]  # Their models are saved.
    fitted: int  # How many were not in the store.


def fit_trials(bench: Workbench, cluster: Cluster, trials: list[Trial], run_root: str) -> Fits:
    config, first = bench.config, (bench.config.seeds[0], bench.study.folds[0].number)
    keepable = [t for t in trials if t.full and (t.seed, t.fold) == first and t.method in ("projection", "grounded")]
    finals = {trial: bench.outcome_uri(trial, final=True) for trial in keepable if trial.method == "projection"}
    trained = read_outcomes(finals)
    # With one rate there is nothing to select, so Ray Train need not wait for Tune, nor Tune repeat its fit.
    certain = list(finals) if len(config.learning_rates) == 1 else []
    swept = {trial: bench.outcome_uri(trial) for trial in trials if trial not in certain}
    outcomes = read_outcomes(swept)
    missing = {trial: uri for trial, uri in swept.items() if trial not in outcomes}
    early = [trial for trial in certain if trial not in trained]
    inputs = _prepare(bench, trials, list(missing))
    shared: Shared = {}

    def share(users: list[Trial]) -> None:
        """Moved and not copied, since the arrays can be gigabytes."""
        for key in {(trial.backbone, trial.fold) for trial in users} - shared.keys():
            shared[key] = cluster.share(inputs.pop(key))

    def train(trial: Trial) -> None:
        uri, own = finals[trial], shared[trial.backbone, trial.fold]
        train_projection(cluster, trial, own, uri, digest(uri, run_root), config.train_workers)

    def start_training(chosen: list[Trial]) -> list[Future[None]]:
        share(chosen)
        return start_runs(cluster, [partial(train, trial) for trial in chosen], config.train_workers)

    share(list(missing))
    runs = start_training(early)
    if missing:
        run_sweep(cluster, missing, shared)
        outcomes |= read_outcomes(missing)
    selected = select_rates(outcomes) | {*certain}
    late = [trial for trial in finals if trial in selected and trial not in (*trained, *early)]
    if early or late:
        with terminal.stage("Training the selected projection layers"):
            for run in runs + start_training(late):
                run.result()
    outcomes |= read_outcomes({trial: uri for trial, uri in finals.items() if trial in selected})
    kept = [trial for trial in keepable if trial in selected]
    return Fits({trial: outcomes[trial] for trial in trials}, selected, kept, len(missing) + len(early) + len(late))


def select_rates(outcomes: dict[Trial, Outcome]) -> set[Trial]:
    """Among trials that differ only in their rate, the best on validation; the lowest rate on a full tie."""

    def standing(trial: Trial) -> tuple[float, ...]:
        outcome = outcomes[trial]
        return *merit(outcome.validation_auc, outcome.validation_loss), -(trial.learning_rate or 0)

    rivals = defaultdict(list)
    for trial in outcomes:
        rivals[replace(trial, learning_rate=None)].append(trial)
    return {max(group, key=standing) for group in rivals.values()}


def _prepare(bench: Workbench, trials: list[Trial], missing: list[Trial]) -> dict[tuple[str, int], Inputs]:
    """The arrays for the missing trials, and for the first fold's models, which are saved."""
    inputs: dict[tuple[str, int], Inputs] = {}
    with terminal.stage("Preparing features and concept detectors", len(bench.backbones)) as advance:
        for name in bench.backbones:
            own = [trial for trial in missing if trial.backbone == name]
            saved = {trial.method for trial in trials if trial.backbone == name} & {"projection", "grounded"}
            numbers = {bench.study.folds[0].number, *(trial.fold for trial in own)}
            if methods := saved | {trial.method for trial in own}:
                inputs |= bench.inputs(name, [fold for fold in bench.study.folds if fold.number in numbers], methods)
            advance(1)
    return inputs
