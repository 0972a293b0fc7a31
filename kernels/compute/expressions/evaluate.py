"""Running a program over a table, on the table's backend."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import Column, DeviceColumn, HostColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import is_bytes, with_large_offsets
from tailrace.kernels.compute import views
from tailrace.kernels.compute.expressions import codegen, cpu
from tailrace.kernels.compute.expressions.operations import operations_of, raise_fault
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

_CPU_BATCH_ROWS = 1 << 17
_FIRST_SCRATCH_BYTES = 32  # for each row and each operation that builds text


def result_types(program: Program, schema: pa.Schema) -> list[pa.DataType]:
    results = (program.instructions[k] for k in program.results)
    return [schema.field(r.detail).type if r.operation == "column" else r.type for r in results]


def evaluate(program: Program, table: Table) -> list[Column]:
    """A result that is just a column is that column, whatever its type."""
    instructions = program.instructions
    computed = tuple(
        k for k in dict.fromkeys(program.results) if instructions[k].operation != "column"
    )
    found: dict[int, Column] = {}
    if computed:
        rest = program._replace(results=computed)
        columns = _on_device(table.device, rest, table) if table.device else _on_cpu(rest, table)
        found = dict(zip(computed, columns, strict=True))
    return [found[k] if k in found else table[instructions[k].detail] for k in program.results]


def filter_rows(program: Program, table: Table, kept: Sequence[str] | None = None) -> Table:
    """The rows for which the condition is true, in order; of all columns, or those `kept`."""
    output = table if kept is None else table.select(kept)
    if table.device is None:
        (condition,) = cast(list[HostColumn], _on_cpu(program, table))
        mask = condition.to_arrow().fill_null(False)
        with ThreadPoolExecutor(usable_cores(), "tailrace-filter") as threads:
            chunks = threads.map(lambda c: cast(HostColumn, c).chunks.filter(mask), output.columns)
            return output.with_rows([HostColumn(column) for column in chunks], mask.true_count)
    (bits,) = _on_device(table.device, program, table, with_validity=False)
    rows = take.select(table.device, bits.buffers[1], len(table)).rows
    return output if rows.length == len(table) else take.take_rows(output, rows)


def _on_cpu(program: Program, table: Table) -> list[Column]:
    source, starts = table.select(program.columns), range(0, len(table) or 1, _CPU_BATCH_ROWS)

    def run(start: int) -> list[pa.Array]:
        batch = take.slice_rows(source, start, min(start + _CPU_BATCH_ROWS, len(table)))
        return cpu.evaluate(program, batch.to_arrow())

    with ThreadPoolExecutor(usable_cores(), "tailrace-evaluate") as threads:
        results = list(zip(*threads.map(run, starts), strict=True))
    columns: list[Column] = []
    for chunks, kind in zip(results, program.types, strict=True):
        if any(chunk.type != kind for chunk in chunks):
            chunks = tuple(chunk.cast(with_large_offsets(kind)) for chunk in chunks)
        columns.append(HostColumn(pa.chunked_array(chunks)))
    return columns


def _on_device(
    device: Device, program: Program, table: Table, with_validity: bool = True
) -> list[DeviceColumn]:
    rows = len(table)
    inputs = [take.decoded_dictionary(cast(DeviceColumn, table[name])) for name in program.columns]
    has_nulls = with_validity and (
        any(column.validity is not None or not column.buffers for column in inputs)
        or any(item.operation == "literal" and item.detail is None for item in program.instructions)
    )
    outputs = [_allocate(device, kind, rows, has_nulls) for kind in program.types]
    pointers = [word for column in inputs for word in views.view_words(column)]
    pointers += [take.address_of(device, buffer) for output in outputs for buffer in output]
    # Text results may point into this until they are copied below.
    arguments = device.upload(codegen.argument_table(program, pointers))
    source = codegen.source(program, [column.type for column in inputs])
    kernel = device.resident(source, views.OPTIONS).kernel("evaluate")
    builders = sum(operation.builds_text for operation in operations_of(program))
    room = builders * rows * _FIRST_SCRATCH_BYTES
    while True:
        scratch, status = device.empty(room) if builders else None, device.zeros(2, np.uint64)
        addresses = [take.address_of(device, array) for array in (scratch, status[1:])]
        kernel.launch(
            *(arguments, np.uint64(rows), status, struct(addresses[0], room, addresses[1])),
            elements=rows,
        )
        fault, wanted = map(int, device.download(status))
        if wanted <= room:
            break
        room = 2 * wanted
    raise_fault(program, fault)
    return [
        take.bytes_from_spans(device, kind, data, lengths, validity)
        if is_bytes(kind)
        else DeviceColumn(device, kind, rows, [] if data is None else [validity, data])
        for kind, (validity, data, lengths) in zip(program.types, outputs, strict=True)
    ]


def _allocate(
    device: Device, kind: pa.DataType, rows: int, has_nulls: bool
) -> tuple[DeviceArray | None, ...]:
    """The arrays of a `Result`."""
    if pa.types.is_null(kind):
        return None, None, None
    validity = bitmaps.allocate(device, rows) if has_nulls else None
    if is_bytes(kind):
        return validity, device.empty(rows, np.uint64), device.empty(rows, np.uint32)
    if pa.types.is_boolean(kind):
        return validity, bitmaps.allocate(device, rows), None
    return validity, device.empty(rows * kind.byte_width), None
