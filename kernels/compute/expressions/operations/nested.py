"""Reads inside structs, lists and maps, without copying what lies on the way.

A nested column is a tree of arrays, its *parts*. A nested value is known by its part and its
*position* there: for the column itself the row, for a struct's field the struct's own, and for a
list's item one that is computed from the offsets. So `a.items[2].price` is a chain of "part"s with
one "item_position" among them. A nested value's own term only says whether it is null.

Each operation here takes a nested value, and most take its position next. Its detail is a `Part`,
which `parts.py` replaces before a run: by the array on the host, and by views of it on a device.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.operations import cuda_text
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall, strict_cuda
from tailrace.kernels.compute.expressions.operations.operation import (
    HostFunction,
    Operation,
    always,
)
from tailrace.kernels.compute.expressions.program import Instruction
from tailrace.kernels.compute.expressions.vectors import Vector


class Part(NamedTuple):
    """An array inside a column."""

    column: str
    path: tuple[int, ...] = ()  # the child that is taken at each depth

    def child(self, *steps: int) -> Part:
        return Part(self.column, (*self.path, *steps))


def _view(call: CudaCall, which: int = 0) -> str:
    return f"part_view(table, {call.detail_at}, {which})"


def _read(view: str, kind: pa.DataType, at: str) -> str:
    """Returns C++ that reads a part. The view knows its width, so that stays out of the source."""
    family = kinds.family(kind)
    if family in (Family.NULL, Family.OTHER):
        return "false"
    if family in (Family.TEXT, Family.FLOAT):
        return f"{view}.{'text' if family is Family.TEXT else 'real'}({at})"
    word = f"{view}.word({at})" if kind == pa.uint64() else f"i64({view}.word({at}))"
    if pa.types.is_decimal(kind):
        return f"({view}.width == 16 ? {view}.wide_at({at}) : {word})"
    return word


def _spell_part(call: CudaCall) -> str:
    kind, view, position = call.instruction.type, _view(call), call.arguments[1]
    text = _read(view, kind, f"{position}.x")
    if pa.types.is_decimal(kind) and kinds.family(kind) is Family.EXACT:
        text = cuda_text.checked(text, kind)
    present = f"presence({position}.valid && {view}.is_valid({position}.x))"
    return cuda_text.strictly(kind, call.number, text, [*call.arguments, present])


def _present(arguments: Sequence[Vector]) -> tuple[Any, Any]:
    """Returns, for each row, whether all the arguments are valid, and their fault."""
    valid = functools.reduce(operator.and_, (argument.valid for argument in arguments))
    fault = functools.reduce(np.maximum, (argument.fault for argument in arguments))
    return np.broadcast_to(valid, len(arguments[1].x)), fault


def _part(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
    array, (valid, fault) = item.detail, _present(arguments)
    positions = pa.array(arguments[1].x, mask=~valid)
    if kinds.family(item.type) is not Family.OTHER:
        found = vectors.from_arrow(array.take(positions), item.type, number)
        return found._replace(fault=np.maximum(found.fault, fault))
    if array.null_count:
        valid = np.asarray(array.is_valid().take(positions).fill_null(False))
    return Vector(np.zeros(1, np.int64), valid, fault)


def _over_items(find: Callable[..., Any]) -> HostFunction:
    """Makes the host function of an operation on lists or maps.

    `find` is given the lists and, for each valid row, its first item's position, its number of
    items and any further argument. It returns -1 for a null.
    """

    def host(item: Instruction, arguments: Sequence[Vector], number: int) -> Vector:
        lists, (valid, fault) = item.detail, _present(arguments)
        x, rows = np.full(len(valid), -1), np.flatnonzero(valid)
        if len(rows):
            at = arguments[1].x[rows]
            if pa.types.is_fixed_size_list(lists.type):
                count = np.full(len(at), lists.type.list_size)
                first = (lists.offset + at) * count
            else:
                offsets = np.asarray(lists.offsets)
                first = offsets[at].astype(np.int64)
                count = offsets[at + 1] - first
            others = (other.x.take(rows % len(other.x)) for other in arguments[2:])
            x[rows] = find(lists, first, count, *others)
        return Vector(np.maximum(x, 0), x >= 0, fault)

    return host


def _item_position(lists: pa.Array, first: Any, count: Any, index: Any) -> Any:
    index = index.astype(np.int64)
    place = np.where(index < 0, count + index, index - 1)
    return np.where((place >= 0) & (place < count), first + place, -1)


def _entry_position(maps: pa.Array, first: Any, count: Any, key: Any) -> Any:
    rows = np.repeat(np.arange(len(count)), count)
    entries = np.arange(len(rows)) + (first - np.cumsum(count) + count)[rows]
    keys = maps.values.field(0).take(entries)
    held = vectors.from_arrow(keys, kinds.computed_type(keys.type)).x
    is_text = isinstance(key, pa.Array)
    hits = np.flatnonzero(pc.equal(held, key.take(rows)) if is_text else held == key[rows])
    matched, earliest = np.unique(rows[hits], return_index=True)
    found = np.full(len(count), -1)
    found[matched] = entries[hits[earliest]]
    return found


def _items(call: CudaCall) -> str:
    return f"items_at({_view(call)}, {call.xs[1]})"


def _spell_entry_position(call: CudaCall) -> str:
    key = _read(_view(call, 1), call.types[2], "at")
    return f"entry_position({_items(call)}, [&](i64 at) {{ return {key} == {call.xs[2]}; }})"


def _counting(spell: Callable[[CudaCall], str], host: HostFunction) -> Operation:
    return Operation(
        always(pa.int64()),
        lambda call: f"unless_missing({strict_cuda(spell)(call)})",
        host,
        has_literal_detail=True,
        header="nested.cuh",
    )


OPERATIONS = {
    # The position of a value of a column itself.
    "row": _counting(
        lambda _: "i64(i)",
        lambda item, arguments, _: arguments[0]._replace(x=np.arange(len(item.detail))),
    ),
    # The value at a position of a part that lies inside its first argument.
    "part": Operation(
        None,
        _spell_part,
        _part,
        has_literal_detail=True,
        fault="has a value with more digits than {type} allows",
        header="nested.cuh",
    ),
    "item_count": _counting(
        lambda call: f"{_items(call)}.count", _over_items(lambda lists, first, count: count)
    ),
    # Its third argument counts from 1, or from the end if it is negative.
    "item_position": _counting(
        lambda call: f"item_position({_items(call)}, {call.xs[2]})", _over_items(_item_position)
    ),
    # Its third argument is a key, of the type that the map's keys are computed in.
    "entry_position": _counting(_spell_entry_position, _over_items(_entry_position)),
}
