"""Progress on stderr: a bar on a terminal, and otherwise a plain line now and then."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, TextColumn

_LINE_SECONDS = 5


def announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def row_progress(total: int, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the rows of each finished partition."""
    if quiet:
        yield lambda count: None
        return
    console = Console(stderr=True)
    if console.is_terminal:
        rows = TextColumn("{task.completed:,} of {task.total:,} rows")
        with Progress(*Progress.get_default_columns(), rows, console=console) as bar:
            task = bar.add_task("Running", total=total)
            yield lambda count: bar.advance(task, count)
        return
    done, last_line = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        if done == total or time.monotonic() - last_line >= _LINE_SECONDS:
            announce(f"{done:,} of {total:,} rows")
            last_line = time.monotonic()

    yield advance
