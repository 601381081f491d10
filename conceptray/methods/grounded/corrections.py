"""What a clinician's finding is worth, beside what the detector saw."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from conceptray.methods.concept_model import Head
from conceptray.methods.inputs import Concepts, Labels
from conceptray.methods.logistic import balanced, log_loss

PENALTIES = (100, 30, 10, 3, 1)
CLEAR_GAIN = 2.0  # In log likelihood. Each weaker penalty must earn it, or a few labels would pick one by luck.
LOGIT_OF_A_POINT = 0.7  # Each point of a checklist about doubles the odds.


def fit_evidence(head: Head, values: np.ndarray, concepts: Concepts, labels: Labels) -> np.ndarray:
    """A weight for each finding's departure from its detector, with the head's own score held as it is.

    A calibrated detector's value is the finding that it expects, so only that departure is news.
    """
    start = _starting_weights(head, concepts)
    bounds = [(0 if prior > 0 else None, 0 if prior < 0 else None) for prior in concepts.priors]

    def news(rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num(concepts.labels[rows] - values[rows, : len(start)])

    def path(rows: np.ndarray) -> np.ndarray:
        departures, scores, positive = news(rows), head.score(values[rows]), labels.positive[rows]
        row_weights = balanced(positive)

        def cost(evidence: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
            logits, offsets = scores + departures @ evidence, evidence - start
            gradient = (row_weights * (expit(logits) - positive)) @ departures + penalty * offsets
            return log_loss(logits, positive, row_weights) + penalty * offsets @ offsets / 2, gradient

        fits = [minimize(cost, start, (penalty,), "L-BFGS-B", jac=True, bounds=bounds).x for penalty in PENALTIES]
        return np.array(fits)

    whole = path(labels.train)

    def fit(train: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        fits = whole if train is labels.train else path(train)
        return lambda rows: news(rows) @ fits.T

    positive = labels.positive[labels.tuning]
    corrected = head.score(values[labels.tuning])[:, None] + labels.held_out(fit)
    losses = [log_loss(logits, positive, balanced(positive)) for logits in corrected.T]
    return whole[np.argmin(losses + CLEAR_GAIN * np.arange(len(PENALTIES)))]


def _starting_weights(head: Head, concepts: Concepts) -> np.ndarray:
    """A concept keeps these if no training case has a finding of it, as when a lender taught its detector."""
    in_a_typical_case = head.weights_for(head.typical)[: len(concepts.sources)].clip(-2, 2)
    from_checklists = np.where(concepts.priors, concepts.priors * LOGIT_OF_A_POINT, in_a_typical_case)
    return np.where(concepts.is_measured, in_a_typical_case / 4, from_checklists)
