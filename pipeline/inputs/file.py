"""One input file, in any format. The driver opens it, and workers get it with each partition."""

from __future__ import annotations

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.concat import concat_arrow
from tailrace.kernels.columns.conform import conformed_arrow
from tailrace.kernels.columns.ranges import flagged
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.urls import filesystem, is_url, storage_errors, without_secrets
from tailrace.pipeline.inputs.partitions import Extent

# Nothing in a file's metadata says how large its strings and lists are when decoded.
_ASSUMED_COMPRESSION = 4
_ASSUMED_OVERHEAD_BYTES = 16
_REVISION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "mtime", "CRC")


@dataclass(frozen=True)
class Location:
    """A path or a URL. Its `str` leaves out any secrets."""

    path: str
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return without_secrets(self.path)

    def stamp(self) -> tuple[int, int]:
        """The size and, for a local file, when it was last changed."""
        with self.open() as stream:
            return stream.size(), 0 if is_url(self.path) else os.stat(self.path).st_mtime_ns

    def revision(self) -> tuple[int, int | str]:
        """The size, and the best mark of a change that its store gives."""
        with storage_errors(self.path):
            if not is_url(self.path):
                status = os.stat(self.path)
                return status.st_size, status.st_mtime_ns
            store, path = filesystem(self.path, self.storage_options)
            info = store.info(path)
        return info["size"], next((str(info[key]) for key in _REVISION_KEYS if key in info), "")

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Whatever goes wrong inside becomes an error that names the file."""
        with storage_errors(self.path):
            if is_url(self.path):
                store, path = filesystem(self.path, self.storage_options)
                # Formats ask for what they need, so reading ahead would only fetch what they skip.
                stream = pa.PythonFile(store.open(path, cache_type="none"), "r")
            elif os.path.exists(self.path) and not os.path.isfile(self.path):
                raise FileError(f"{self}: it is not a regular file")
            else:
                stream = pa.OSFile(self.path)
            with stream:
                yield stream


class Survey(NamedTuple):
    """What a file's metadata tells the driver about reading some of its columns."""

    ranges: Sequence[range]  # the rows to read
    extent: Extent
    bytes_skipped: int


class InputFile(ABC):
    """What each format offers: a survey on the driver, and rows on a worker."""

    location: Location
    schema: pa.Schema
    types_are_inferred = False

    @abstractmethod
    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        """For reading some of its columns, which `schema` has."""

    @abstractmethod
    def load(self, device: Device | None, schema: pa.Schema, ranges: Sequence[range]) -> Table: ...

    @abstractmethod
    def stream(self, schema: pa.Schema) -> Iterator[pa.Table]:
        """All its rows, a bounded part at a time."""

    def changed(self) -> FileError:
        return FileError(
            f"{self.location}: it has changed since it was opened; scan or run it again"
        )


class HostFile(InputFile):
    """A file that PyArrow reads, in blocks: row groups, record batches or runs of lines."""

    block_rows: Ints

    def __init__(self, location: Location) -> None:
        self.location = location
        self._size, self._changed_at = location.stamp()

    @abstractmethod
    def _blocks(self, schema: pa.Schema, wanted: Sequence[int]) -> Iterator[pa.Table]:
        """The rows of those blocks, in tables of any size. There is at least one column."""

    @abstractmethod
    def _block_bytes(self, schema: pa.Schema) -> Ints:
        """What it takes to read those columns from each block."""

    def _statistics(self, names: set[str]) -> dict[str, Statistics]:
        """Those columns' statistics, with a zone for each block that has rows."""
        return {}

    @property
    def _block_starts(self) -> Ints:
        starts: Ints = np.cumsum(self.block_rows) - self.block_rows
        return starts

    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey:
        if self.location.stamp() != (self._size, self._changed_at):
            raise self.changed()
        rows, is_read = int(self.block_rows.sum()), self.block_rows > 0
        if conditions and rows:
            names = {name for program in conditions for name in program.columns}
            starts, is_possible = possible_zones(
                conditions, self._statistics(names & {*schema.names})
            )
            is_read &= is_possible[np.searchsorted(starts, self._block_starts, "right") - 1]
        stored, kept = self._block_bytes(schema), self.block_rows[is_read]
        row_bytes = estimated_row_bytes(schema, stored.sum() / max(rows, 1))
        extent = Extent(int(kept.sum()), row_bytes, np.cumsum(kept) - kept, np.ones_like(kept))
        skipped = stored[~is_read & (self.block_rows > 0)].sum()
        return Survey(flagged(self._block_starts, is_read, rows), extent, int(skipped))

    def load(self, device: Device | None, schema: pa.Schema, ranges: Sequence[range]) -> Table:
        if not schema.names:
            return Table(device, [], [], sum(map(len, ranges)))
        with stopwatch.stage("read"):
            pieces = [piece for rows in ranges for piece in self._rows(schema, rows)]
        blocks = sorted({block for rows in ranges for block in self._covering(rows)})
        report = ReadReport(bytes_read=int(self._block_bytes(schema)[blocks].sum()))
        with stopwatch.stage("upload" if device else "read"):
            return Table.from_arrow(device, concat_arrow(pieces), report)

    def stream(self, schema: pa.Schema) -> Iterator[pa.Table]:
        return self._rows(schema, range(self.block_rows.sum()))

    def _covering(self, rows: range) -> list[int]:
        starts = self._block_starts
        overlaps = np.maximum(starts, rows.start) < np.minimum(starts + self.block_rows, rows.stop)
        return [int(block) for block in np.flatnonzero(overlaps)]

    def _rows(self, schema: pa.Schema, rows: range) -> Iterator[pa.Table]:
        if not rows:
            return
        if self.location.stamp()[0] != self._size:  # each machine may have a copy of its own
            raise self.changed()
        blocks = self._covering(rows)
        at = int(self._block_starts[blocks[0]])
        for piece in self._blocks(schema, blocks):
            wanted, at = piece[max(rows.start - at, 0) : rows.stop - at], at + len(piece)
            if len(wanted):
                with storage_errors(self.location.path):
                    wanted = conformed_arrow(wanted, schema)
                yield wanted
            if at >= rows.stop:
                return
        raise self.changed()


def estimated_row_bytes(schema: pa.Schema, stored_row_bytes: float) -> float:
    widths = [_width(kind) for kind in schema.types]
    varying = sum(width is None for width in widths)
    fixed = sum(width or 0 for width in widths)
    guess = _ASSUMED_COMPRESSION * stored_row_bytes + _ASSUMED_OVERHEAD_BYTES * varying
    return fixed + (guess if varying else 0)


def _width(kind: pa.DataType) -> float | None:
    if pa.types.is_fixed_size_list(kind):
        item = _width(kind.value_type)
        return item and item * kind.list_size
    try:
        return float(kind.bit_width / 8)
    except ValueError:
        return None
