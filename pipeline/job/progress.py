"""Progress on stderr: a bar on a terminal, and otherwise a plain line now and then."""

from __future__ import annotations

import contextlib
import datetime
import sys
import time
from collections.abc import Iterator, Mapping

from tailrace.pipeline.job.printable import printable
from tailrace.pipeline.job.verbosity import alert, announce, is_quiet, is_verbose

_LINE_SECONDS = 5


class Progress:
    """Counts a run's finished rows. This base class shows only notes and alerts."""

    def __init__(self, total: int = 0, resumed: int = 0) -> None:
        self.total, self.rows = total, resumed
        self._resumed, self._bytes = resumed, 0
        self._counted: set[int] = set()
        self._started = time.monotonic()

    def advance(self, partition_rows: Mapping[int, int], bytes_read: int) -> None:
        """Counts finished partitions. One that is done again, after a worker died, counts once."""
        self.rows += sum(partition_rows[k] for k in partition_rows.keys() - self._counted)
        self._counted.update(partition_rows)
        self._bytes += bytes_read
        self._show()

    def note(self, message: str) -> None:
        announce(printable(message))

    def alert(self, message: str) -> None:
        """A note that is shown even in a quiet run."""
        alert(printable(message))

    def __str__(self) -> str:
        text, done = f"{self.rows:,} of {self.total:,} rows", self.rows - self._resumed
        if not done:
            return text
        seconds = max(time.monotonic() - self._started, 1e-6)
        left = datetime.timedelta(seconds=round((self.total - self.rows) * seconds / done))
        return f"{text}, {rates(done, self._bytes, seconds)}, {left} left"

    def _show(self) -> None:
        pass


class _Lines(Progress):
    """For a log: a line every few seconds, and one at the end."""

    _shown_at = 0.0

    def _show(self) -> None:
        now = time.monotonic()
        if self.rows == self.total or now - max(self._shown_at, self._started) >= _LINE_SECONDS:
            announce(str(self))
            self._shown_at = now


class _LineForEachTask(Progress):
    """For --verbose."""

    def advance(self, partition_rows: Mapping[int, int], bytes_read: int) -> None:
        super().advance(partition_rows, bytes_read)
        first, last = min(partition_rows, default=0), max(partition_rows, default=0)
        which = f"partition {first}" if first == last else f"partitions {first} to {last}"
        announce(f"After {which}: {self}")


class _Bar(Progress):
    """For a terminal."""

    def __init__(self, total: int, resumed: int) -> None:
        import rich.progress  # a run that writes to a log does not pay for this import
        from rich.console import Console

        super().__init__(total, resumed)
        console = Console(stderr=True)
        text = rich.progress.TextColumn("{task.fields[progress]}")
        self.bar = rich.progress.Progress(rich.progress.BarColumn(None), text, console=console)
        self._task = self.bar.add_task("", total=total, completed=resumed, progress=self)

    def _show(self) -> None:
        self.bar.update(self._task, completed=self.rows)


def rates(rows: int, bytes_read: int, seconds: float) -> str:
    speed = rows / seconds
    per_second = f"{speed / 1e6:,.1f} M" if speed >= 1e6 else f"{speed:,.0f}"
    return f"{per_second} rows/s, {bytes_read / seconds / 1e9:,.2f} GB/s"


@contextlib.contextmanager
def showing(total: int, resumed: int, quiet: bool) -> Iterator[Progress]:
    """The kind of progress that suits stderr. An earlier run did `resumed` of the `total` rows."""
    if quiet or is_quiet():
        yield Progress(total, resumed)
    elif is_verbose():
        yield _LineForEachTask(total, resumed)
    elif sys.stderr and sys.stderr.isatty():
        shown = _Bar(total, resumed)
        with shown.bar:
            yield shown
    else:
        yield _Lines(total, resumed)
