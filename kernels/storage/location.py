"""Where a file is, and which version of it a job reads.

Files are read in many pieces and by many processes. Each reader checks afterwards that the file is
still the version that was pinned at the start, so that no result mixes two.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.kernels.errors import FileError
from tailrace.kernels.storage.urls import (
    filesystem,
    is_url,
    remote_info,
    storage_errors,
    without_secrets,
)

_REVISION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "mtime", "CRC")
# If a store's mark of a change is weak, a file is also identified by this many bytes at each end.
# If there is no mark, a small file is identified by all its bytes.
_END_BYTES = 32 << 10
_SMALL_BYTES = 8 << 20


class Version(NamedTuple):
    """What changes when a file does."""

    size: int
    mark: int | str  # a local file's time of modification, or what its store gives
    touched_at: int = 0  # a local file's ctime, which no program can set back
    digest: str = ""  # a hash of some of its bytes, where the mark is weak or missing

    @classmethod
    def of(cls, status: os.stat_result) -> Version:
        """The version of a local file."""
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def here_and_now() -> tuple[str, int]:
    """This machine's name and the time, as `Location.pinned_on` holds them."""
    return os.uname().nodename, time.time_ns()


@dataclass(frozen=True)
class Location:
    """A path or a URL, and perhaps the version that must be read. Its `str` leaves out secrets."""

    path: str
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    version: Version | None = None
    # The machine on which the version was pinned, and when.
    pinned_on: tuple[str, int] = field(default=("", 0), compare=False)

    def __str__(self) -> str:
        return without_secrets(self.path)

    def pinned(self) -> Location:
        """A copy that is pinned to the version that the file has now."""
        when = here_and_now()
        version = self._current_version()
        if version.mark == "" and version.size > _SMALL_BYTES:
            problem = "its store gives no ETag or time, so a change during the read may go unseen"
            warnings.warn(f"{self}: {problem}", stacklevel=2)
        return dataclasses.replace(self, version=version, pinned_on=when)

    def pinned_again(self) -> Location:
        """Pins the file for a later run, and raises if it is no longer the version that was pinned.

        A new link to the file, or a new owner, does not count as a change.
        """
        again = self.pinned()
        assert self.version
        assert again.version
        if again.version._replace(touched_at=0) != self.version._replace(touched_at=0):
            raise self.changed()
        return again

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Whatever is read inside is of the pinned version, or else this raises."""
        try:
            yield
        except Exception:
            self.require_pinned()  # a change would be the true cause
            raise
        self.require_pinned()

    def changed(self) -> FileError:
        return FileError(f"{self}: it has changed since it was opened; scan or run it again")

    def revision(self) -> tuple[int, int | str]:
        """The size, and the best mark of a change that its store gives. Outputs record it."""
        if not is_url(self.path):
            return self._current_version()[:2]
        info = remote_info(self.path, self.storage_options)
        return info["size"], next((str(info[key]) for key in _REVISION_KEYS if key in info), "")

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Opens the file. Whatever goes wrong inside becomes an error that names it."""
        with storage_errors(self.path), self.stream() as stream:
            yield stream

    def stream(self) -> pa.NativeFile:
        """As `open`, for a caller that words the errors itself."""
        if is_url(self.path):
            store, path = filesystem(self.path, self.storage_options)
            # Formats ask for what they need, so reading ahead would only fetch what they skip.
            return pa.PythonFile(store.open(path, cache_type="none"), "r")
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise FileError(f"{self}: it is not a regular file")
        return pa.OSFile(os.fsencode(self.path))

    def require_pinned(self) -> None:
        """Raises if the file is no longer the pinned version."""
        assert self.version
        now, (machine, pinned_at) = self._current_version(), self.pinned_on
        # Another machine may have a copy of its own, which must be older than the run.
        is_copy = machine != os.uname().nodename and 0 < now.touched_at < pinned_at
        if now != self.version and not (is_copy and now.size == self.version.size):
            raise self.changed() from None

    def _current_version(self) -> Version:
        if not is_url(self.path):
            with storage_errors(self.path):
                return Version.of(os.stat(self.path))
        info = remote_info(self.path, self.storage_options)
        size, key = info["size"], next((key for key in _REVISION_KEYS if info.get(key)), None)
        if key not in (None, "Last-Modified"):  # HTTP's time is in whole seconds
            return Version(size, str(info[key]))
        digest = self._digest(size, is_whole=key is None and size <= _SMALL_BYTES)
        return Version(size, str(info[key]) if key else "", digest=digest)

    def _digest(self, size: int, is_whole: bool) -> str:
        with self.open() as stream:
            data = stream.read(size if is_whole else _END_BYTES)
            if len(data) < size:
                # A server without ranges gives only the start.
                with contextlib.suppress(ValueError):
                    data += stream.read_at(_END_BYTES, max(size - _END_BYTES, 0))
        return hashlib.sha256(data).hexdigest()
