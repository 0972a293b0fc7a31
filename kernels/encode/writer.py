"""What a format's encoder offers, and how a table is fed to it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import shared_rows
from tailrace.kernels.encode.image import FileImage

# A table is encoded in pieces of this size, since an encoder's scratch space is a few times its
# input. A whole partition always fits in one piece.
PIECE_BYTES = 1280 << 20
_ROW_MULTIPLE = 1 << 13


class TableWriter(Protocol):
    """Encodes tables that are on a device, and have one schema, into one file.

    Creating a writer or appending to it raises `Unencodable` if a column has no kernel.
    """

    def append(self, table: Table) -> FileImage:
        """Returns the file's next bytes. It must be called at least once, even with no rows."""

    def finish(self) -> bytes:
        """Returns the file's last bytes."""


def encoded_pieces(writer: TableWriter, table: Table) -> Iterator[FileImage | bytes]:
    """Yields the bytes of the whole file, in order."""
    count = -(-table.nbytes // PIECE_BYTES) or 1
    rows = -(-len(table) // count) or 1
    rows += -rows % _ROW_MULTIPLE if rows > _ROW_MULTIPLE else 0
    for start in range(0, len(table) or 1, rows):
        yield writer.append(shared_rows(table, start, min(start + rows, len(table))))
    yield writer.finish()
