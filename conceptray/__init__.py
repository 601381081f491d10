"""Concept-based melanoma diagnosis from dermoscopy images. Research software, not a medical device."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from conceptray.explain import Explainer

__version__ = "0.3.0"


def load(run: str, method: str = "grounded", backbone: str | None = None) -> "Explainer":
    """Open a finished run's model, to predict, explain and intervene. Ray is not needed."""
    from conceptray.explain import Explainer

    return Explainer(run, method, backbone)
