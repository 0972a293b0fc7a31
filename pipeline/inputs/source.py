"""What a plan needs of any input."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.expressions.program import Program
from tailrace.pipeline.inputs.partitions import Sizing

# An executor's reference to a table on a worker. The table lives for as long as its handle does.
Handle: TypeAlias = Any


class Partition(Protocol):
    """Some consecutive rows of an input, which a task loads whole. Its `str` names it in errors."""

    @property
    def rows(self) -> int: ...

    @property
    def nbytes(self) -> int:
        """An estimate of the partition's decoded size."""

    @property
    def span(self) -> range:
        """The partition's rows within what `sent` gives."""

    @property
    def handle(self) -> Handle | None:
        """The table that has its rows, if a worker holds one already."""

    def can_share_task(self, other: Any) -> bool:
        """Whether one task may load both without taking data from another worker."""

    def then(self, following: Any) -> Partition | None:
        """Returns this and the following partition as one, if one read can serve both."""

    def cut(self) -> Any:
        """Returns the partition's place as JSON, from which `Selection.restored` makes it again."""

    def place(self) -> dict[str, Any]:
        """Returns the `path`, `start` and `stop` by which a report lists the partition."""

    def sent(self, put: Callable[[Table], Handle]) -> Any:
        """Returns what its task is given: something with a `load` method, or a table's handle."""


class Remainder(NamedTuple):
    """What an incremental run reads, by the files' paths: first some cuts, and then whole files."""

    cuts: Sequence[tuple[str, Sequence[Sequence[int]]]]  # each is a path, and ranges of its rows
    files: Sequence[str]


class Selection(NamedTuple):
    """The columns and rows of a source that a job reads, before they are cut into partitions."""

    schema: pa.Schema
    rows: int
    bytes_skipped: int
    # This cuts the rows. Except for a remainder it gives at least one partition, to carry the
    # schema.
    partitions: Callable[[Sizing], Sequence[Partition]]
    # This gives the partitions of an earlier run, from their cuts. Only files can be resumed.
    restored: Callable[[Sequence[Any]], Sequence[Partition]] = lambda cuts: ()
    unreadable: Mapping[str, str] = {}  # the files that were skipped, and why
    left_out: Mapping[str, str] = {}  # data in the input's folders that is no part of it, and why
    doubts: Sequence[str] = ()  # warnings of columns whose inferred types lose something
    only: Callable[[Remainder], Selection] | None = None  # it selects a part of the files


class Source(Protocol):
    """Files, a table in this process, or partitions that workers hold."""

    @property
    def schema(self) -> pa.Schema: ...

    def select(self, names: Sequence[str], conditions: Sequence[Program]) -> Selection:
        """Selects those columns. It may leave out rows in which a condition cannot be true."""


def selected(schema: pa.Schema, names: Sequence[str] | None, owner: str) -> pa.Schema:
    if names is None:
        return schema
    known = Names(schema.names)
    return pa.schema(schema.field(known.index(name, owner)) for name in names)
