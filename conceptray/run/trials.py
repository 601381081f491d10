"""Lays out the sweep: which methods run on which backbones, at which sizes, seeds and rates."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from conceptray.config import Config
from conceptray.data.splits import FINAL
from conceptray.data.study import Study
from conceptray.embedding.backbones import Backbone
from conceptray.evaluation.predictions import Outcome, Trial
from conceptray.io.errors import UserError
from conceptray.io.limits import MAX_TRIALS
from conceptray.methods.base import Method


def plan_trials(
    config: Config, study: Study, backbones: dict[str, list[Backbone]], methods: Iterable[Method]
) -> tuple[list[Trial], list[str]]:
    """The sweep, and a note for each part of it that does not apply."""
    trials, notes = list[Trial](), list[str]()
    for (backbone, parts), method, fold in product(backbones.items(), methods, study.fits):
        if not method.looks_at_images and backbone != next(iter(backbones)):
            continue
        if obstacle := method.obstacle(parts, study.main.layout):
            notes.append(f"{method.name} is skipped: {obstacle}.")
            continue
        count = len(fold.train)
        if any(size != "all" and size > count for size in config.train_sizes):
            notes.append("Training sizes beyond the training set are cut to it.")
        sizes = sorted({count if size == "all" else min(size, count) for size in config.train_sizes})
        if not method.trains and not config.strict_budget:  # Under a strict budget, its threshold comes from the draw.
            sizes = [0]
        rates: list[float | None] = [*config.learning_rates] if method.has_learning_rate else [None]
        for size in sizes[-1:] if fold.number == FINAL else sizes:
            # With no draw to make and no random start, further seeds would repeat the first.
            differ = method.has_random_start or 0 < size < count
            seeds = config.seeds if differ and fold.number != FINAL else config.seeds[:1]
            if len(trials) + len(seeds) * len(rates) > MAX_TRIALS:
                raise _too_many(config, study)
            for seed, rate in product(seeds, rates):
                trials.append(Trial(backbone, method.name, size, seed, fold.number, rate, full=size == sizes[-1]))
    notes = list(dict.fromkeys(notes))
    if not trials:
        raise UserError(f"There is nothing to run. {' '.join(notes)}")
    return trials, notes


def select_rates(outcomes: dict[Trial, Outcome]) -> set[Trial]:
    """Among trials that differ only in their rate, the best on validation; the lowest rate on a full tie."""
    rivals = defaultdict(list)
    for trial in sorted(outcomes, key=lambda trial: trial.learning_rate or 0):
        rivals[replace(trial, learning_rate=None)].append(trial)
    return {max(group, key=lambda trial: outcomes[trial].merit) for group in rivals.values()}


def _too_many(config: Config, study: Study) -> UserError:
    axes = config.backbones, config.methods, config.train_sizes, config.seeds, config.learning_rates, study.folds
    shape = " × ".join(str(len(axis)) for axis in axes)
    return UserError(f"The sweep ({shape}) has more than the limit of {MAX_TRIALS:,} trials. Split it up.")
