"""What the reader refuses, and how it says so. docs/vortex.md states these limits."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.errors import DeviceMemoryError, FileError, ZstdError
from tailrace.kernels.runtime.urls import read_error

MAX_DEPTH = 64
MAX_FIELDS = 100_000
MAX_ROWS = 2**40
MAX_CHUNK_VALUES = 2**31 - 1
MAX_SHAPES = 1024
TOO_MANY_SHAPES = f"its chunks have more than {MAX_SHAPES:,} different encoding trees"
MAX_METADATA_BYTES = 1 << 28
MAX_SCALAR_VALUES = 1 << 20
# A few bytes can claim any number of values. This many may be claimed beyond what rows can use.
MAX_UNUSED_VALUES = 1 << 24


class Refused(Exception):
    """The file is damaged or past a limit. `naming` adds where."""


class Unsupported(Exception):
    """The file may be sound, but our kernels cannot decode this part of it."""

    def __init__(self, encoding: str, reason: str) -> None:
        super().__init__(encoding, reason)
        self.encoding = encoding
        self.reason = reason


def holds(condition: bool | np.bool_ | NDArray[np.bool_]) -> bool | np.bool_:
    """Whether all are true. For short arrays this takes a tenth of the time of `all`."""
    return 0 not in condition.tobytes() if isinstance(condition, np.ndarray) else condition


def require(condition: bool | np.bool_ | NDArray[np.bool_], problem: str) -> None:
    if not holds(condition):
        raise Refused(problem)


@contextlib.contextmanager
def library_errors(as_ours: Callable[[str], Exception]) -> Iterator[None]:
    """For calls into vortex-data, whose panics are no Exceptions. `as_ours` gets the cause."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        cause = " ".join(str(error).partition("Backtrace:")[0].split())[:500]
        raise as_ours(cause) from None


class naming:
    """Turn what goes wrong inside into an error that names the file and the column."""

    def __init__(self, path: str, column: str | None = None) -> None:
        self._path, self._column = path, column

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        where = self._path if self._column is None else f"{self._path}, column {self._column!r}"
        if isinstance(error, Refused | ZstdError | EOFError):
            raise FileError(f"{where}: {error}") from None
        if isinstance(error, DeviceMemoryError) and not str(error).startswith(self._path):
            raise DeviceMemoryError(f"{where}: {error}") from None
        if isinstance(error, OSError):
            raise read_error(where, error) from None
