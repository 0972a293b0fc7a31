"""One input file, in any format. The driver opens it, and workers get it with each partition."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, NamedTuple, Self

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.expressions.pruning import Statistics
from tailrace.kernels.errors import DataError, FileError
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import naming
from tailrace.pipeline.inputs.partitions import Extent

# The decoded size that a piece of a stream aims for.
PIECE_BYTES = 32 << 20
# Few formats say how large their strings and lists are when decoded.
_ASSUMED_COMPRESSION = 4
_ASSUMED_OVERHEAD_BYTES = 16


class Survey(NamedTuple):
    """What a file's metadata tells the driver about reading some of its columns."""

    file: InputFile  # it is pinned to the version that was surveyed, so loads must use it
    ranges: Sequence[range]  # the rows to read
    extent: Extent
    bytes_skipped: int

    @classmethod
    def of_nothing(cls, file: InputFile, bytes_skipped: int) -> Survey:
        return cls(file, [], Extent.unchunked(0, 0), bytes_skipped)


class Decoding(NamedTuple):
    """The options of a load that only `tailrace.read` sets. Jobs use the defaults, `FOR_JOBS`."""

    dispatch: str = "auto"
    # Keep dictionary encoding; the schema must have the file's own types.
    dictionaries: bool = False
    is_last: bool = False  # no later load goes on from where this one ends


FOR_JOBS = Decoding()


class InputFile(ABC):
    """One open file. The driver calls `survey`, and workers `load` the rows that it leaves.

    Each format has a subclass. A `schema` that a method takes has some of the file's columns,
    perhaps in wider types.
    """

    location: Location
    schema: pa.Schema
    num_rows: int
    int96_columns: Set[str] = frozenset()  # the columns that have Parquet's old timestamps
    may_sample = True  # whether a survey may decode some rows, to estimate their size
    has_statistics = False  # if so, filters can prune it, and a survey is worth remembering

    @abstractmethod
    def survey(self, schema: pa.Schema, conditions: Sequence[Program]) -> Survey: ...

    @abstractmethod
    def load(
        self,
        device: Device | None,
        schema: pa.Schema,
        ranges: Sequence[range],
        how: Decoding = FOR_JOBS,
    ) -> Table: ...

    @abstractmethod
    def stream(self, schema: pa.Schema, rows: range) -> Iterator[pa.Table]:
        """Yields those rows in host memory, in pieces of about PIECE_BYTES."""

    def bytes_skipped(self, schema: pa.Schema, rows: range, conditions: Sequence[Program]) -> int:
        """Returns the bytes that statistics would save in a read of just those rows."""
        return 0

    def statistics(self, name: str) -> Statistics | None:
        """Returns what the footer says of a column, if that is quick to find."""
        return None

    def stripe_starts(self) -> Ints | None:
        """Returns the rows at which a device can start a read cheaply; None if the CPU reads."""
        return None

    def cheap_cuts(self, schema: pa.Schema, least_rows: int) -> list[int]:
        """Inner rows, at least `least_rows` apart, where a read can end and another begin.

        Those two reads then have few stored bytes of these columns in common.
        """
        return []

    def pinned_on(self, when: tuple[str, int]) -> Self:
        """Returns a copy which notes the host and time at which the file was found unchanged."""
        file, place = object.__new__(type(self)), self.location
        vars(file).update(vars(self))
        file.location = Location(place.path, place.storage_options, place.version, when)
        return file

    def in_microseconds(self) -> InputFile:
        """Returns the same file, with its `int96_columns` in a unit that reaches ordinary years."""
        return self

    def doubts(self, schema: pa.Schema) -> Iterator[tuple[str, str]]:
        """Yields the name of each column that would lose digits or text, with a warning."""
        return iter(())

    def advice(self, problem: str) -> str:
        """Returns lines to add to the message of a step that does not fit this file's columns."""
        return ""

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        """Raises if the file changes from its pinned version, and names it in any error."""
        with self.location.unchanged(), self._named():
            yield

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        try:
            with naming(str(self.location)):
                yield
        except DataError as error:
            raise FileError(f"{self.location}: {error}") from None


def with_dictionaries(schema: pa.Schema, table: Table) -> pa.Schema:
    """Returns the schema, with the table's own type for each column that is a dictionary there."""
    coded = {field.name: field for field in table.schema if pa.types.is_dictionary(field.type)}
    return pa.schema(coded.get(field.name, field) for field in schema) if coded else schema


def estimated_row_bytes(schema: pa.Schema, stored_row_bytes: float) -> float:
    return float(row_bytes_rule(schema)(stored_row_bytes))


def row_bytes_rule(schema: pa.Schema) -> Callable[[Any], Any]:
    """Returns a function from a row's stored bytes to its likely decoded bytes. It takes arrays."""
    widths = [fixed_width(kind) for kind in schema.types]
    varying = sum(width is None for width in widths)
    fixed = sum(width or 0 for width in widths)
    growth, overhead = _ASSUMED_COMPRESSION * bool(varying), _ASSUMED_OVERHEAD_BYTES * varying
    return lambda stored: fixed + (growth * stored + overhead)


def next_piece_rows(rows: int, nbytes: int) -> int:
    """Chooses the rows of a stream's next piece, after one of that many rows and bytes."""
    return max(min(4 * rows, rows * PIECE_BYTES // max(nbytes, 1)), 1)


def fixed_width(kind: pa.DataType) -> float | None:
    """Returns the bytes that a value takes, or None if values vary in size."""
    if pa.types.is_fixed_size_list(kind):
        item = fixed_width(kind.value_type)
        return item and item * kind.list_size
    try:
        return float(kind.bit_width / 8)
    except ValueError:
        return None
