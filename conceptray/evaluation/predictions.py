"""What a fitted model hands to the evaluation. None of it holds a test label."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from conceptray.data.splits import FINAL
from conceptray.io.naming import slug

GIVEN = "given"  # In place of a backbone's name, for scores that the user brought.
RANDOM_CONTROL, MEASUREMENTS_CONTROL = "random directions", "the measurements alone"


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
        fold = "final" if self.fold == FINAL else f"fold{self.fold}"
        rate = f"_lr{self.learning_rate:.10g}" if self.learning_rate else ""
        return f"{slug(self.backbone)}_{self.method}_n{self.size}{rate}_seed{self.seed}_{fold}"


@dataclass(frozen=True)
class Rule:
    """What turns a score into a decision and a probability. It is fixed before the test."""

    threshold: float
    strictly_above: bool
    calibration: tuple[float, float]  # The slope and intercept of the probability's logit.
    validation_auc: float
    validation_loss: float  # The mean log loss of the probabilities. It decides between equal AUCs.
    assured_sensitivity: float | None = None  # On new cases, where the threshold was fixed for one.

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores > self.threshold if self.strictly_above else scores >= self.threshold

    def logits(self, scores: np.ndarray) -> np.ndarray:
        slope, intercept = self.calibration
        return slope * scores.astype(float) + intercept

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return expit(self.logits(scores))


@dataclass(frozen=True)
class Tuning:
    """The held-out cases that fixed a rule. A case of several images goes by its first row."""

    rows: np.ndarray
    positive: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Predictions:
    """One strategy's scores for a fold's test and external rows."""

    scores: np.ndarray
    rule: Rule
    tuning: Tuning | None = None


@dataclass(frozen=True)
class ConceptScores:
    """For the rows that examine the concepts. A model without concepts has only `diagnosis`."""

    diagnosis: np.ndarray
    sources: dict[str, str] = field(default_factory=dict)  # What taught each concept: labelled, measured or text.
    values: np.ndarray | None = None  # A column for each concept, and then any for covariates.
    random: np.ndarray | None = None  # As many random directions.


@dataclass(frozen=True)
class Outcome:
    """All that one trial found."""

    predictions: dict[str, Predictions]  # By strategy.
    strategy: str  # The one that the saved model uses, and that `concepts` and `controls` are about.
    undecided: np.ndarray  # The scored rows on which `explain` would give no decision.
    concepts: ConceptScores | None = None
    class_scores: dict[str, np.ndarray] = field(default_factory=dict)
    controls: dict[str, list[Predictions]] = field(default_factory=dict)  # The same head on other inputs, by kind.
    labels_used: int = 0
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
