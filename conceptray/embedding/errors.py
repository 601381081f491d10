"""Faults of an encoder that its callers act on. The driver imports them without torch."""

from conceptray.io.errors import UserError


class GpuFull(UserError):
    """Even one image does not fit in this process's share of the GPU."""


class Overflow(UserError):
    """A vector is not finite."""
