"""A fitted model: the one object that is tested, saved and later applied."""

from dataclasses import dataclass

import numpy as np

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import Predictions, Rule
from conceptray.methods.base import Scorer
from conceptray.methods.scaling import Scaler


@dataclass(frozen=True)
class Model:
    scorer: Scorer
    rules: dict[str, Rule]  # By strategy.
    strategy: str  # The one that diagnoses new images.
    training_images: Scaler

    @property
    def rule(self) -> Rule:
        return self.rules[self.strategy]

    def predict(self, features: Features) -> dict[str, Predictions]:
        scores = self.scorer.scores(features)
        return {strategy: Predictions(scores[strategy], rule) for strategy, rule in self.rules.items()}

    def score(self, features: Features) -> np.ndarray:
        return self.scorer.scores(features)[self.strategy]

    def is_unfamiliar(self, features: Features) -> np.ndarray:
        return self.training_images.is_novel(features.layers)
