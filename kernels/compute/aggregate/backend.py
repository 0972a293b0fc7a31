"""What aggregates ask of a backend. `launch.py` and `cpu.py` each supply it."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.compute.keys.keys import Groups


class Spread(NamedTuple):
    """How to turn sums of products into a variance, deviation, covariance or correlation."""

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
    """Operations on columns with a list for each group. The lists hold no nulls, in any order."""

    def collect(self, groups: Groups, values: Column) -> Column:
        """Collects the values that are not null into a list for each group."""

    def flatten(self, lists: Column, groups: Groups | None) -> tuple[Groups, Column]:
        """Returns the items' groups and the items. Without `groups`, each list is a group."""

    def numbers(self, groups: Groups) -> list[Column]:
        """Returns each row's group number as a key column, or no column if there is one group."""

    def numbered(self, keys: Sequence[Column], size: int) -> Groups:
        """Turns key columns that came from `numbers` back into groups."""

    def lengths(self, lists: Column) -> Column: ...

    def quantiles(
        self, lists: Column, order: Any, fractions: Fractions, how: int | None, kind: pa.DataType
    ) -> Column:
        """Returns each list's quantiles as `kind`. `order` sorts the items within their lists.

        `how` is one of the `BETWEEN_` constants of `state.py`, or None to pick an item as it is.
        """


class Backend(Protocol):
    """Reduces the values of rows to a state for each group, and turns states into results.

    A method that turns states into results also returns a fault, such as `state.OVERFLOW`, or 0.
    """

    @property
    def lists(self) -> Lists: ...

    def masked(self, values: Column, masks: Sequence[Column]) -> Column:
        """Returns the values with a null wherever one of the masks is null."""

    def nulls(self, rows: int) -> Column:
        """Returns a column of the null type."""

    def fields(self, pairs: Column) -> Sequence[Column]:
        """Returns the children of a struct."""

    def sums(
        self,
        groups: Groups,
        rows: int,
        values: Column | None,
        what: int,
        words: int,
        are_floats: bool,
    ) -> Column:
        """Returns each group's sum as a state of `state.py`. Without `values`, it counts rows.

        `what` is one of that module's `ADD_` constants, and `words` is the size of a state.
        """

    def products(self, groups: Groups, factors: Sequence[Column], are_states: bool) -> Column:
        """Returns the states of one column's sums, or of the products of two with equal nulls."""

    def extremes(self, groups: Groups, values: Column, is_least: bool) -> Column: ...

    def best_pairs(self, groups: Groups, values: Column, by: Column, is_least: bool) -> Column:
        """Returns each group's row with the extreme `by`, as a struct of its value and its `by`.

        The least value wins a tie. Both columns must have the same nulls, and `by` must be
        canonical.
        """

    def counts(self, states: Column) -> Column: ...

    def totals(
        self, states: Column, kind: pa.DataType, are_floats: bool, divisor: float
    ) -> tuple[Column, int]:
        """Turns states into sums or, if `divisor` is not 0, into averages divided by it."""

    def spreads(self, sums: Sequence[Column], spread: Spread) -> tuple[Column, int]:
        """Finishes the states of x, y and xy and, for a correlation, of xx and yy."""


def pair_type(values: Column, by: Column) -> pa.DataType:
    return pa.struct({"value": values.type, "by": by.type})
