"""Scores a table or a folder with a saved model: a row for every image, the bad ones included."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from conceptray.config import Config
from conceptray.data.covariates import check_values, encode
from conceptray.data.masks import assign_masks
from conceptray.embedding.features import Features, FeatureTable, stored_windows
from conceptray.embedding.plan import Recipe, add_keys, with_failures, with_outlines
from conceptray.embedding.views import unseen
from conceptray.io import files, terminal
from conceptray.io.errors import UserError
from conceptray.io.run_folder import RunFolder, as_csv
from conceptray.methods.model import Model
from conceptray.report.explanation import UNFAMILIAR
from conceptray.run.applying import as_in_the_run, embed_new, recipe_for
from conceptray.run.model_files import Card
from conceptray.run.opening import open_dataset
from conceptray.run.resources import open_store

COLUMNS = ["id", "score", "probability", "predicted", "decision", "problem"]
NO_DECISION = "no decision"
WINDOW = 2048


def predict(run: RunFolder, card: Card, model: Model, config: Config) -> pd.DataFrame:
    config = as_in_the_run(config, run, card)
    store = open_store(config)
    dataset = open_dataset(config, config.dataset, labelled=False)
    assign_masks(dataset, config.masks)
    for note in check_values(dataset.rows, card.covariates):
        terminal.note(note)
    recipe = recipe_for([card], config, store)
    rows = add_keys(dataset.rows.assign(dataset=dataset.name, mask=""), recipe.segmenter)
    embed_new(rows, recipe, config)
    rows = with_failures(rows, store)

    table = pd.DataFrame({"id": rows.id, "decision": NO_DECISION, "problem": rows.failure})
    if len(usable := rows[rows.failure == ""]):
        scored = pd.concat(_scored(usable, recipe, card, model))
        table = pd.concat([table.drop(scored.index), scored]).sort_index()
    concepts = [f"concept_{concept.concept}" for concept in card.concepts]
    return table.reindex(columns=COLUMNS + concepts).astype({"predicted": "Int8"})


def feature_table(rows: pd.DataFrame, recipe: Recipe, card: Card) -> FeatureTable:
    tables = [recipe.store.table(recipe.embeddings(backbone, card.view)) for backbone in card.backbones]
    windows = stored_windows([table.select(rows.key) for table in tables], WINDOW)
    return FeatureTable("", encode(rows, card.covariates), windows)


def _scored(rows: pd.DataFrame, recipe: Recipe, card: Card, model: Model) -> Iterator[pd.DataFrame]:
    rows = rows.assign(problem=unseen(with_outlines(rows, recipe.store), card.view) if card.outlines else "")
    for start, features in zip(range(0, len(rows), WINDOW), feature_table(rows, recipe, card), strict=True):
        yield _window(rows.iloc[start : start + WINDOW], features, card, model)


def _window(rows: pd.DataFrame, features: Features, card: Card, model: Model) -> pd.DataFrame:
    scores = model.score(features)
    predicted = model.rule.decide(scores).astype(int)
    problem = rows.problem.mask(model.is_unfamiliar(features), UNFAMILIAR)
    decided = (problem == "").to_numpy()
    columns = {
        "id": rows.id,
        "score": scores,
        "probability": np.where(decided, model.rule.probabilities(scores), np.nan),
        "predicted": np.where(decided, predicted, np.nan),
        "decision": np.where(decided, np.array(card.classes)[predicted], NO_DECISION),
        "problem": problem,
    }
    if scorer := model.concept_scorer:
        names = [f"concept_{name}" for name in scorer.sources]
        columns |= dict(zip(names, scorer.concepts(features).T, strict=True))
    return pd.DataFrame(columns)


def check_target(target: str) -> None:
    """Only an earlier table of predictions is written over."""
    if not target.lower().endswith(".csv"):
        raise UserError(f"--output {target} must name a .csv file.")
    header = ",".join(COLUMNS).encode()
    if files.exists(target) and not (files.is_file(target) and files.read(target).startswith(header)):
        raise UserError(f"{target} exists and is not a table of predictions. Choose another --output.")


def write_predictions(table: pd.DataFrame, target: str) -> None:
    files.write(target, as_csv(table))
