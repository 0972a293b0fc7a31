"""Runs a `OnePass` over a table on a device, and makes the aggregate's partial table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import take
from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.columns.conform import repeated
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute import few_rows, views
from tailrace.kernels.compute.aggregate import phases
from tailrace.kernels.compute.aggregate.launch import DeviceBackend
from tailrace.kernels.compute.aggregate.one_pass import codegen
from tailrace.kernels.compute.aggregate.one_pass.plan import EXTREMES, Accumulator, OnePass
from tailrace.kernels.compute.expressions.codegen import argument_table
from tailrace.kernels.compute.expressions.evaluate import evaluate
from tailrace.kernels.compute.keys import canonical
from tailrace.kernels.compute.keys.launch import MAX_ROWS, sampled_groups
from tailrace.kernels.runtime.device import Device, DeviceArray, struct

# With fewer rows, what the kernel saves would seldom repay compiling it.
LEAST_ROWS = 1 << 19
_MOST_COLUMNS = 96  # their views are among the kernel's parameters, which have 4 KiB
_ROWS_PER_BLOCK = 4 * codegen.BLOCK
_BLOCKS_PER_PLACE = 2  # a second round of blocks evens out the multiprocessors' work
_ALIGNED_GROUPS = 32  # so that each column of the output starts where an allocation could


def is_worth_trying(table: Table) -> bool:
    return table.device is not None and LEAST_ROWS <= len(table) <= MAX_ROWS


class PassKernel:
    """The kernel of a `OnePass`, with all that can be worked out before there is a table."""

    def __init__(self, plan: OnePass) -> None:
        self._plan, self._layout, self._columns = plan, codegen.Layout(plan), plan.columns
        self._arguments = argument_table(plan.program, [])
        self._sources: dict[tuple[codegen.Input, ...], str] = {}
        self._keys = plan.program.only(plan.keys)
        items = (plan.program.instructions[term] for term in plan.keys)
        self._plain_keys = [item.detail for item in items if item.operation == "column"]
        self._fitted_last_time = False  # if so, the next table's keys are not sampled

    def partial(self, table: Table) -> tuple[Table, bool] | None:
        """Returns the partial table and whether any row was kept, or None if the steps must run."""
        device = table.device
        assert device
        if not self._has_room(device, table):
            return None
        layout, totals = self._layout, device.zeros(self._layout.totals_bytes)
        columns = [take.decoded_dictionary(cast(DeviceColumn, table[n])) for n in self._columns]
        module = device.resident(self._source(table.schema, columns), views.OPTIONS)
        words = [word for column in columns for word in views.view_words(column)]
        kernel, shared = module.kernel("accumulate"), layout.staged_bytes
        most_blocks = _BLOCKS_PER_PLACE * kernel.occupancy(codegen.BLOCK, shared).blocks
        arguments = device.upload(self._arguments)
        kernel.launch(
            *(struct(*words or [0] * views.VIEW_WORDS), arguments, np.uint32(len(table)), totals),
            grid=min(len(table) // _ROWS_PER_BLOCK + 1, most_blocks),
            block=codegen.BLOCK,
            shared=shared,
        )
        has_given_up, found = device.download(totals[:8]).view(np.uint32).tolist()
        self._fitted_last_time = not has_given_up and found <= layout.most_groups
        if has_given_up or found > layout.most_groups:
            return None
        room = (found // _ALIGNED_GROUPS + 1) * _ALIGNED_GROUPS
        out = device.zeros(8 * room * layout.starts[-1].out)
        module.kernel("write_states").launch(totals, out, np.uint32(room), elements=found)
        return self._table(device, table, out, room, found), bool(found)

    def _has_room(self, device: Device, table: Table) -> bool:
        """Whether the groups seem to fit. Sampling spares compiling a kernel that would give up."""
        layout = self._layout
        if not layout.most_groups or len(self._columns) > _MOST_COLUMNS:
            return False
        if layout.staged_bytes > device.limits.shared_bytes_per_block:
            return False
        keys = [cast(DeviceColumn, table[name]) for name in self._plain_keys]
        if self._fitted_last_time or not keys:
            return True
        return sampled_groups(device, keys) <= layout.most_groups

    def _source(self, schema: pa.Schema, columns: Sequence[DeviceColumn]) -> str:
        # The field's nullability counts too, so partitions with and without nulls share a kernel.
        inputs = tuple(
            codegen.Input(c.type, field.nullable or c.validity is not None or not c.buffers)
            for field, c in zip(map(schema.field, self._columns), columns, strict=True)
        )
        if inputs not in self._sources:
            self._sources[inputs] = codegen.source(self._plan, inputs)
        return self._sources[inputs]

    def _table(
        self, device: Device, table: Table, out: DeviceArray, room: int, found: int
    ) -> Table:
        """Wraps the output of `write_states`. Without keys there is one group, even of no rows."""
        size, starts = found if self._plan.keys else 1, self._layout.starts
        leaders = few_rows.take_rows(table.select(self._keys.columns), take.Rows(found, out, 8))
        columns = list(map(canonical, evaluate(self._keys, leaders)))
        for k, accumulator in enumerate(self._plan.accumulators):
            width, at = 8 * (starts[k + 1].out - starts[k].out), 8 * room * starts[k].out
            states = out[at : at + size * width]
            if accumulator.kind not in EXTREMES:
                columns.append(DeviceColumn(device, pa.binary(width), size, [None, states]))
            elif found:
                columns.append(self._values(device, accumulator, table, take.Rows(size, states, 8)))
            else:
                columns.append(repeated(device, pa.nulls(1, accumulator.type), size))
        return phases.numbered(table, columns, size)

    def _values(
        self, device: Device, accumulator: Accumulator, table: Table, rows: take.Rows
    ) -> Column:
        """Evaluates an accumulator's argument in those rows."""
        program = self._plan.program.only(accumulator.terms)
        values, *masks = evaluate(program, few_rows.take_rows(table.select(program.columns), rows))
        return DeviceBackend(device).masked(phases.as_argument(values), masks)
