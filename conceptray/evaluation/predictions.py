"""What a fitted model hands to the evaluation. None of it holds a test label."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from conceptray.io.naming import slug


@dataclass(frozen=True)
class Trial:
    """One fit of the sweep."""

    backbone: str
    method: str
    size: int  # Of the training draw; 0 where the method learns from none.
    seed: int
    fold: int
    learning_rate: float | None = None
    full: bool = False  # It is the sweep's largest size, so its model is kept and its concepts are examined.

    @property
    def task(self) -> tuple[str, int, str]:
        """What it shares with the trials that differ only in size, seed or rate."""
        return self.backbone, self.fold, self.method

    @property
    def name(self) -> str:
        rate = f"_lr{self.learning_rate:.10g}" if self.learning_rate else ""
        return f"{slug(self.backbone)}_{self.method}_n{self.size}{rate}_seed{self.seed}_fold{self.fold}"


@dataclass(frozen=True)
class Rule:
    """What turns a score into a decision and a probability. It is fixed before the test."""

    threshold: float
    strictly_above: bool
    calibration: tuple[float, float]  # The slope and intercept of the probability's logit.
    validation_auc: float
    validation_loss: float  # The mean log loss of the probabilities. It decides between equal AUCs.

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores > self.threshold if self.strictly_above else scores >= self.threshold

    def logits(self, scores: np.ndarray) -> np.ndarray:
        slope, intercept = self.calibration
        return slope * scores.astype(float) + intercept

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.logits(scores))


@dataclass(frozen=True)
class Predictions:
    """One strategy's scores for a fold's test and external rows."""

    scores: np.ndarray
    rule: Rule


@dataclass(frozen=True)
class ConceptScores:
    """For the rows that examine the concepts. A model without concepts has only `diagnosis`."""

    diagnosis: np.ndarray
    sources: dict[str, str] = field(default_factory=dict)  # What taught each concept: labelled, measured or text.
    values: np.ndarray | None = None
    random: np.ndarray | None = None  # As many random directions.


@dataclass(frozen=True)
class Outcome:
    """All that one trial found."""

    predictions: dict[str, Predictions]  # By strategy.
    strategy: str  # The one that the saved model uses, and that `concepts` and `controls` are about.
    labels_used: int
    concepts: ConceptScores | None = None
    controls: list[Predictions] = field(default_factory=list)  # The same head on random directions.
    seconds: float = 0.0
    fitted_by: str = "Ray Tune"

    @property
    def merit(self) -> tuple[float, float]:
        rules = [predictions.rule for predictions in self.predictions.values()]
        auc = np.mean([rule.validation_auc for rule in rules])
        loss = np.mean([rule.validation_loss for rule in rules])
        return merit(float(auc), float(loss))


def merit(validation_auc: float, validation_loss: float) -> tuple[float, float]:
    """What every choice between models maximises. AUCs that differ only by rounding are a tie."""
    return round(validation_auc, 9), -validation_loss
