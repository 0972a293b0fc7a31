"""Runs a program's kernel, with scratch for the text that it builds.

The first launch gets a guess at that room, and one that runs out is repeated with more. Rows that
would need more than a share of the device's memory go in batches, whose results are then joined.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.concat import concat_columns
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.compute import views
from tailrace.kernels.compute.expressions import codegen, parts
from tailrace.kernels.compute.expressions.branches import guarded
from tailrace.kernels.compute.expressions.operations import OPERATIONS, raise_fault
from tailrace.kernels.compute.expressions.operations.text import GROWING
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

SCRATCH_SHARE = 16  # scratch takes at most 1/16 of a device's memory, unless one row needs more
_SPARE_BYTES = 4  # what a guess allows each built text beyond the sizes of its arguments
_UNKNOWN_BYTES = 32  # the same where those say little, as for a number or for padding


@parts.on_device
def on_device(
    device: Device, program: Program, table: Table, with_validity: bool = True
) -> list[DeviceColumn]:
    inputs = [take.decoded_dictionary(cast(DeviceColumn, table[name])) for name in program.columns]
    has_nulls = with_validity and (
        any(column.validity is not None or not column.buffers for column in inputs)
        or any(item.operation == "literal" and item.detail is None for item in program.instructions)
    )
    launcher, rows = _Launcher(device, guarded(program), inputs, has_nulls), len(table)
    most = device.total_memory // SCRATCH_SHARE
    row_bytes = min(_guess_scratch(program, inputs), most)
    batches: list[list[DeviceColumn]] = []
    done = 0
    while done < rows or not batches:
        count = min(rows - done, max(most // row_bytes, 1)) if row_bytes else rows
        columns, wanted = launcher.run(done, count, count * row_bytes)
        if columns is None:
            # Text that was not built asked for no room for what is built from it, so more may come.
            row_bytes = 2 * wanted // count + 1
        else:
            batches.append(columns)
            done += count
            row_bytes = max(2 * wanted // max(count, 1), row_bytes // 2, 1)
    if len(batches) == 1:
        return batches[0]
    return [concat_columns(pieces) for pieces in zip(*batches, strict=True)]


class _Launcher:
    """A program's kernel and its input columns."""

    def __init__(
        self, device: Device, program: Program, inputs: Sequence[DeviceColumn], has_nulls: bool
    ) -> None:
        self._device, self._program, self._has_nulls = device, program, has_nulls
        self._views = [word for column in inputs for word in views.view_words(column)]
        source = codegen.source(program, [column.type for column in inputs])
        self._kernel = device.resident(source, views.OPTIONS).kernel("evaluate")

    def run(self, first: int, rows: int, room: int) -> tuple[list[DeviceColumn] | None, int]:
        """Returns the rows' results, or None if `room` was too little, and the room needed."""
        device, program = self._device, self._program
        outputs = [_allocate(device, kind, rows, self._has_nulls) for kind in program.types]
        pointers = [take.address_of(device, buffer) for output in outputs for buffer in output]
        # Text results may point into these two until they are copied below.
        arguments = device.upload(codegen.argument_table(program, self._views + pointers))
        scratch = device.scratch(room) if room else None
        status = device.zeros(2, np.uint64)  # the fault, and the bytes of scratch that were wanted
        arena = struct(take.address_of(device, scratch), room, device.address(status) + 8)
        self._kernel.launch(
            arguments, np.uint64(first), np.uint64(rows), status, arena, elements=rows
        )
        fault, wanted = map(int, device.download(status))
        if wanted > room:
            return None, wanted
        raise_fault(program, fault)
        return [
            take.bytes_from_spans(device, kind, data, lengths, validity)
            if is_bytes(kind)
            else DeviceColumn(device, kind, rows, [] if data is None else [validity, data])
            for kind, (validity, data, lengths) in zip(program.types, outputs, strict=True)
        ], wanted


def _guess_scratch(program: Program, inputs: Sequence[DeviceColumn]) -> int:
    """Guesses a row's scratch, taking each built text to be about as long as its arguments."""
    sizes: list[int] = []  # each term's size, or 0 if it is not text
    total, columns = 0, iter(inputs)
    for item in program.instructions:
        arguments = [sizes[argument] for argument in item.arguments]
        if item.operation == "column":
            size = _mean_bytes(next(columns))
        elif item.operation == "literal":
            size = len(item.detail) if isinstance(item.detail, bytes) else 0
        elif OPERATIONS[item.operation].builds_text:
            is_alike = any(arguments) and item.operation not in GROWING
            size = sum(arguments) + (_SPARE_BYTES if is_alike else _UNKNOWN_BYTES)
            total += size
        else:
            size = max(arguments, default=0)
        sizes.append(size if is_bytes(item.type) else 0)
    return total


def _mean_bytes(column: DeviceColumn) -> int:
    data = column.buffers[2] if is_bytes(column.type) else None
    return 0 if data is None else int(data.nbytes) // max(len(column), 1) + 1


def _allocate(
    device: Device, kind: pa.DataType, rows: int, has_nulls: bool
) -> tuple[DeviceArray | None, ...]:
    """Allocates the arrays of a `Result`."""
    if pa.types.is_null(kind):
        return None, None, None
    validity = bitmaps.allocate(device, rows) if has_nulls else None
    if is_bytes(kind):
        return validity, device.empty(rows, np.uint64), device.empty(rows, np.uint32)
    if pa.types.is_boolean(kind):
        return validity, bitmaps.allocate(device, rows), None
    return validity, device.empty(rows * kind.byte_width), None
