"""How a reader refuses a file that is damaged or past a limit, and says where the trouble is."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.errors import DeviceMemoryError, FileError
from tailrace.kernels.storage.urls import read_error


class Refused(Exception):
    """The file is damaged or past a limit. `naming` adds where."""


class Unsupported(Exception):
    """The file may be sound, but our kernels cannot decode this part of it."""

    def __init__(self, encoding: str, reason: str) -> None:
        super().__init__(encoding, reason)
        self.encoding = encoding
        self.reason = reason


def holds(condition: bool | np.bool_ | NDArray[np.bool_]) -> bool | np.bool_:
    """Whether all the values are true. For short arrays this is much quicker than `all`."""
    return 0 not in condition.tobytes() if isinstance(condition, np.ndarray) else condition


def require(condition: bool | np.bool_ | NDArray[np.bool_], problem: str) -> None:
    if not holds(condition):
        raise Refused(problem)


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
        if isinstance(error, Refused | EOFError):
            raise FileError(f"{where}: {error}") from None
        if isinstance(error, DeviceMemoryError) and not str(error).startswith(self._path):
            raise DeviceMemoryError(f"{where}: {error}") from None
        if isinstance(error, OSError):
            raise read_error(where, error) from None
