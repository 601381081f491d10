"""What the methods share when they tell all the classes apart."""

import numpy as np
from scipy.special import log_softmax

from conceptray.methods.inputs import Labels


def best_penalty(labels: Labels, held_out: np.ndarray) -> int:
    """`held_out` is rows × penalties × classes. The least log loss wins, with all classes weighing the same."""
    rows = labels.tuning
    of_the_truth = log_softmax(held_out, axis=-1)[np.arange(len(rows)), :, labels.classes[rows]]
    learnt = np.isin(labels.classes[rows], labels.classes[labels.train])
    return int(np.argmax((labels.class_balance(rows) * learnt) @ of_the_truth))
