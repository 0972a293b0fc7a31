"""What a format's encoder offers, and how a table is fed to it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import shared_rows
from tailrace.kernels.encode.image import FileImage

# An encoder's scratch space is a few times what it is given. A whole partition always fits.
PIECE_BYTES = 1280 << 20
_ROW_MULTIPLE = 1 << 13


class TableWriter(Protocol):
    """Makes one file of tables of one schema, which are on a device.

    Making one, or appending to it, raises `Unencodable` for what it has no kernel for.
    """

    def append(self, table: Table) -> FileImage:
        """The file's next bytes. It is called at least once, though perhaps without rows."""

    def finish(self) -> bytes:
        """The file's last bytes."""


def encoded_pieces(writer: TableWriter, table: Table) -> Iterator[FileImage | bytes]:
    """The whole file, in order."""
    count = -(-table.nbytes // PIECE_BYTES) or 1
    rows = -(-len(table) // count) or 1
    rows += -rows % _ROW_MULTIPLE if rows > _ROW_MULTIPLE else 0
    for start in range(0, len(table) or 1, rows):
        yield writer.append(shared_rows(table, start, min(start + rows, len(table))))
    yield writer.finish()
