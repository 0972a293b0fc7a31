"""What every backend offers for the key columns of a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import storage_type, with_large_offsets
from tailrace.kernels.compute import order
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.device import Device

NO_MATCH = -1


class Groups(NamedTuple):
    """The distinct keys, numbered in no particular order. Two nulls count as equal."""

    size: int
    keys: Sequence[Column]  # with a row for each group
    of_rows: Any  # each row's group, in an array of the backend; None if there is no key


class KeyIndex(NamedTuple):
    """Groups that another table's rows can be looked up in."""

    groups: Groups
    find: Callable[[Any], Any]

    def probe(self, other: Keys) -> Any:
        """Returns each row's group, or NO_MATCH, in an int32 array of the backend.

        As in SQL, a key with a null matches nothing.
        """
        ours, theirs = ([key.type for key in keys] for keys in (self.groups.keys, other.columns))
        if list(map(with_large_offsets, ours)) != list(map(with_large_offsets, theirs)):
            listed = (", ".join(map(str, types)) for types in (theirs, ours))
            raise UsageError("keys of {} cannot be looked up among keys of {}".format(*listed))
        return self.find(other)


class Keys(ABC):
    """Columns of one length, whose values in a row make that row's key.

    They may be of any type that `has_order`, or dictionaries of one, and are made `canonical`.
    """

    def __init__(self, device: Device | None, columns: Sequence[Column], rows: int) -> None:
        self.device, self.columns, self.rows = device, columns, rows

    @abstractmethod
    def group(self) -> Groups:
        """Finds the distinct keys. With no column there is one group, even of no rows."""

    def distinct(self) -> Sequence[Column]:
        """Returns only the groups' keys, which can take less work. It needs a column."""
        return self.group().keys

    @abstractmethod
    def build(self) -> KeyIndex:
        """Groups the rows, and keeps an index for probing. It needs at least one column."""

    def argsort(self) -> Any:
        """Returns the rows' numbers by ascending key, in an array of the backend.

        Nulls come last, and equal keys keep their order.
        """
        return order.argsort(self.device, list(map(order.SortKey, self.columns)), self.rows)

    @abstractmethod
    def in_order(self, table: Table) -> Table:
        """Sorts a table with a row for each of these keys by them. It needs a column."""


def has_order(kind: pa.DataType) -> bool:
    stored = storage_type(kind)
    is_wide = pa.types.is_decimal(stored) or pa.types.is_fixed_size_binary(stored)
    return is_wide or kinds.family(kind) is not kinds.Family.OTHER


def can_be_key(kind: pa.DataType) -> bool:
    """Whether equal values have equal bits. Floats do not, until `Keys` makes them canonical."""
    return has_order(kind) and not pa.types.is_floating(kind)


def is_integral(kind: pa.DataType) -> bool:
    """Whether its values are stored as integers of up to 64 bits."""
    return kinds.family(kind) in kinds.COUNTED and kind.bit_width <= 64
