"""Progress and notes for the person watching. Results go to standard output, and these to standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True)
LOG_INTERVAL = 15


def note(message: str) -> None:
    console.print(message)


def warn(message: str) -> None:
    console.print(f"Warning: {message}", style="yellow")


@contextmanager
def stage(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work: a bar on a terminal, and an occasional line in a log."""
    started = logged = time.monotonic()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    if not console.is_terminal:
        note(f"{title} ...")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=total)

        def advance(count: int) -> None:
            nonlocal logged
            bar.advance(task, count)
            if not console.is_terminal and time.monotonic() - logged > LOG_INTERVAL:
                logged = time.monotonic()
                note(f"  {bar.tasks[0].completed:,.0f} of {total:,}")

        yield advance
    note(f"{title}: done in {time.monotonic() - started:.1f} s")
