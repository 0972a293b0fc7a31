"""The rows of a data set, block by block, on this process's device."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import cast

import pyarrow as pa

from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.columns.take import shared_rows
from tailrace.kernels.runtime.backends import device_for, on_gpu
from tailrace.kernels.runtime.device import Device
from tailrace.pipeline.execute.execution import Execution
from tailrace.pipeline.execute.layout import RunOptions
from tailrace.pipeline.execute.local import LocalExecutor
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.memory import Batch, MemorySource
from tailrace.pipeline.job import config
from tailrace.pipeline.loader.blocks import UNCUT, Block, BlockInput, FileBlocks, TableBlocks
from tailrace.pipeline.outputs.sinks import Sink
from tailrace.pipeline.plan.column_steps import Select
from tailrace.pipeline.plan.faults import explained
from tailrace.pipeline.plan.flow import concatenated
from tailrace.pipeline.plan.plan import Plan
from tailrace.pipeline.plan.step import without_unused_columns
from tailrace.pipeline.plan.work import Work


def can_stream(plan: Plan) -> bool:
    """Whether each row of its result comes from one block of the input."""
    stage = plan.stages[-1]
    is_single = len(stage.chain) == 1 and not stage.reduction
    return is_single and isinstance(plan.source, FileSource | MemorySource)


class BlockRows:
    """An input and the steps that its blocks go through. `reports` gains one for each read.

    `schema` is that of the result, or None if a map step hides it.
    """

    def __init__(
        self,
        device: Device | None,
        blocks: BlockInput,
        work: Work,
        schema: pa.Schema | None,
        row_bytes: float,
        with_sides: Callable[[Work], tuple[Work, list[ReadReport]]],
    ) -> None:
        self.input, self.schema, self.row_bytes, self.device = blocks, schema, row_bytes, device
        self.reports: list[ReadReport] = []
        self._unbound, self._with_sides = work, with_sides

    @classmethod
    def of_plan(cls, plan: Plan, backend: str) -> BlockRows:
        stage, executor = plan.stages[-1], LocalExecutor(backend, "", 1)
        blocks: BlockInput
        if isinstance(plan.source, FileSource):
            blocks = FileBlocks(plan.source, stage.selection)
        else:
            blocks = TableBlocks(cast(Batch, stage.selection.partitions(UNCUT)[0]).table, False)
        options = RunOptions(config.Cluster(trace=False))

        def with_sides(work: Work) -> tuple[Work, list[ReadReport]]:
            earlier = Execution(plan, executor, Sink(), options).earlier_stages
            with executor.running():
                sides = earlier.sides_of(stage)
            return work.with_sides(sides), earlier.reads

        work = Work.of(stage, backend, options.piece_bytes(executor.workers))
        row_bytes = blocks.row_bytes + stage.added_row_bytes()
        return cls(device_for(backend), blocks, work, plan.schema, row_bytes, with_sides)

    @classmethod
    def of_table(cls, table: Table) -> BlockRows:
        blocks = TableBlocks(table, is_resident=True)
        work = Work(table.backend, table.schema, (), None, (), 0)
        return cls(
            table.device, blocks, work, table.schema, blocks.row_bytes, lambda own: (own, [])
        )

    @property
    def keeps_rows(self) -> bool:
        """Whether the files' metadata says how many rows each block gives."""
        return all(step.keeps_rows or step.keeps_count for step in self._unbound.steps)

    def tables(
        self, blocks: Sequence[Block], names: Collection[str] | None = None, apart: bool = False
    ) -> Iterator[tuple[Sequence[Block], Table]]:
        """Runs of those ascending blocks, each with its rows. With `apart`, a run is one block.

        With `names`, it reads only what it takes to give those columns.
        """
        work = self._work
        if names is not None:
            steps, needed = without_unused_columns([*work.steps, Select(tuple(names))], work.schema)
            schema = pa.schema(field for field in work.schema if field.name in needed)
            work = dataclasses.replace(work, schema=schema, steps=tuple(steps))
        # A user's code may look beyond the row, so it must get the same tables on any rank.
        apart = apart or any(step.sees_partitions for step in work.steps)
        for group in self.input.groups(self.device, list(filter(self.input.rows_read, blocks))):
            read = functools.partial(self._read, work.schema, group)
            if not apart:
                yield group, _applied(work, read)
                continue
            table, edges = read(), itertools.accumulate(map(self.input.rows_read, group), initial=0)
            for block, ends in zip(group, itertools.pairwise(edges), strict=True):
                yield [block], _applied(work, functools.partial(shared_rows, table, *ends))
            del table

    @functools.cached_property
    def _work(self) -> Work:
        """The steps with the other sides of their joins, which are built at the first read."""
        with on_gpu(self.device.ordinal if self.device else 0):
            work, reads = self._with_sides(self._unbound)
        self.reports += reads
        return work

    def _read(self, schema: pa.Schema, group: Sequence[Block]) -> Table:
        table = self.input.read(self.device, schema, group)
        self.reports.append(table.report)
        return table.with_report(ReadReport())


def _applied(work: Work, load: Callable[[], Table]) -> Table:
    with explained() if work.steps else contextlib.nullcontext():
        return concatenated([work.apply(load)]).table
