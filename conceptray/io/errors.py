"""Faults that the user can mend. They are shown as one message, with no traceback."""

from collections.abc import Iterable


class UserError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class BadImage(UserError):
    """One image or mask can't be used; the rest of the dataset can."""


def some(values: Iterable[object], limit: int = 8) -> str:
    """List values in a message without flooding it."""
    names = [repr(str(value)) for value in values]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
