"""What a method is given. Test labels appear nowhere in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conceptray.data.splits import nested_draw, spread_groups
from conceptray.embedding.features import Features, FeatureTable
from conceptray.methods.paper.strategies import Prompts, Protocol
from conceptray.methods.scaling import CovariateScaler, Projector, Reduction, Scaler, main_directions, sample_of

INNER_FOLDS = 5


@dataclass(frozen=True)
class Rows:
    """One fold's row numbers."""

    train: np.ndarray
    scored: np.ndarray  # The test and external rows.
    concept_train: np.ndarray  # Those whose concept labels may be learnt from.
    concept_test: np.ndarray
    groups: np.ndarray  # For every row, a number that it shares with its lesion, patient and duplicates.


@dataclass(frozen=True)
class Images:
    """A backbone's features for one fold, and what several methods derive from them with no label."""

    features: FeatureTable
    rows: Rows

    def map(self, function: Callable[[Features], np.ndarray]) -> np.ndarray:
        return self.features.map(function)

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler.fit(self.features.take(sample_of(self.rows.train)).layers)

    @cached_property
    def reduction(self) -> Reduction:
        sample = self.features.take(sample_of(self.rows.concept_train)).layers
        directions = main_directions(self.scaler(sample))
        count, covariates = directions.shape[1], self.features.covariates.shape[1]
        projector = Projector(
            self.scaler,
            self.covariate_scaler,
            layer_weights=np.pad(directions, ((0, 0), (0, covariates))),
            covariate_weights=np.eye(covariates, count + covariates, count),
            intercepts=np.zeros(count + covariates),
        )
        return Reduction(projector, self.map(lambda features: projector(features).astype(np.float32)))

    @cached_property
    def covariate_scaler(self) -> CovariateScaler:
        return CovariateScaler.fit(self.features.covariates[self.rows.train])


@dataclass(frozen=True)
class Concepts:
    """A study's concepts, in one order throughout."""

    sources: dict[str, str]  # What teaches each: labelled, measured or text.
    labels: np.ndarray  # Rows × concepts, from 0 to 1; NaN wherever one is absent or held out.
    prompt_directions: np.ndarray  # Layers × concepts; zero for a backbone that reads no text.
    priors: np.ndarray
    measurements: np.ndarray  # Rows × measured concepts. They come from pixels, so no row's are held out.

    @property
    def is_measured(self) -> np.ndarray:
        return np.array([source == "measured" for source in self.sources.values()])


@dataclass(frozen=True)
class Inputs:
    """The fields with a default are filled only for a method that `needs` them."""

    images: Images
    concepts: Concepts | None = None
    prompts: Prompts | None = None
    protocol: Protocol | None = None
    epochs: int | None = None
    differential: bool = False


@dataclass(frozen=True)
class Labels:
    """`train` and `validation` are row numbers. Other rows' `classes` are -1 and their `positive` is false."""

    classes: np.ndarray
    positive: np.ndarray
    groups: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    class_names: tuple[str, ...] = ()

    @property
    def tuning(self) -> np.ndarray:
        """The rows on which thresholds and settings are chosen."""
        return self.validation if len(self.validation) else self.train

    @property
    def reference_class(self) -> int:
        """The commonest positive class in training."""
        return int(np.bincount(self.classes[self.train][self.positive[self.train]]).argmax())

    def class_balance(self, rows: np.ndarray) -> np.ndarray:
        """Weights for those rows, with a mean of 1, that give each of their classes the same total."""
        counts = np.bincount(self.classes[rows])
        return len(rows) / np.count_nonzero(counts) / counts[self.classes[rows]]

    def draw(self, size: int, seed: int) -> "Labels":
        return replace(self, train=nested_draw(self.train, self.positive, size, seed))

    def inner_parts(self) -> list[np.ndarray]:
        """Masks that cut the training rows into parts, each with both classes, for use without a validation set."""
        positive, groups = self.positive[self.train], self.groups[self.train]
        for units in (groups, self.train):  # Single images, only if a class has too few lesions.
            positives = {*units[positive]}
            negatives = {*units[~positive]} - positives
            count = min(INNER_FOLDS, len(positives), len(negatives))
            if count >= 2:
                break
        place = (spread_groups(units, positive, positive) * count).astype(int)
        return [place == part for part in range(count)]

    def held_out(self, fit: Callable[[np.ndarray], Callable[[np.ndarray], np.ndarray]]) -> np.ndarray:
        """Scores of the `tuning` rows, each from a fit that did not see it.

        `fit` takes training rows, and returns a function that scores rows.
        """
        if len(self.validation):
            return fit(self.train)(self.validation)
        parts = self.inner_parts()
        scores = np.concatenate([fit(self.train[~part])(self.train[part]) for part in parts])
        order = np.concatenate([np.flatnonzero(part) for part in parts])
        return scores[np.argsort(order)]
