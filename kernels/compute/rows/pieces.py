"""Making a result that may be far larger than its input in pieces, one after another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import shared_rows
from tailrace.kernels.compute.rows import gather
from tailrace.kernels.compute.rows.cpu import CpuRuns
from tailrace.kernels.compute.rows.launch import DeviceRuns
from tailrace.kernels.compute.rows.runs import Expansion, RunOperations, Runs
from tailrace.kernels.runtime.device import Device


class Piece(NamedTuple):
    """The next rows of a result, before they are made."""

    make: Callable[[], Table]
    # If memory runs out, this gives the same rows as two pieces; or none, if they come from one
    # row.
    halves: Callable[[], list[Piece]] = list


Pieces: TypeAlias = list[Piece]  # there is always at least one

# The arrays that pair the rows take this much for each row of the result.
_PAIRING_BYTES = 24
# A result within this many times its input's size is no threat, and is quicker to make whole.
_HARMLESS_GROWTH = 3


def operations_on(device: Device | None) -> RunOperations:
    return DeviceRuns(device) if device else CpuRuns()


def in_pieces(
    table: Table,
    runs: Sequence[Runs],
    keeps_empty: bool,
    make: Callable[[Table, Sequence[Runs], Expansion], Table],
    row_bytes: float,
    max_bytes: int,
) -> Pieces:
    """Cuts a result into pieces of about `max_bytes`, or more where one run is longer.

    `make` gives the result for some of the table's rows. One row of that takes `row_bytes`.
    """
    operations = operations_on(table.device)

    def part(rows: range) -> Table:
        own = [each.part(rows) for each in runs]
        given = shared_rows(table, rows.start, rows.stop)
        return make(given, own, operations.expand(own, keeps_empty))

    whole, size = operations.expand(runs, keeps_empty), row_bytes + _PAIRING_BYTES
    if whole.total * size <= max(
        max_bytes, _HARMLESS_GROWTH * gather.row_bytes(table) * len(table)
    ):
        made = functools.partial(make, table, runs, whole)
        return [_piece(part, range(len(table)))._replace(make=made)]
    cuts = dict.fromkeys([*operations.cuts(whole, max(int(max_bytes / size), 1)), len(table)])
    return [_piece(part, range(*ends)) for ends in itertools.pairwise(cuts)]


def _piece(part: Callable[[range], Table], rows: range) -> Piece:
    def halves() -> Pieces:
        middle = len(rows) // 2
        return [_piece(part, rows[:middle]), _piece(part, rows[middle:])] if middle else []

    return Piece(functools.partial(part, rows), halves)
