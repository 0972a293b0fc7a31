"""What `tailrace.read` needs of its input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa

    from tailrace.kernels.columns.table import Table
    from tailrace.kernels.compute.expressions.program import Program
    from tailrace.kernels.runtime.device import Device


class Options(NamedTuple):
    """The arguments of `tailrace.read` that say how to read."""

    backend: str
    dispatch: str
    dictionaries: bool
    prune: bool
    storage_options: Mapping[str, Any] | None
    input: Mapping[str, Any]  # other keys of a job's `input`


class Readable(ABC):
    """One open file, or several end to end."""

    name: str  # for messages
    num_rows: int
    column_names: Sequence[str]

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def load(
        self,
        device: Device | None,
        names: Sequence[str] | None,
        rows: range,
        conditions: Sequence[Program],
    ) -> Table:
        """Those columns, or all. It may leave out rows in which a condition cannot be true."""

    def fitted(self, check: Callable[[Readable], object]) -> Readable:
        """Another reading of it, if there is one and this one does not pass the check."""
        return self
