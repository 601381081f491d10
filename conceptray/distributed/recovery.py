"""What every stage does when Ray fails: ask the store what is left, and go on."""

import os
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager

from conceptray.io import terminal
from conceptray.io.errors import UserError

FRUITLESS_ATTEMPTS = 3


def until_stored[Work: Sized](
    stage: str, work: Work, attempt: Callable[[Work, int], None], left: Callable[[], Work]
) -> None:
    """`attempt` is given the work and the number of setbacks so far. `left` reads the store, and so waits for S3."""
    setbacks = fruitless = 0
    while len(work):
        try:
            with raising_user_errors():
                return attempt(work, setbacks)
        except UserError:
            raise
        except Exception as error:  # A lost node or storage reaches the driver as any of a dozen types.
            before, work = len(work), left()
            setbacks, fruitless = setbacks + 1, fruitless + 1 if len(work) == before else 0
            if fruitless == FRUITLESS_ATTEMPTS:
                raise UserError(
                    f"{stage} failed {fruitless} times in a row, most often for lack of memory or disk. "
                    f"Mend the cause, then run the same command again. Ray says:\n{_without_credentials(error)}"
                ) from None
            terminal.warn(f"A worker was lost, or its storage. {stage} goes on with what the store lacks.")


def _without_credentials(error: Exception) -> str:
    """Ray passes on an S3 server's own text, which can quote them."""
    text = str(error)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        text = text.replace(os.environ.get(name) or name, name)
    return text


@contextmanager
def raising_user_errors() -> Iterator[None]:
    """Ray wraps what a worker raised in errors of its own."""
    try:
        yield
    except Exception as wrapped:
        error: BaseException | None = wrapped
        while error is not None:
            if isinstance(error, UserError) and not hasattr(error, "cause"):
                raise error from None
            failures = getattr(error, "worker_failures", None)
            error = next(iter(failures.values())) if failures else getattr(error, "cause", None) or error.__cause__
        raise
