"""Concept-based melanoma diagnosis from dermoscopy images. Research software, not a medical device."""

from conceptray.api import audit, benchmark, demo, embed, load, open_run
from conceptray.io.errors import UserError
from conceptray.io.version import VERSION

__all__ = ["UserError", "audit", "benchmark", "demo", "embed", "load", "open_run"]
__version__ = VERSION
