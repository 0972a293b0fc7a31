"""What an output format offers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from tailrace.kernels.columns.table import ENCODED, Fallback, Table
from tailrace.kernels.encode.image import ALL_COLUMNS, FileImage, Unencodable
from tailrace.kernels.encode.writer import TableWriter, encoded_pieces
from tailrace.kernels.errors import DeviceMemoryError, UsageError
from tailrace.kernels.runtime import stopwatch

Piece: TypeAlias = FileImage | bytes | pa.Buffer


class Encoded(NamedTuple):
    """A whole encoded file that has yet to be written. It shares no memory with its table."""

    pieces: Sequence[Piece]
    escaped_cells: int = 0
    fallbacks: Sequence[Fallback] = ()

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.pieces))

    def write(self, path: Path) -> None:
        """Writes the file. Any thread may call this."""
        with stopwatch.stage("write"), path.open("wb") as file:
            for piece in self.pieces:
                if isinstance(piece, FileImage):
                    file.flush()
                    piece.write(file.fileno())
                else:
                    file.write(piece)


class Format(Protocol):
    """How the parts of an output are stored."""

    def storable(self, schema: pa.Schema) -> pa.Schema:
        """Returns the schema as it will be stored, or raises UsageError for an unfit type."""

    def encode(self, table: Table, backend: str) -> Encoded:
        """Encodes a table, which is on the device of `backend` unless it did not fit there."""

    def read(self, path: Path, schema: pa.Schema) -> pa.Table: ...


def encode_where_possible(
    name: str,
    table: Table,
    backend: str,
    new_writer: Callable[[], TableWriter],
    on_host: Callable[[pa.Table], Sequence[Piece]],
) -> Encoded:
    """Encodes with the format's kernels if it can, and otherwise on the host as a fallback."""
    column, reason = ALL_COLUMNS, "the device had too little memory"
    with stopwatch.stage("encode"):
        try:
            if table.device:
                return Encoded(list(encoded_pieces(new_writer(), table)))
        except Unencodable as refusal:
            column, reason = refusal.column, refusal.reason
        except DeviceMemoryError:
            pass
        fallbacks = [] if backend == "cpu" else [Fallback(column, name + ENCODED, reason)]
        return Encoded(on_host(downloaded(table)), fallbacks=fallbacks)


def downloaded(table: Table) -> pa.Table:
    """Downloads a table for a format that encodes on the host, and times that."""
    with stopwatch.stage("download"):
        return table.to_arrow()


def cannot_hold(name: str, field: pa.Field, cause: str) -> UsageError:
    return UsageError(
        f"output: {name} cannot hold column {field.name!r} of {field.type} ({cause}); leave it out"
    )
