"""What a method is given, and what it gives back. Test labels appear in neither."""

from dataclasses import dataclass, field

import numpy as np

INNER_FOLDS = 5


@dataclass(frozen=True)
class Labels:
    """`train` and `validation` are row numbers. Other rows' `classes` are -1 and their `positive` is false."""

    classes: np.ndarray
    positive: np.ndarray
    groups: np.ndarray
    train: np.ndarray
    validation: np.ndarray

    @property
    def tuning(self) -> np.ndarray:
        """The rows on which thresholds and settings are chosen."""
        return self.validation if len(self.validation) else self.train

    def inner_parts(self) -> list[np.ndarray]:
        """Masks that cut the training rows into parts, each with both classes, for use without a validation set."""
        from conceptray.datasets.splits import spread_groups  # Keeps pandas out of `explain`.

        positive, groups = self.positive[self.train], self.groups[self.train]
        for units in (groups, self.train):  # Single images, only if a class has too few lesions.
            count = min(INNER_FOLDS, len({*units[positive]}), len({*units[~positive]} - {*units[positive]}))
            if count >= 2:
                break
        place = (spread_groups(units, positive, positive) * count).astype(int)
        return [place == part for part in range(count)]


@dataclass(frozen=True)
class Trial:
    backbone: str
    method: str
    size: int  # Of the training draw; 0 where the method learns from none.
    seed: int
    fold: int
    learning_rate: float | None = None
    full: bool = False  # It is the sweep's largest size, so its concepts are examined.


@dataclass(frozen=True)
class Decision:
    """One strategy's verdicts on the scored rows, and what was fixed on the tuning rows to reach them."""

    scores: np.ndarray
    predicted: np.ndarray
    threshold: float
    calibration: tuple[float, float]  # probability = sigmoid(slope × score + intercept)
    validation_auc: float
    validation_loss: float  # The mean log loss of the probabilities. It decides between equal AUCs.


@dataclass
class Outcome:
    decisions: dict[str, Decision]
    controls: list[Decision] = field(default_factory=list)  # The same head on random directions.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # Concept scores and fitted weights.
    seconds: float = 0.0

    @property
    def validation_auc(self) -> float:
        return float(np.mean([decision.validation_auc for decision in self.decisions.values()]))

    @property
    def validation_loss(self) -> float:
        return float(np.mean([decision.validation_loss for decision in self.decisions.values()]))


def merit(validation_auc: float, validation_loss: float) -> tuple[float, float]:
    """What every choice between models maximises. AUCs that differ only by rounding are a tie."""
    return round(validation_auc, 9), -validation_loss
