"""Running a program over a table, on the table's backend."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import Column, HostColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import with_large_offsets
from tailrace.kernels.compute.expressions import cpu
from tailrace.kernels.compute.expressions.branches import guarded
from tailrace.kernels.compute.expressions.launch import on_device
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.runtime.cores import usable_cores

_CPU_BATCH_ROWS = 1 << 17


def result_types(program: Program, schema: pa.Schema) -> list[pa.DataType]:
    results = (program.instructions[k] for k in program.results)
    return [schema.field(r.detail).type if r.operation == "column" else r.type for r in results]


def evaluate(program: Program, table: Table) -> list[Column]:
    """Returns a column for each result. A bare column is passed on as it is, whatever its type."""
    instructions = program.instructions
    computed = tuple(
        k for k in dict.fromkeys(program.results) if instructions[k].operation != "column"
    )
    found: dict[int, Column] = {}
    if computed:
        rest = program._replace(results=computed)
        columns = on_device(table.device, rest, table) if table.device else _on_cpu(rest, table)
        found = dict(zip(computed, columns, strict=True))
    return [found[k] if k in found else table[instructions[k].detail] for k in program.results]


def filter_rows(program: Program, table: Table, kept: Sequence[str] | None = None) -> Table:
    """Keeps the rows where the condition is true, in order; in all columns, or those `kept`."""
    output = table if kept is None else table.select(kept)
    if not (table.device or len(table)):
        return output  # PyArrow crashes if it filters some extension types without any chunk
    if table.device is None:
        (condition,) = cast(list[HostColumn], _on_cpu(program, table))
        mask = condition.to_arrow().fill_null(False)
        with ThreadPoolExecutor(usable_cores(), "tailrace-filter") as threads:
            chunks = threads.map(lambda c: cast(HostColumn, c).chunks.filter(mask), output.columns)
            return output.with_rows([HostColumn(column) for column in chunks], mask.true_count)
    (bits,) = on_device(table.device, program, table, with_validity=False)
    if not output.columns:
        return output.with_rows([], bitmaps.count_set(table.device, bits.buffers[1], len(table)))
    rows = take.select(table.device, bits.buffers[1], len(table)).rows
    return output if rows.length == len(table) else take.take_rows(output, rows)


def _on_cpu(program: Program, table: Table) -> list[Column]:
    program = guarded(program)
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
