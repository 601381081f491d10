"""A fitted model: the one object that is tested, saved and later applied."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from conceptray.embedding.features import Features
from conceptray.evaluation.predictions import ConceptScores, Outcome, Predictions, Rule
from conceptray.methods.base import Scorer
from conceptray.methods.concept_model import ConceptScorer
from conceptray.methods.scaling import Scaler


@dataclass(frozen=True)
class Model:
    scorer: Scorer
    rules: dict[str, Rule]  # By strategy.
    strategy: str  # The one that diagnoses new images.
    training_images: Scaler
    class_names: tuple[str, ...] = ()

    @property
    def rule(self) -> Rule:
        return self.rules[self.strategy]

    @property
    def concept_scorer(self) -> ConceptScorer | None:
        return self.scorer if isinstance(self.scorer, ConceptScorer) and self.scorer.sources else None

    def predict(self, features: Features) -> dict[str, Predictions]:
        scores = self.scorer.scores(features)
        return {strategy: Predictions(scores[strategy], rule) for strategy, rule in self.rules.items()}

    def score(self, features: Features) -> np.ndarray:
        return self.scorer.scores(features)[self.strategy]

    def is_unfamiliar(self, features: Features) -> np.ndarray:
        return self.training_images.is_novel(features.layers)

    def class_scores(self, features: Features) -> dict[str, np.ndarray]:
        """Each class's log probability, were all classes equally common. Empty without `--differential`."""
        scores = self.scorer.class_scores(features)
        if scores is None or not len(features):
            return {}
        return dict(zip(self.class_names, log_softmax(scores, axis=1).T, strict=True))

    def outcome(self, scored: Features, concept_test: Features | None, unfamiliar: np.ndarray) -> Outcome:
        """All that the evaluation needs to know of this model. `unfamiliar` is `is_unfamiliar(scored)`."""
        return Outcome(
            predictions=self.predict(scored),
            strategy=self.strategy,
            undecided=unfamiliar,
            concepts=None if concept_test is None else self._concept_scores(concept_test),
            class_scores=self.class_scores(scored),
        )

    def _concept_scores(self, features: Features) -> ConceptScores:
        if not (scorer := self.concept_scorer):
            return ConceptScores(self.score(features))
        return ConceptScores(self.score(features), scorer.sources, scorer.head_inputs(features))
