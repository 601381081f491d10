"""Sends the user's classes to workers that can't import them."""

from dataclasses import dataclass
from typing import Any

from conceptray.io.errors import UserError
from conceptray.io.user_code import users_modules


@dataclass(frozen=True)
class Shipped:
    data: bytes

    def open(self) -> Any:
        from ray import cloudpickle

        return cloudpickle.loads(self.data)


def ship(value: Any) -> Shipped:
    """The user's modules travel as their code. Once opened, such classes travel on in that form by themselves."""
    from ray import cloudpickle

    modules = [own for own in users_modules() if own.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return Shipped(cloudpickle.dumps(value))
    except Exception as error:  # Pickling raises whatever the user's objects raise.
        raise UserError(f"Your method can't be sent to Ray's workers: {error}") from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
