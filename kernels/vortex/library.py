"""Calling the vortex-data library."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator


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
