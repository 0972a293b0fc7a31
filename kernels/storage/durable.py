"""Files that appear whole, and survive a power cut."""

from __future__ import annotations

import contextlib
import errno
import os
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from tailrace.kernels.errors import WriteError


@contextlib.contextmanager
def writing(where: object) -> Iterator[None]:
    """Turns a failure of the system or of PyArrow into a `WriteError` that names the place."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        if isinstance(error, MemoryError):
            raise
        raise WriteError(f"{where}: {getattr(error, 'strerror', None) or error}") from None


def flush(path: Path) -> int:
    """Forces a file or a folder to storage, and returns its size.

    Network file systems may report a full disk only now.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
                raise
        return os.fstat(descriptor).st_size
    finally:
        os.close(descriptor)


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc


@contextlib.contextmanager
def atomically(path: Path, drafts: Path | None = None) -> Iterator[Path]:
    """Gives a temporary path to write to, which is flushed and renamed to `path` on success."""
    draft = (drafts or path.parent) / f".{path.name}.{uuid.uuid4().hex}.tmp"
    with writing(path):
        try:
            yield draft
            flush(draft)
            draft.replace(path)
            flush(path.parent)
        finally:
            draft.unlink(missing_ok=True)
