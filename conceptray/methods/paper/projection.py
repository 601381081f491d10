"""The paper's method: two linear layers, trained to bring each image near its class's prompt."""

from dataclasses import replace
from typing import Any

from conceptray.embedding.backbones import Backbone
from conceptray.evaluation.predictions import Trial
from conceptray.methods.base import Fit
from conceptray.methods.inputs import Labels
from conceptray.methods.paper.frozen import Embedded, Frozen, fit_strategies
from conceptray.methods.paper.strategies import project


class Projection(Frozen):
    name = "projection"
    description = "the projection layers of Patrício et al., 2024"
    needs = ("prompts", "protocol", "epochs")
    trains = True
    has_learning_rate = True
    has_random_start = True
    uses_ray_train = True

    def obstacle(self, backbones: list[Backbone], layout: str) -> str | None:
        if reason := super().obstacle(backbones, layout):
            return reason
        if layout == "ph2":
            return "the paper never trains on PH2"
        return None if backbones[0].trainable else f"the paper never trains {backbones[0].name} further"

    def fit(self, prepared: Embedded, labels: Labels, trial: Trial, **ray_train: Any) -> Fit:
        from conceptray.methods.paper.training import fit_projection

        assert trial.learning_rate and prepared.epochs
        if not len(labels.validation):  # The loop needs rows to choose its epoch on, and takes them from the budget.
            part = labels.inner_parts()[0]
            labels = replace(labels, train=labels.train[~part], validation=labels.train[part])
        image_layer, text_layer = fit_projection(
            prepared.images,
            labels.classes,
            prepared.prompts.classes,
            labels.train,
            labels.validation,
            learning_rate=trial.learning_rate,
            seed=trial.seed,
            epochs=prepared.epochs,
            inverted=prepared.protocol.inverted_target,
            **ray_train,
        )
        prompts = prepared.prompts.mapped(lambda vectors: project(vectors, text_layer))
        return fit_strategies(replace(prepared, prompts=prompts), labels, trial, image_layer)
