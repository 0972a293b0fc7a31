"""Telling a failed read that may succeed next time from one that will not."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tailrace.kernels.errors import FileError, TransientError

Found = TypeVar("Found")

PAUSES = (0.2, 1.0, 4.0)
_NUMBERS = {
    *(errno.EAGAIN, errno.EBUSY, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.EINTR, errno.EIO),
    *(errno.ENETDOWN, errno.ENETUNREACH, errno.EREMOTEIO, errno.ESTALE, errno.ETIMEDOUT),
}
_HTTP_STATUSES = {408, 429, 500, 502, 503, 504}
# These errors of Python, aiohttp, botocore and requests are matched by name, since the last three
# are optional.
_CLASSES = {
    *("ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError"),
    *("HTTPClientError", "IncompleteReadError", "ChunkedEncodingError"),
}


def passing_cause(error: BaseException) -> BaseException | None:
    """The error in a chain of causes that may be temporary, if there is one.

    fsspec reports many failures as a missing file, with the true failure as the cause.
    """
    for link in _chain(error):
        if (
            getattr(link, "errno", None) in _NUMBERS
            or _http_status(link) in _HTTP_STATUSES
            or any(kind.__name__ in _CLASSES for kind in type(link).__mro__)
        ):
            return link
    return None


def with_retries(read: Callable[[], Found], on_retry: Callable[[], None] = lambda: None) -> Found:
    """Calls `read`, and again after growing pauses for as long as its failure may be temporary."""
    for pause in PAUSES:
        try:
            return read()
        except TransientError:
            on_retry()
        time.sleep(pause)
    try:
        return read()
    except TransientError as error:
        raise FileError(f"{error} (tried {len(PAUSES) + 1} times)") from None


def _http_status(error: BaseException) -> int | None:
    """An error's HTTP status, under the names that aiohttp, Azure's client and gcsfs use."""
    found = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next((status for status in found if isinstance(status, int)), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
