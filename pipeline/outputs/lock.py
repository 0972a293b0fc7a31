"""A lock that the kernel drops with its process, so that none is ever stale."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from tailrace.kernels.errors import UsageError

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)


def acquire(path: Path, folder: Path) -> contextlib.ExitStack:
    """Takes the lock, or raises a UsageError. Closing the result releases and removes it."""
    while True:
        with contextlib.ExitStack() as stack, contextlib.suppress(FileNotFoundError):
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = stack.enter_context(_locked(path, os.O_CREAT, folder))
            # Its last holder may have removed it meanwhile.
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                stack.callback(path.unlink, missing_ok=True)
                return stack.pop_all()


def require_free(path: Path, folder: Path) -> None:
    with contextlib.suppress(OSError), _locked(path, 0, folder):
        pass


@contextlib.contextmanager
def _locked(path: Path, flags: int, folder: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | flags, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"output.path: another run is writing to {folder}") from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            message = f"the file system of {folder} has no locks; start no second run on it"
            warnings.warn(message, stacklevel=2)
        yield descriptor
    finally:
        os.close(descriptor)
