"""What a run records of how it was made."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from conceptray.data.study import Study
from conceptray.embedding.plan import Recipe
from conceptray.io.version import VERSION

LIBRARIES = ("ray", "torch", "open_clip_torch", "numpy", "scikit-learn", "pillow")


def provenance(study: Study, recipe: Recipe) -> dict[str, Any]:
    numbers: dict[Any, set[str]] = {}
    for name, (backbone, _) in recipe.vector_tables().items():
        index = recipe.store.table(name).index("numbers")
        numbers.setdefault(backbone, set()).update(index.numbers[index.key.isin(set(study.rows.key))])
    backbones = [
        {"name": own.name, "source": own.source, "revision": own.revision, "numbers": ", ".join(sorted(kinds))}
        for own, kinds in numbers.items()
    ]
    versions = {"conceptray": VERSION, "python": platform.python_version()}
    return {
        "dataset": study.main.name,
        "layout": study.main.layout,
        "synthetic": any(dataset.synthetic for dataset in study.datasets),
        "positive": list(study.classes.index[study.classes]),
        "outlines": recipe.outlines,
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions | {name: version(name) for name in LIBRARIES},
        "backbones": backbones,
    }
