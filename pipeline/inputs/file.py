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

    file: InputFile  # pinned to the version that was surveyed; this is the one to load from
    ranges: Sequence[range]  # the rows to read
    extent: Extent
    bytes_skipped: int

    @classmethod
    def of_nothing(cls, file: InputFile, bytes_skipped: int) -> Survey:
        return cls(file, [], Extent.unchunked(0, 0), bytes_skipped)


class Decoding(NamedTuple):
    """What `tailrace.read` may ask of a load, beside what a job does."""

    dispatch: str = "auto"
    dictionaries: bool = False  # only for a schema with the file's own types
    is_last: bool = False  # no later load goes on from where this one ends


FOR_JOBS = Decoding()


class InputFile(ABC):
    """What each format offers: a survey on the driver, and rows on a worker.

    A `schema` that its methods take has some of its columns, perhaps in wider types.
    """

    location: Location
    schema: pa.Schema
    num_rows: int
    int96_columns: Set[str] = frozenset()  # of Parquet's old timestamps
    may_sample = True  # whether a survey may decode some rows, to estimate their size
    has_statistics = False  # to prune by. Such a survey is worth remembering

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
        """Those rows, in pieces of about PIECE_BYTES."""

    def bytes_skipped(self, schema: pa.Schema, rows: range, conditions: Sequence[Program]) -> int:
        """As a survey's, for only those rows."""
        return 0

    def statistics(self, name: str) -> Statistics | None:
        """What its footer says of a column, if that is quick to find."""
        return None

    def stripe_starts(self) -> Ints | None:
        """The rows at which a read on a device can start cheaply; None if the CPU decodes it."""
        return None

    def pinned_on(self, when: tuple[str, int]) -> Self:
        """A copy, for a file that was found unchanged then."""
        file, place = object.__new__(type(self)), self.location
        vars(file).update(vars(self))
        file.location = Location(place.path, place.storage_options, place.version, when)
        return file

    def in_microseconds(self) -> InputFile:
        """The same file, with its `int96_columns` in a unit that reaches all ordinary years."""
        return self

    def doubts(self, schema: pa.Schema) -> Iterator[tuple[str, str]]:
        """The columns that would lose digits or text in those types, each with a warning."""
        return iter(())

    def advice(self, problem: str) -> str:
        """More lines for the message of a step that does not fit this file's columns."""
        return ""

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        """What is read inside is of the pinned version, and an error names the file."""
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
    """The schema, but for the columns that the table has as dictionaries."""
    coded = {field.name: field for field in table.schema if pa.types.is_dictionary(field.type)}
    return pa.schema(coded.get(field.name, field) for field in schema) if coded else schema


def estimated_row_bytes(schema: pa.Schema, stored_row_bytes: float) -> float:
    return float(row_bytes_rule(schema)(stored_row_bytes))


def row_bytes_rule(schema: pa.Schema) -> Callable[[Any], Any]:
    """As `estimated_row_bytes`, for a number or for an array of them."""
    widths = [fixed_width(kind) for kind in schema.types]
    varying = sum(width is None for width in widths)
    fixed = sum(width or 0 for width in widths)
    growth, overhead = _ASSUMED_COMPRESSION * bool(varying), _ASSUMED_OVERHEAD_BYTES * varying
    return lambda stored: fixed + (growth * stored + overhead)


def next_piece_rows(rows: int, nbytes: int) -> int:
    """For data whose decoded size is unknown, after a piece of that many rows and bytes."""
    return max(min(4 * rows, rows * PIECE_BYTES // max(nbytes, 1)), 1)


def fixed_width(kind: pa.DataType) -> float | None:
    """In bytes; None if its values vary in size."""
    if pa.types.is_fixed_size_list(kind):
        item = fixed_width(kind.value_type)
        return item and item * kind.list_size
    try:
        return float(kind.bit_width / 8)
    except ValueError:
        return None
