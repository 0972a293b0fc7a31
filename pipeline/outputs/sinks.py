"""What becomes of a run's tables. Only a small outcome of each goes back to the driver."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import slice_rows
from tailrace.kernels.runtime import stopwatch
from tailrace.pipeline.inputs.source import Handle, Remainder
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.plan.agreement import joined_arrow, result_schema
from tailrace.pipeline.plan.flow import Origin, StageOutput

_COPIED_BYTES = 64 << 10


class Mode(NamedTuple):
    """A run's flags, which say what it may do to an earlier output."""

    overwrite: bool = False
    resume: bool = False
    incremental: bool = False


class Part(NamedTuple):
    """A file of an output."""

    # The name that a worker gave it within the output; empty if it is known to have moved.
    draft: (
        str  # its name within the output as a worker wrote it; empty if it is known to have moved
    )
    folder: str  # its `key=value` folders, each with a slash after it
    nbytes: int
    file: str = ""  # its name in that folder, which the driver gives it
    piece: int = 0  # its place among the parts of one long table

    def of_table(self, file: str) -> Part:
        """Names the part, given the name of its table's first part. The others sort after that."""
        stem, _, suffix = file.rpartition(".")
        return self._replace(file=f"{stem}_{self.piece:05}.{suffix}" if self.piece else file)

    @property
    def name(self) -> str:
        return self.file and self.folder + self.file


class Outcome(NamedTuple):
    """What the driver learns of one table that a sink was given."""

    rows: int
    schema: pa.Schema
    tally: Tally
    origin: Origin | None = None  # only a partial table has one
    # The rows that the sink sends to the driver, if any.
    first_rows: pa.Table | None = None
    escaped_cells: int = 0
    parts: Sequence[Part] = ()
    file: Path | None = None  # the draft of a saved partial table, where the worker wrote it
    file_bytes: int = 0  # the size of the parts, or of that draft
    checksum: int | None = None  # the CRC of a saved partial table
    stage_seconds: Mapping[str, float] = {}  # the time that background writes took
    nbytes: int = 0  # the size of a table that is kept

    @classmethod
    def of(cls, output: StageOutput) -> Outcome:
        return cls(len(output.table), output.table.schema, output.tally, output.origin)

    @classmethod
    def of_pieces(cls, pieces: Sequence[Outcome]) -> Outcome:
        schema = result_schema([(piece.rows, piece.schema) for piece in pieces])
        return cls(sum(p.rows for p in pieces), schema, Tally.total(p.tally for p in pieces))


class Partial(NamedTuple):
    """A reduction's partial table for some partitions, as the driver knows it."""

    # The partitions that it covers.
    numbers: Sequence[int]
    tally: Tally
    table: Path | Handle  # where it is saved (at a URL, a `Location`), or kept
    level: int = 0  # its height in the tree of merges
    origin: Origin | None = None  # a saved one has it in its file


@dataclass
class Earlier:
    """What a run takes over from earlier ones."""

    cuts: Sequence[Any] | None = None  # the earlier partitions, which this run must use too
    parts: dict[int, Outcome] = field(default_factory=dict)
    partials: list[Partial] = field(default_factory=list)
    backends: set[str] = field(default_factory=set)
    complete_report: dict[str, Any] | None = None  # it is set if the output is complete already
    remainder: Remainder | None = None  # all that is left to read, where that is not every file
    written: tuple[int, pa.Schema] | None = None  # the rows and schema of an output that it adds to

    @property
    def numbers(self) -> set[int]:
        """The numbers of the partitions that are done."""
        return {*self.parts, *(number for partial in self.partials for number in partial.numbers)}


class Sink:
    """Where a run's tables go. This base class leaves them on their workers.

    The driver holds `claimed` throughout. It calls `begin`, then `commit` as each task ends, and
    at last `complete`. Each task takes a copy of the sink to its worker, and calls `deliver` there.
    """

    name = ""  # for the dashboard's task names
    keeps = True  # the table stays on the worker, as the task's result
    writes_in_background = False  # `deliver` gives a future

    @property
    def earlier(self) -> Earlier:
        return Earlier()

    @property
    def for_partials(self) -> Sink:
        """The sink of a reduction's partial tables."""
        return Sink()

    def claimed(self) -> AbstractContextManager[None]:
        """Holds the output for the run, shutting out other runs and cleaning up after a failure."""
        return contextlib.nullcontext()

    def begin(self, cuts: Iterable[Any], table_count: int, backend: str) -> None:
        """Prepares for the tasks, given the partitions' cuts and the number of result tables."""

    def deliver(self, output: StageOutput) -> Outcome | Future[Outcome]:
        """Takes a table on a worker. A task may be repeated, so nothing done here is final.

        If the sink does not keep tables, the output may have further pieces in its `rest`.
        """
        return Outcome.of(output)._replace(nbytes=output.table.nbytes)

    def commit(self, outcomes: Mapping[int, Outcome], are_partitions: bool) -> dict[int, Outcome]:
        """Makes tables of the result final. They are its partitions, or a reduction's one table."""
        return dict(outcomes)

    def commit_partial(
        self, partial: Partial, outcome: Outcome, replaced: Sequence[Partial]
    ) -> Partial:
        """Makes a partial table final, in place of those that it was merged from."""
        return partial

    def complete(self, report: dict[str, Any], schema: pa.Schema, is_resumable: bool) -> None:
        """Ends the run, and may add to its report. It `is_resumable` if partitions were skipped."""


class KeepAndCopy(Sink):
    """Keeps tables, and also sends small ones to the driver, which spares a task to fetch them."""

    def deliver(self, output: StageOutput) -> Outcome:
        table, outcome = output.table, Outcome.of(output)._replace(nbytes=output.table.nbytes)
        is_small = outcome.nbytes <= _COPIED_BYTES
        return outcome._replace(first_rows=_head(table, len(table))) if is_small else outcome


@dataclass(frozen=True)
class Fetch(Sink):
    """Sends the start of each table to the driver, in host memory."""

    first_rows: int
    keeps = False

    def deliver(self, output: StageOutput) -> Outcome:
        pieces, heads, missing = [], list[pa.Table](), self.first_rows
        for piece in output.pieces():
            pieces.append(Outcome.of(piece))
            if not heads or (missing and len(piece.table)):
                heads.append(_head(piece.table, missing))
                missing -= len(heads[-1])
            del piece  # or it would take memory while the next is made
        if len(pieces) == 1:
            return pieces[0]._replace(first_rows=heads[0])
        whole = Outcome.of_pieces(pieces)
        return whole._replace(first_rows=joined_arrow(heads, whole.schema))


def _head(table: Table, rows: int) -> pa.Table:
    with stopwatch.stage("download"):
        head = slice_rows(table, 0, min(rows, len(table))).to_arrow()
    if len(head) < len(table) and not table.device:
        return head.take(np.arange(len(head)))  # a slice would travel with all its buffers
    return head
