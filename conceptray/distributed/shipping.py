"""Sends the user's classes to workers that can't import them."""

from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any

import numpy as np

from conceptray.io.errors import UserError
from conceptray.io.user_code import users_modules


@dataclass(frozen=True)
class Shipped:
    data: bytes
    buffers: list[np.ndarray]  # The arrays' own memory, so that the driver holds no second copy of them.

    def open(self) -> Any:
        from ray import cloudpickle

        writable = [buffer.copy() for buffer in self.buffers]
        return cloudpickle.loads(self.data, buffers=writable)


def ship(value: Any) -> Shipped:
    """The user's modules travel as their code. Once opened, such classes travel on in that form by themselves."""
    from ray import cloudpickle

    modules = [own for own in users_modules() if own.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        buffers = list[PickleBuffer]()
        data = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        return Shipped(data, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])
    except Exception as error:  # Pickling raises whatever the user's objects raise.
        raise UserError(f"Your method can't be sent to Ray's workers: {error}") from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
