"""Gives a program the parts of nested columns that it reads, and gathers its nested results.

operations/nested.py explains parts and positions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeAlias, cast

import pyarrow as pa

from tailrace.kernels.columns import take
from tailrace.kernels.columns.column import DeviceColumn, HostColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import offset_width, storage_type
from tailrace.kernels.compute import views
from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.operations.nested import Part
from tailrace.kernels.compute.expressions.program import Instruction, Program
from tailrace.kernels.runtime.device import Device

Options = ParamSpec("Options")
HostRun: TypeAlias = Callable[[Program, pa.Table], list[pa.Array]]
DeviceRun: TypeAlias = Callable[Concatenate[Device, Program, Table, Options], list[DeviceColumn]]


def on_host(run: HostRun) -> HostRun:
    """Lets `run`, which knows only flat values, take programs that reach into nested columns."""

    @functools.wraps(run)
    def reaching(program: Program, table: pa.Table) -> list[pa.Array]:
        if not reaches_inside(program):
            return run(program, table)

        def array_of(part: Part) -> pa.Array:
            array = _decoded(vectors.whole(table[part.column]))
            for step in part.path:
                array = getattr(array, "storage", array)
                array = _decoded(
                    array.field(step) if pa.types.is_struct(array.type) else array.values
                )
            return array

        def detail(part: Part) -> pa.Array:
            array = array_of(part)
            return getattr(array, "storage", array)

        def gathered(part: Part, positions: pa.Array) -> pa.Array:
            # A `HostColumn` mends the arrays that PyArrow takes the wrong rows of.
            return HostColumn(pa.chunked_array([array_of(part)])).to_arrow().take(positions)

        flat, nested = _flattened(program, detail)
        pairs = zip(nested, run(flat, table), strict=True)
        return [gathered(part, result) if part else result for part, result in pairs]

    return reaching


def on_device(run: DeviceRun[Options]) -> DeviceRun[Options]:
    """Does for a device's `run` what `on_host` does for the host's."""

    @functools.wraps(run)
    def reaching(
        device: Device,
        program: Program,
        table: Table,
        /,
        *rest: Options.args,
        **named: Options.kwargs,
    ) -> list[DeviceColumn]:
        if not reaches_inside(program):
            return run(device, program, table, *rest, **named)
        held: dict[Part, DeviceColumn] = {}  # this keeps decoded dictionaries alive for the kernel
        column_of = functools.partial(_device_part, table, held)

        def detail(part: Part) -> tuple[int, ...]:
            words = _view_words(column_of(part))
            if pa.types.is_map(storage_type(column_of(part).type)):
                words += _view_words(column_of(part.child(0, 0)))  # its keys
            return tuple(words)

        def gathered(part: Part, positions: DeviceColumn) -> DeviceColumn:
            validity, listed = positions.buffers
            rows = take.Rows(len(table), listed, 8, may_be_null=True, validity=validity)
            return take.take(column_of(part), rows)

        flat, nested = _flattened(program, detail)
        pairs = zip(nested, run(device, flat, table, *rest, **named), strict=True)
        return [gathered(part, result) if part else result for part, result in pairs]

    return reaching


def reaches_inside(program: Program) -> bool:
    """Whether it reads any part of a nested column."""
    return any(isinstance(item.detail, Part) for item in program.instructions)


def _flattened(
    program: Program, detail: Callable[[Part], Any]
) -> tuple[Program, list[Part | None]]:
    """Rewrites a program so that it has only flat values.

    Each part is replaced by its `detail`, and each nested result by its position. This also
    returns, for each result, its part if it is nested or else None.
    """
    items = [
        item._replace(detail=detail(item.detail)) if isinstance(item.detail, Part) else item
        for item in program.instructions
    ]
    # This null also tells the evaluator that results need a validity bitmap.
    null = len(items)
    items.append(Instruction("literal", pa.int64()))
    results, nested = [], []
    for k in program.results:
        item = program.instructions[k]
        is_nested = item.operation == "part" and kinds.family(item.type) is Family.OTHER
        if is_nested:
            items.append(Instruction("is_null", pa.bool_(), (k,)))
            items.append(Instruction("if", pa.int64(), (len(items) - 1, null, item.arguments[1])))
        results.append(len(items) - 1 if is_nested else k)
        nested.append(item.detail if is_nested else None)
    return program._replace(instructions=tuple(items), results=tuple(results)), nested


def _decoded(array: pa.Array) -> pa.Array:
    """Decodes a dictionary of nested values. Any other can wait until rows have been taken."""
    is_coded = pa.types.is_dictionary(array.type)
    is_nested = is_coded and kinds.family(array.type.value_type) is Family.OTHER
    return array.dictionary_decode() if is_nested else array


def _device_part(table: Table, held: dict[Part, DeviceColumn], part: Part) -> DeviceColumn:
    if part not in held:
        if part.path:
            above = _device_part(table, held, Part(part.column, part.path[:-1]))
            column = above.children[part.path[-1]]
        else:
            column = cast(DeviceColumn, table[part.column])
        column.wait()
        held[part] = take.decoded_dictionary(column)
    return held[part]


def _view_words(column: DeviceColumn) -> list[int]:
    """Returns a part's view. A list's has its offsets and their width, or else its fixed size."""
    words, kind = views.view_words(column), storage_type(column.type)
    if pa.types.is_fixed_size_list(kind):
        words[-1] = kind.list_size
    elif column.children and offset_width(kind):
        words[2], words[-1] = take.address_of(column.device, column.buffers[1]), offset_width(kind)
    return words
