"""What a plan needs of any input."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pyarrow as pa

from tailrace.kernels.columns.table import column_index
from tailrace.kernels.compute.expressions.program import Program
from tailrace.pipeline.inputs.partitions import Sizing

if TYPE_CHECKING:
    from distributed import Client


class Partition(Protocol):
    """Its `str` names it in messages."""

    @property
    def rows(self) -> int: ...

    @property
    def nbytes(self) -> int:
        """An estimate of its decoded size."""

    @property
    def span(self) -> range:
        """Its rows within what is sent."""

    @property
    def home(self) -> object:
        """Partitions can share a task if theirs is the same."""

    def then(self, following: Any) -> Partition | None:
        """Both as one, if one read can serve them."""

    def cut(self) -> Any:
        """As JSON, for `Reading.restored`."""

    def place(self) -> dict[str, Any]:
        """The report's path, start and stop."""

    def sent(self, client: Client) -> Any:
        """A task's argument: something with a `load` method, or the future of a table."""


class Reading(NamedTuple):
    schema: pa.Schema
    rows: int
    bytes_skipped: int
    # There is always at least one partition, which carries the schema.
    partitions: Callable[[Sizing], Sequence[Partition]]
    restored: Callable[[Sequence[Any]], Sequence[Partition]] = lambda cuts: ()  # files only
    unreadable: Mapping[str, str] = {}  # the files that were skipped, and why


class Source(Protocol):
    @property
    def schema(self) -> pa.Schema: ...

    def reading(self, names: Sequence[str], conditions: Sequence[Program]) -> Reading:
        """Those columns, leaving out any rows in which a condition cannot be true."""


def selected(schema: pa.Schema, names: Sequence[str] | None, owner: str) -> pa.Schema:
    if names is None:
        return schema
    return pa.schema(schema.field(column_index(schema.names, name, owner)) for name in names)
