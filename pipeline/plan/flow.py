"""Takes one table through a list of steps, and makes and merges a reduction's partial tables.

A step that multiplies rows, such as a join, gives its result in pieces. Each piece goes through all
later steps before the next is made, so the whole result never has to fit in memory.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tailrace.kernels.columns.conform import conformed
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.compute.aggregate.one_pass.launch import is_worth_trying
from tailrace.kernels.compute.rows.pieces import Piece, Pieces
from tailrace.kernels.errors import UsageError
from tailrace.kernels.moments.statuses import count_statuses
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.plan.agreement import common_schema, joined
from tailrace.pipeline.plan.faults import explained
from tailrace.pipeline.plan.one_pass import FusedSteps, fused
from tailrace.pipeline.plan.step import (
    Measurement,
    Multiplication,
    Reduction,
    RowStep,
    Step,
    without_unused_columns,
)

# This many partial tables are merged at a time.
MERGED_TOGETHER = 8


class Origin(NamedTuple):
    """Describes the rows that a partial table was made from.

    It travels with the table, because after a map step the plan cannot know their types.
    """

    schema: pa.Schema  # of the columns that the reduction read
    has_rows: bool


class StageOutput(NamedTuple):
    """A table that steps have made on a worker, with the counts that the report needs."""

    table: Table
    tally: Tally
    origin: Origin | None = None  # only a reduction's partial table has one
    rest: Iterable[StageOutput] = ()  # the pieces that follow it, which are made when asked for
    # These steps have yet to run on the table. `partial_of` tries to fuse them with the reduction.
    pending: tuple[Step, ...] = ()

    def pieces(self) -> Iterator[StageOutput]:
        """Yields this piece and then the rest. It can be called only once."""
        yield self._replace(rest=())
        yield from self.rest


_Waiting: TypeAlias = Callable[[], StageOutput] | tuple[Step, Device | None, Piece]


class Flow:
    """Iterates over the pieces that some steps make of one table. There is always at least one.

    `make` gives the table. Nothing here holds on to a step's input, so its memory is freed as soon
    as the step ends. If the pieces are for a reduction, that is `then`, and the `RowStep`s just
    before it are left `pending`.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        make: Callable[[], StageOutput],
        piece_bytes: int,
        then: Reduction | None,
    ) -> None:
        self._piece_bytes, self._then = piece_bytes, then
        # This is a stack of tables still to be made, each with the steps that it must go through.
        self._waiting: list[tuple[_Waiting, tuple[Step, ...]]] = [(make, tuple(steps))]

    def __iter__(self) -> Iterator[StageOutput]:
        while self._waiting:
            yield self._next()

    def first(self) -> StageOutput:
        """Makes the first piece. Any others are made when its `rest` is iterated over."""
        output = self._next()
        return output._replace(rest=self) if self._waiting else output

    def _next(self) -> StageOutput:
        left = list(self._waiting[-1][1])
        table, tally, *_ = self._start()
        statuses, findings = dict(tally.statuses), tally.findings
        while left and not (self._then and all(isinstance(step, RowStep) for step in left)):
            step = left.pop(0)
            with _running(step, table.device):
                hides_schema = step.schema(table.schema) is None
                if isinstance(step, Measurement):
                    table, finding = step.measure(table)
                    findings = (*findings, finding)
                elif isinstance(step, Multiplication):
                    table = self._first_of(step, step.pieces(table, self._piece_bytes), tuple(left))
                else:
                    table = step.apply(table)
                if step.has_statuses:
                    statuses[step.key] = count_statuses(table)
            if hides_schema and left:  # only now can the steps after it be checked and narrowed
                ahead = [*left, self._then] if self._then else left
                left = without_unused_columns(ahead, table.schema)[0][: len(left)]
        return StageOutput(table, Tally(tally.read, statuses, findings), pending=tuple(left))

    def _first_of(self, step: Step, pieces: Pieces, left: tuple[Step, ...]) -> Table:
        """Makes the first piece, and leaves the others waiting.

        Pieces are sized by the mean row, so one may not fit in memory. It is then halved.
        """
        while True:
            try:
                table = pieces[0].make()
                break
            except MemoryError:
                if not (halves := pieces[0].halves()):
                    raise
            pieces = [*halves, *pieces[1:]]
        self._waiting += [((step, table.device, piece), left) for piece in reversed(pieces[1:])]
        return table

    def _start(self) -> StageOutput:
        """Makes the next table that waits.

        A later piece starts with an empty tally, since the first piece has counted the read.
        """
        waiting, left = self._waiting.pop()
        if callable(waiting):
            return waiting()
        step, device, piece = waiting
        with _running(step, device):
            table = self._first_of(step, [piece], left)
        return StageOutput(table.with_report(ReadReport()), Tally())


