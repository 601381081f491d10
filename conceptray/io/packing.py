"""Frozen dataclasses as JSON and arrays, to save them without a pickle and to name them by their content."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from conceptray.io.arrays import Arrays
from conceptray.io.naming import digest


def pack(value: Any) -> tuple[Any, Arrays]:
    """The value as JSON, with each array's name in its place, and the arrays. `compare=False` leaves a field out."""
    arrays: Arrays = {}

    def walk(part: Any, path: str) -> Any:
        if is_dataclass(part):
            part = {field.name: getattr(part, field.name) for field in fields(part) if field.compare}
        if isinstance(part, np.ndarray):
            arrays[path] = part
            return path
        if isinstance(part, dict):
            return {name: walk(item, f"{path}/{name}") for name, item in part.items()}
        if isinstance(part, list | tuple):
            return [walk(item, f"{path}/{place}") for place, item in enumerate(part)]
        return part.item() if isinstance(part, np.generic) else part

    return walk(value, ""), arrays


def unpack(kind: Any, tree: Any, arrays: Arrays, concrete: Mapping[type, type] | None = None) -> Any:
    """The inverse of `pack`, guided by annotations alone. `concrete` names the class behind each abstract one."""

    def walk(kind: Any, tree: Any) -> Any:
        kind = (concrete or {}).get(kind, kind)
        origin, arguments = get_origin(kind), get_args(kind)
        if tree is None:
            return None
        if origin is UnionType:
            (present,) = set(arguments) - {NoneType}
            return walk(present, tree)
        if kind is np.ndarray:
            return arrays[tree]
        if isinstance(kind, type) and is_dataclass(kind):
            hints = get_type_hints(kind)
            return kind(**{name: walk(hints[name], item) for name, item in tree.items()})
        if origin is dict:
            return {name: walk(arguments[1], item) for name, item in tree.items()}
        if origin in (list, tuple):
            return origin(walk(arguments[0], item) for item in tree)
        return tree

    return walk(kind, tree)


def content_key(*values: Any) -> str:
    """A name that changes with any field, name, number or order within the values."""
    tree, arrays = pack(values)
    hashes = [(array.dtype.str, array.shape, _hash(array)) for array in arrays.values()]
    return digest(repr(tree), hashes)


def _hash(array: np.ndarray) -> str:
    if array.dtype == object:  # Its bytes are addresses.
        return digest(array.tolist())
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()
