"""Files that workers have written, and that are not yet part of an output."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from tailrace.kernels.storage.durable import flush, writing


class DraftStore(Protocol):
    """The folder in which a run's workers write files, until the driver gives them their names."""

    def new(self) -> AbstractContextManager[Path]:
        """Gives a local path to write to. The draft has the same file name in the store."""

    def keep(self, draft: Path) -> int:
        """Makes a written draft durable, and returns its size. Call it within `new`."""


class Drafts(NamedTuple):
    """Drafts on a file system that the workers share with the driver."""

    folder: Path
    output: Path  # errors name this folder

    @contextlib.contextmanager
    def new(self) -> Iterator[Path]:
        # A task may run twice, so each attempt has a draft of its own.
        draft = self.folder / f"{uuid.uuid4().hex}.tmp"
        with writing(self.output):
            if not self.folder.is_dir():
                raise OSError("a worker cannot see it; all must share this file system")
            try:
                yield draft
            except BaseException:
                draft.unlink(missing_ok=True)
                raise

    def keep(self, draft: Path) -> int:
        return flush(draft)
