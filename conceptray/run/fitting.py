"""Gets every trial's outcome: from the store, from Ray Tune, or from Ray Train."""

from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

from conceptray.distributed.cluster import Cluster
from conceptray.distributed.prepare import Preparation
from conceptray.distributed.sweep import run_sweep
from conceptray.distributed.train import start_runs, train_trial
from conceptray.evaluation.predictions import Outcome, Trial
from conceptray.io import files, terminal
from conceptray.io.naming import digest
from conceptray.methods.stored import read_outcomes
from conceptray.run.inputs import Materials
from conceptray.run.trial_key import assignment_key, trial_key
from conceptray.run.trials import select_rates


@dataclass(frozen=True)
class Fits:
    outcomes: dict[Trial, Outcome]
    uris: dict[Trial, str]  # Of the stored results, which at the largest size include the model.
    selected: set[Trial]  # Their rate won on validation, or they had none to choose.
    kept: list[Trial]  # Their models are saved with the run.
    new: int  # How many were not in the store.


def fit_trials(materials: Materials, cluster: Cluster, trials: list[Trial], run_root: str) -> Fits:
    config, fitter = materials.config, _Fitter(materials, cluster, trials, run_root)
    first = config.seeds[0], materials.study.saved_fold.number
    candidates = [trial for trial in trials if trial.full and (trial.seed, trial.fold) == first]
    for_train = [trial for trial in candidates if materials.methods[trial.method].uses_ray_train]
    train_uris = {trial: fitter.uri(trial, by_ray_train=True) for trial in for_train}
    trained = read_outcomes(train_uris)

    # With one rate there is nothing to select, so Ray Train need not wait for Tune, nor Tune repeat its fit.
    certain = for_train if len(config.learning_rates) == 1 else []
    early = [trial for trial in certain if trial not in trained]
    uris = {trial: fitter.uri(trial) for trial in trials if trial not in certain}
    outcomes = read_outcomes(uris)
    missing = {trial: uri for trial, uri in uris.items() if trial not in outcomes}

    fitter.prepare([*missing, *early])
    runs = fitter.start_training(early)
    if missing:
        run_sweep(cluster, missing, fitter.preparation)
        outcomes |= read_outcomes(missing)

    selected = select_rates(outcomes) | {*certain}
    train_uris = {trial: uri for trial, uri in train_uris.items() if trial in selected}
    late = [trial for trial in train_uris if trial not in (*trained, *early)]
    if early or late:
        fitter.prepare(late)
        with terminal.stage("Training the selected projection layers"):
            for run in runs + fitter.start_training(late):
                run.result()
    outcomes |= {trial: replace(found, fitted_by="Ray Train") for trial, found in read_outcomes(train_uris).items()}

    in_order = {trial: outcomes[trial] for trial in trials}
    kept = [trial for trial in candidates if trial in selected]
    return Fits(in_order, uris | train_uris, selected, kept, len(missing) + len(early) + len(late))


class _Fitter:
    def __init__(self, materials: Materials, cluster: Cluster, trials: list[Trial], run_root: str):
        self.materials, self.cluster, self.run_root = materials, cluster, run_root
        folds = {fold.number: fold for fold in materials.study.fits}
        self.assignments = {
            (backbone, fold, method): materials.assignment(backbone, folds[fold], materials.methods[method])
            for backbone, fold, method in dict.fromkeys(trial.task for trial in trials)
        }
        self.keys = {task: assignment_key(assignment) for task, assignment in self.assignments.items()}
        self.preparation = Preparation(cluster, self.assignments, materials.windows)

    def uri(self, trial: Trial, by_ray_train: bool = False) -> str:
        key = trial_key(self.keys[trial.task], trial, by_ray_train)
        return files.join(self.cluster.store.root, "trials", f"{key}.safetensors")

    def prepare(self, trials: list[Trial]) -> None:
        self.preparation(trial.task for trial in trials)

    def start_training(self, trials: list[Trial]) -> list[Future[None]]:
        workers, runs = self.materials.config.train_workers, []
        for trial in trials:
            uri = self.uri(trial, by_ray_train=True)
            name = digest(uri, self.run_root)
            runs.append(partial(train_trial, self.cluster, trial, self.preparation, uri, name, workers))
        return start_runs(self.cluster, runs, workers)
