"""Calls an image positive when it is nearer to the positive images' mean than to the others'."""

from dataclasses import dataclass

import numpy as np

from conceptray.methods.base import Fit, HeldOutScores, Method, Scorer


@dataclass(frozen=True)
class Direction(Scorer):
    direction: np.ndarray

    def scores(self, features):
        return {"nearest-mean": features.embedding @ self.direction}


class NearestMean(Method):
    name = "nearest-mean"
    scorer = Direction

    def prepare(self, inputs):
        return inputs.images.map(lambda features: features.embedding)

    def fit(self, embeddings, labels, trial):
        def direction(rows):
            positive = labels.positive[rows]
            return embeddings[rows[positive]].mean(0) - embeddings[rows[~positive]].mean(0)

        scores = labels.held_out(lambda train: lambda rows: embeddings[rows] @ direction(train))
        return Fit(Direction(direction(labels.train)), {self.name: HeldOutScores(labels.tuning, scores)})
