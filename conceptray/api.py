"""The library. Each function takes its command's options as keywords, with underscores for hyphens."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import os

    import pandas as pd

    from conceptray.finished import Run, RunModel

    type Location = str | os.PathLike[str]
    type Source = Location | pd.DataFrame


def benchmark(dataset: "Source | None" = None, **options: Any) -> "Run":
    """Embed, sweep, fit and report. `methods` may hold objects with scikit-learn's interface."""
    from conceptray.options import from_keywords
    from conceptray.run.benchmark import run_benchmark

    return open_run(run_benchmark(from_keywords("benchmark", dataset, options)).root)


def audit(dataset: "Source | None" = None, **options: Any) -> dict[str, Any]:
    """Count the images, and find leaks, duplicates and shortcuts. Ray is not needed."""
    from conceptray.options import from_keywords
    from conceptray.run.auditing import run_audit

    return run_audit(from_keywords("audit", dataset, options))


def embed(dataset: "Source | None" = None, **options: Any) -> "pd.DataFrame":
    """Fill the store, and give the `id`, `embedding` and `backbone` of each image that could be read."""
    from conceptray.options import from_keywords
    from conceptray.run.embed import run_embed

    return run_embed(from_keywords("embed", dataset, options)).vectors()


def demo(store: "Location | None" = None) -> "pd.DataFrame":
    """The table of the drawn demo set, with the whole path of each image and mask."""
    from conceptray.data.readers.demo import demo_frame
    from conceptray.options import from_keywords
    from conceptray.run.resources import open_store, pinned

    return demo_frame(open_store(pinned(from_keywords("embed", None, {"store": store}))).root)


def open_run(folder: "Location") -> "Run":
    from conceptray.finished import Run

    return Run(folder)


def load(run: "Location", method: str | None = None, backbone: str | None = None) -> "RunModel":
    """Open a finished run's model: by default, the one that its report explains."""
    from conceptray.finished import RunModel

    return RunModel(run, method, backbone)
