"""A trial's key: the name under which the store keeps its result, made from everything that it is given."""

import pandas as pd

from conceptray.evaluation.predictions import Trial
from conceptray.io.naming import digest
from conceptray.io.packing import content_key
from conceptray.io.user_code import code_key
from conceptray.methods.trial import Assignment

METHODS_VERSION = 5  # Raise this when the same trial would give another outcome.


def assignment_key(assignment: Assignment) -> str:
    """A method sees nothing but its assignment, so no input can be missing from this key."""
    given = vars(assignment) | {"method": code_key(assignment.method)}
    return content_key(METHODS_VERSION, given)


def trial_key(assignment: str, trial: Trial, by_ray_train: bool = False) -> str:
    return digest(assignment, vars(trial), by_ray_train)


def table_key(table: pd.DataFrame) -> str:
    """Covers the values, their order and the columns' names."""
    values = pd.util.hash_pandas_object(table).to_numpy() if table.size else None
    return content_key(list(table.columns), values)
