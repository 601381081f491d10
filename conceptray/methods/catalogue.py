"""The built-in methods, and how `--methods` finds them and the user's own."""

from collections.abc import Sequence
from typing import Any

from conceptray.io.errors import UserError, some
from conceptray.methods.base import Method
from conceptray.methods.covariates_only import CovariatesOnly
from conceptray.methods.custom import Estimator, import_method
from conceptray.methods.grounded.method import Grounded
from conceptray.methods.paper.frozen import Frozen
from conceptray.methods.paper.plain_probe import PlainProbe
from conceptray.methods.paper.projection import Projection
from conceptray.methods.probe import Probe

# The first concept model that a run has is the one that its report features.
METHODS: dict[str, Method] = {
    method.name: method for method in (Grounded(), Projection(), Frozen(), Probe(), PlainProbe(), CovariatesOnly())
}


def find_methods(names: Sequence[str], objects: dict[str, Any]) -> dict[str, Method]:
    """A name is a built-in method's, MODULE:NAME, or that of one of the `objects`."""
    methods: dict[str, Method] = {}
    for name in names:
        if name in objects:
            method = _as_method(name, objects[name])
        elif ":" in name:
            method = _as_method(name.rpartition(":")[2], import_method(name))
        elif name in METHODS:
            method = METHODS[name]
        else:
            raise UserError(f"Unknown method {name!r}. Use {some(METHODS)}, or MODULE:NAME for your own.")
        if method.name in methods or METHODS.get(method.name, method) is not method:
            raise UserError(f"Two methods are called {method.name!r}. Give yours another name.")
        methods[method.name] = method
    return methods


def _as_method(name: str, given: Any) -> Method:
    return given if isinstance(given, Method) else Estimator(name, given)