def through(
    steps: Sequence[Step],
    make: Callable[[], StageOutput],
    piece_bytes: int,
    then: Reduction | None = None,
) -> Flow:
    """Returns the flow of a table through the steps.

    If a reduction is among the steps, `make` must give a table that has all the rows.
    """
    start = 0
    for place, step in enumerate(steps):
        if isinstance(step, Reduction):
            partials = [partial_of(step, Flow(steps[start:place], make, piece_bytes, step))]
            make, start = functools.partial(result_of, step, partials), place + 1
            del partials
    return Flow(steps[start:], make, piece_bytes, then)


def concatenated(parts: Iterable[StageOutput]) -> StageOutput:
    """Returns all pieces of the parts as one table."""
    pieces = [piece for part in parts for piece in part.pieces()]
    if len(pieces) == 1:
        return pieces[0]
    return StageOutput(joined([p.table for p in pieces]), Tally.total(p.tally for p in pieces))


def partial_of(reduction: Reduction, pieces: Iterable[StageOutput]) -> StageOutput:
    """Returns one partial table for all the pieces, running their pending steps on the way."""
    partials: list[StageOutput] = []
    for table, tally, _, _, pending in pieces:
        made, may_fuse = None, True
        for done in range(len(pending) + 1):
            # One kernel may be unable to do all the steps, yet able to do the last few.
            steps = pending[done:]
            if may_fuse and (plan := _fusion(steps, reduction, table)):
                made, may_fuse = _in_one_pass(plan, steps, reduction, table), False
            if made or not steps:
                break
            with _running(steps[0], table.device):
                table = steps[0].apply(table)
        partial, origin = made or _partial(reduction, table)
        partials.append(StageOutput(partial, tally, origin))
        del table, made, partial  # or they would take memory while the next is made
        if has_enough(reduction, partials):
            break
        if len(partials) == MERGED_TOGETHER and not reduction.gathers:
            partials = [merged(reduction, partials)]
    return merged(reduction, partials)


def _partial(reduction: Reduction, table: Table) -> tuple[Table, Origin]:
    with _running(reduction, table.device):
        origin = Origin(table.select(reduction.columns(table.schema)).schema, bool(len(table)))
        return reduction.partial(table), origin


def _fusion(steps: Sequence[Step], reduction: Reduction, table: Table) -> FusedSteps | None:
    try:
        return fused(steps, reduction, table.schema) if is_worth_trying(table) else None
    except UsageError:
        return None  # the step that does not fit this table says so when it runs


def _in_one_pass(
    plan: FusedSteps, steps: Sequence[Step], reduction: Reduction, table: Table
) -> tuple[Table, Origin] | None:
    """Runs the fused kernel. Returns None if it gave up, on a fault or on too many groups."""
    for step in steps:  # the report lists every step, though the aggregate is charged their time
        stopwatch.charge(step.name, 0)
    with _running(reduction, table.device):
        made = plan.kernel.partial(table)
    return made and (made[0], Origin(plan.read, made[1]))


def has_enough(reduction: Reduction, partials: Sequence[StageOutput]) -> bool:
    enough = reduction.enough_rows
    return enough is not None and sum(len(partial.table) for partial in partials) >= enough


def merged(reduction: Reduction, partials: Sequence[StageOutput]) -> StageOutput:
    return partials[0] if len(partials) == 1 else _reduced(reduction, reduction.merge, partials)


def result_of(reduction: Reduction, partials: Sequence[StageOutput]) -> StageOutput:
    return _reduced(reduction, reduction.result, partials)._replace(origin=None)


def _reduced(
    reduction: Reduction,
    phase: Callable[[pa.Schema, Sequence[Table]], Table],
    parts: Sequence[StageOutput],
) -> StageOutput:
    # A partition without rows may not know its types, and adds nothing.
    filled = [part for part in parts if part.origin and part.origin.has_rows]
    partials = [part.table for part in filled or parts[:1]]
    schemas = [part.origin.schema for part in filled or parts[:1] if part.origin]
    with _running(reduction, partials[0].device):
        given = functools.reduce(common_schema, schemas)
        if any(schema != given for schema in schemas):
            schema = functools.reduce(common_schema, (table.schema for table in partials))
            partials = [conformed(table, schema) for table in partials]
        table = phase(given, partials)
    table = table.with_report(ReadReport.total([part.table.report for part in parts]))
    return StageOutput(table, Tally.total(p.tally for p in parts), Origin(given, bool(filled)))


@contextlib.contextmanager
def _running(step: Step, device: Device | None) -> Iterator[None]:
    """Times a step, and names it in any error."""
    with explained(f"{step.key}:", if_too_large=step.too_large), stopwatch.stage(step.name):
        yield
        if device:
            device.synchronize()  # so that its time, and any fault, is charged to this step
