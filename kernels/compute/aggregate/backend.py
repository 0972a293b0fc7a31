"""What aggregates ask of a backend. `launch.py` and `cpu.py` each supply it."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.compute.keys.keys import Groups


class Spread(NamedTuple):
    """What to make of sums of products."""

    form: int  # such as `state.AS_VARIANCE`
    is_sample: bool
    # The units of the two factors multiply to 2^exponent / divisor.
    exponent: int
    divisor: float


class Fractions(NamedTuple):
    """Which quantiles are wanted. Each is from 0 to 1, and its denominator fits in 63 bits."""

    each: tuple[Fraction, ...] = (Fraction(1, 2),)
    is_list: bool = False
    is_descending: bool = False


class Lists(Protocol):
    """Columns with a list of values for each group. No value is null, and their order is free."""

    def collect(self, groups: Groups, values: Column) -> Column:
        """The values that are not null, by their groups."""

    def flatten(self, lists: Column, groups: Groups | None) -> tuple[Groups, Column]:
        """The values and their groups: those of their lists, or else one for each list."""

    def numbers(self, groups: Groups) -> list[Column]:
        """Each row's group as a key; or no key, if there is only one group."""

    def numbered(self, keys: Sequence[Column], size: int) -> Groups:
        """The groups that such `numbers` stand for."""

    def lengths(self, lists: Column) -> Column: ...

    def quantiles(
        self, lists: Column, order: Any, fractions: Fractions, how: int | None, kind: pa.DataType
    ) -> Column:
        """Values of `kind`, or lists of them. `order` sorts the items within their lists.

        `how` is such as `state.BETWEEN_FLOATS`, or None to pick an item.
        """


class Backend(Protocol):
    """Reduces the values of rows to a state for each group, and turns states into results.

    What finishes a state also gives a fault, such as `state.OVERFLOW`, or 0.
    """

    @property
    def lists(self) -> Lists: ...

    def masked(self, values: Column, masks: Sequence[Column]) -> Column:
        """Null wherever one of the masks is."""

    def nulls(self, rows: int) -> Column:
        """A column of the null type."""

    def fields(self, pairs: Column) -> Sequence[Column]:
        """The children of a struct."""

    def sums(
        self,
        groups: Groups,
        rows: int,
        values: Column | None,
        what: int,
        words: int,
        are_floats: bool,
    ) -> Column:
        """Each group's state, as `state.py` describes it. Without `values`, its count of rows.

        `what` is one of that module's `ADD_` constants, and `words` is the size of a state.
        """

    def products(self, groups: Groups, factors: Sequence[Column], are_states: bool) -> Column:
        """The states of sums of one column, or of the products of two with the same nulls."""

    def extremes(self, groups: Groups, values: Column, is_least: bool) -> Column: ...

    def best_pairs(self, groups: Groups, values: Column, by: Column, is_least: bool) -> Column:
        """A struct of both, from the row with the extreme `by` and then the least value.

        They have the same nulls, and `by` is canonical.
        """

    def counts(self, states: Column) -> Column: ...

    def totals(
        self, states: Column, kind: pa.DataType, are_floats: bool, divisor: float
    ) -> tuple[Column, int]:
        """Sums or, with a `divisor`, averages over it."""

    def spreads(self, sums: Sequence[Column], spread: Spread) -> tuple[Column, int]:
        """From the states of x, y and xy and, for a correlation, of xx and yy."""


def pair_type(values: Column, by: Column) -> pa.DataType:
    return pa.struct({"value": values.type, "by": by.type})
