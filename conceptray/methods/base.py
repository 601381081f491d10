"""What a method is. docs/extending.md shows a whole one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conceptray.embedding.backbones import Backbone
from conceptray.embedding.features import Features
from conceptray.embedding.views import LESION
from conceptray.evaluation.predictions import Trial
from conceptray.methods.inputs import Inputs, Labels
from conceptray.methods.thresholds import HeldOutScores

Scores = dict[str, np.ndarray]  # By strategy. Most methods have one, under their own name.


class Scorer(ABC):
    """A fitted method. As a frozen dataclass of arrays, numbers and text, it saves and loads with no further code."""

    @abstractmethod
    def scores(self, features: Features) -> Scores:
        """Higher for the positive class."""

    def class_scores(self, features: Features) -> np.ndarray | None:
        """Images × classes, as logits, if it was fitted to tell all the classes apart."""
        return None


@dataclass(frozen=True)
class Ablation:
    """A variant that is compared with the model and is not kept."""

    held_out: HeldOutScores
    scores: np.ndarray  # Of the scored rows.


@dataclass(frozen=True)
class Fit:
    scorer: Scorer
    held_out: dict[str, HeldOutScores]  # By strategy.
    controls: Sequence["Fit"] = ()  # For a concept model: the same head on random directions.
    ablations: dict[str, Ablation] = field(default_factory=dict)
    strategy: str | None = None  # Where there are several, the one that diagnoses new images.


class Method(ABC):
    name: str
    description = ""  # For the report's methods paragraph.
    scorer: type[Scorer]
    # The optional fields of Inputs that it reads. It is given no other, and its trials are named by them.
    needs: tuple[str, ...] = ()
    view = LESION  # What the backbone is shown, where the vocabulary is for lesions.
    looks_at_images = True  # If not, it runs on the first backbone only.
    takes_covariates = True
    trains = True  # If not, training sizes and seeds do not apply.
    has_learning_rate = False
    has_random_start = False  # If so, each seed gives another fit even on all the labels.
    uses_ray_train = False  # If so, `fit` also takes Ray Train's `team`, `state` and `after_epoch`.
    takes_corrections = False  # If so, its concepts run from 0 to 1, and a label can stand in for one.

    @property
    def is_built_in(self) -> bool:
        """Only such a method's models are saved, since loading another's would run the user's code."""
        return type(self).__module__.startswith("conceptray.")

    def obstacle(self, backbones: list[Backbone], layout: str) -> str | None:
        """Why it can't run on these joined backbones and this dataset, if it can't."""
        return None

    @abstractmethod
    def prepare(self, inputs: Inputs) -> Any:
        """The work that all trials of a backbone and fold share. It sees no diagnosis."""

    @abstractmethod
    def fit(self, prepared: Any, labels: Labels, trial: Trial) -> Fit: ...


def only_one(backbones: list[Backbone]) -> str | None:
    joined = "+".join(backbone.name for backbone in backbones)
    return f"{joined} joins several backbones, and it can use only one" if len(backbones) > 1 else None
