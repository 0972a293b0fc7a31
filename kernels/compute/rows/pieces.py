"""Making a result that may be far larger than its input in pieces, one after another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import shared_rows
from tailrace.kernels.compute.rows.cpu import CpuRuns
from tailrace.kernels.compute.rows.launch import DeviceRuns
from tailrace.kernels.compute.rows.runs import Expansion, RunOperations, Runs
from tailrace.kernels.runtime.device import Device

# Each makes the next rows of a result when it is called. There is always at least one.
Pieces: TypeAlias = list[Callable[[], Table]]

# What the arrays that pair the rows take, for each row of the result.
_PAIRING_BYTES = 24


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
    """`make` gives the result for some of the table's rows, in which a row takes `row_bytes`.

    A piece has about `max_bytes`, unless one run is longer. A result with no more rows than the
    table is always one piece.
    """
    operations = operations_on(table.device)
    whole = operations.expand(runs, keeps_empty)
    most = max(int(max_bytes / (row_bytes + _PAIRING_BYTES)), 1)
    if whole.total <= max(most, len(table)):
        return [functools.partial(make, table, runs, whole)]

    def piece(rows: range) -> Table:
        own = [each.part(rows) for each in runs]
        part = shared_rows(table, rows.start, rows.stop)
        return make(part, own, operations.expand(own, keeps_empty))

    cuts = dict.fromkeys([*operations.cuts(whole, most), len(table)])
    return [functools.partial(piece, range(*ends)) for ends in itertools.pairwise(cuts)]
