"""Gathers what each method needs from the study, the vocabulary and the store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from conceptray.config import Config
from conceptray.data.splits import Fold
from conceptray.data.study import Study
from conceptray.embedding.backbones import Backbone
from conceptray.embedding.features import COLUMNS, Features, FeatureTable, Window, stored_windows
from conceptray.embedding.plan import Recipe
from conceptray.embedding.text import prompt_vectors
from conceptray.io.naming import digest
from conceptray.methods.base import Method
from conceptray.methods.inputs import Concepts, Images, Inputs, Labels, Rows
from conceptray.methods.paper.strategies import Prompts, Protocol, choose_protocol, unit
from conceptray.methods.trial import Assignment
from conceptray.methods.vocabulary import Vocabulary
from conceptray.run.concepts import concept_sources, training_labels
from conceptray.run.trial_key import table_key


@dataclass(frozen=True)
class Materials:
    """All that a run has, once its images are embedded and audited."""

    config: Config
    study: Study
    recipe: Recipe
    vocabulary: Vocabulary
    backbones: dict[str, list[Backbone]]
    methods: dict[str, Method]

    @cached_property
    def concept_sources(self) -> dict[str, str]:
        return concept_sources(self.study, self.vocabulary, vocabulary_was_given=bool(self.config.vocabulary))

    def assignments(self, backbone: str, fold: Fold, methods: list[Method]) -> list[Assignment]:
        """Their feature table has its key, and as yet no windows."""
        tables = [self.recipe.embeddings(part) for part in self.backbones[backbone]]
        features = FeatureTable(digest(tables, self._images_key))
        rows = Rows(fold.train, self.study.scored(fold), *self.study.concept_rows(fold), self._groups)
        sources: dict[str, Callable[[], Any]] = {
            "concepts": lambda: self._concepts(backbone, fold),
            "prompts": lambda: self._prompts(backbone),
            "protocol": lambda: self._protocol(backbone),
            "epochs": lambda: self.config.epochs,
        }
        needed = {name: sources[name]() for name in {need for method in methods for need in method.needs}}
        inputs, labels = Inputs(Images(features, rows)), self._labels(fold)
        return [
            Assignment(
                method,
                replace(inputs, **{name: needed[name] for name in method.needs}),
                labels,
                self.config.strict_budget,
            )
            for method in methods
        ]

    def windows(self, backbone: str) -> list[Window]:
        rows = self.study.rows
        # Failed rows borrow a usable row's vector, so that row numbers hold; nothing reads them.
        keys = rows.key.where(rows.failure == "", rows.key[self.study.folds[0].train[0]])
        tables = [self.recipe.store.table(self.recipe.embeddings(part)) for part in self.backbones[backbone]]
        return stored_windows([table.select(keys) for table in tables])

    def features(self, backbone: str, keys: pd.Series) -> Features:
        tables = [self.recipe.store.table(self.recipe.embeddings(part)) for part in self.backbones[backbone]]
        return Features.of([table.load(keys, COLUMNS) for table in tables])

    @cached_property
    def _images_key(self) -> str:
        return table_key(self.study.rows[["key"]])

    @cached_property
    def _groups(self) -> np.ndarray:
        return self.study.rows.group.to_numpy()

    def _labels(self, fold: Fold) -> Labels:
        rows, names = self.study.rows, self.study.classes.index
        visible = np.zeros(len(rows), bool)
        visible[fold.train] = visible[fold.validation] = True
        classes = np.where(visible, names.get_indexer(rows.label), -1)
        positive = rows.positive.to_numpy() & visible
        return Labels(classes, positive, self._groups, fold.train, fold.validation, tuple(names))

    def _protocol(self, backbone: str) -> Protocol:
        temperature = self.backbones[backbone][0].concept_temperature
        return choose_protocol(self.config.protocol, self.study.main.layout, temperature)

    def _prompts(self, backbone: str) -> Prompts:
        vocabulary, classes = self.vocabulary, self.study.classes
        concepts = vocabulary.weighted
        class_prompts = [vocabulary.class_prompt(str(name), positive) for name, positive in classes.items()]
        groups = [class_prompts, [vocabulary.reference], [concept.prompt for concept in concepts]]
        groups += [list(concept.descriptions) for concept in concepts]
        vectors = prompt_vectors(self.recipe.store, self.backbones[backbone][0], groups)
        return Prompts(
            classes=vectors[0],
            reference=vectors[1],
            concepts=vectors[2],
            descriptions=vectors[3:],
            positive_classes=classes.to_numpy(),
            coefficients=np.array([concept.coefficient for concept in concepts], float),
            concept_names=tuple(concept.name for concept in concepts),
        )

    def _concepts(self, backbone: str, fold: Fold) -> Concepts:
        sources = self.sources_on(backbone)
        labels = training_labels(self.study, fold).reindex(columns=list(sources)).to_numpy(float)
        directions = [self._prompt_directions(part, list(sources)) for part in self.backbones[backbone]]
        priors = np.array([self.vocabulary.prior(name) for name in sources])
        return Concepts(sources, labels, Features.of(directions).layers.T, priors)

    def sources_on(self, backbone: str) -> dict[str, str]:
        """A concept that only its prompt teaches needs a backbone that reads text."""
        reads_text = any(part.reads_text for part in self.backbones[backbone])
        return {name: source for name, source in self.concept_sources.items() if reads_text or source != "text"}

    def _prompt_directions(self, backbone: Backbone, concepts: list[str]) -> dict[str, np.ndarray]:
        """Each concept's prompts, less the reference, in the shape of the store's columns."""
        key = self.study.rows.key[self.study.folds[0].train[0]]
        example = self.recipe.store.table(self.recipe.embeddings(backbone)).load([key], COLUMNS)
        columns = {name: np.zeros((len(concepts), values.shape[1])) for name, values in example.items()}
        if backbone.reads_text:
            groups = [[self.vocabulary.reference], *map(self.vocabulary.concept_prompts, concepts)]
            reference, *vectors = prompt_vectors(self.recipe.store, backbone, groups)
            columns["embedding"] = unit(np.array([prompts.mean(0) for prompts in vectors])) - reference
        return columns
