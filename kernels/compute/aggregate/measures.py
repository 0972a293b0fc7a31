"""Measures: columns with a state for each group, which can be merged with other such columns.

Each function here makes one kind of measure. It is given the aggregate's arguments or, if
`are_states` is set, one column of its own earlier states to merge.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tailrace.kernels.columns.column import Column
from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.aggregate.backend import Backend
from tailrace.kernels.compute.keys import canonical, keys_of
from tailrace.kernels.compute.keys.keys import Groups


class Input(NamedTuple):
    """What a measure is made from."""

    groups: Groups
    rows: int
    columns: Sequence[Column]
    types: Sequence[pa.DataType]  # the arguments' types, even if the columns are states
    are_states: bool

    @property
    def is_untyped(self) -> bool:
        """Whether an argument has the null type. Its lists and pairs are then plain nulls."""
        return pa.null() in self.types


Accumulate: TypeAlias = Callable[[Backend, Input], Column]


def count(backend: Backend, given: Input) -> Column:
    values = given.columns[0] if given.columns else None
    what = state.ADD_STATES if given.are_states else state.ADD_COUNT
    return backend.sums(given.groups, given.rows, values, what, 1, False)


def total(backend: Backend, given: Input) -> Column:
    are_floats = pa.types.is_floating(given.types[0])
    what = state.ADD_FLOAT if are_floats else state.ADD_EXACT
    what = state.ADD_STATES if given.are_states else what
    return backend.sums(given.groups, given.rows, given.columns[0], what, state.WORDS, are_floats)


def products(backend: Backend, given: Input) -> Column:
    return backend.products(given.groups, given.columns, given.are_states)


def least(backend: Backend, given: Input) -> Column:
    return backend.extremes(given.groups, given.columns[0], is_least=True)


def greatest(backend: Backend, given: Input) -> Column:
    return backend.extremes(given.groups, given.columns[0], is_least=False)


def least_pair(backend: Backend, given: Input) -> Column:
    return _best_pair(backend, given, is_least=True)


def greatest_pair(backend: Backend, given: Input) -> Column:
    return _best_pair(backend, given, is_least=False)


def _best_pair(backend: Backend, given: Input, is_least: bool) -> Column:
    if given.is_untyped:
        return backend.nulls(given.groups.size)
    values, by = backend.fields(given.columns[0]) if given.are_states else given.columns
    return backend.best_pairs(given.groups, values, canonical(by), is_least)


def all_values(backend: Backend, given: Input) -> Column:
    if given.is_untyped:
        return backend.nulls(given.groups.size)
    groups, values = _items(backend, given)
    return backend.lists.collect(groups, values if given.are_states else canonical(values))


def distinct_values(backend: Backend, given: Input) -> Column:
    if given.is_untyped:
        return backend.nulls(given.groups.size)
    lists, (groups, values) = backend.lists, _items(backend, given)
    pairs = keys_of(values.device, [*lists.numbers(groups), values], len(values))
    *numbers, values = pairs.distinct()
    return lists.collect(lists.numbered(numbers, groups.size), values)


def _items(backend: Backend, given: Input) -> tuple[Groups, Column]:
    if given.are_states:
        return backend.lists.flatten(given.columns[0], given.groups)
    return given.groups, given.columns[0]
