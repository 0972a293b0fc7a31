"""The order of one epoch. It is arithmetic on the blocks' lengths, so every rank finds the same.

The blocks are put in a random order, and their rows are cut into windows of whole steps.
`kernels/compute/batches/shuffle.py` says how a window's rows are dealt to its steps and ranks.
Stored loader states rely on this order, so it must never change.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailrace.kernels.compute.batches.shuffle import Draw, mixed
from tailrace.kernels.runtime.device import Ints


class Batching(NamedTuple):
    """How rows are divided into steps, and a step among the ranks."""

    batch_size: int
    rank: int
    world_size: int
    drop_last: bool

    @property
    def step_rows(self) -> int:
        return self.batch_size * self.world_size

    def steps(self, rows: int) -> int:
        return rows // self.step_rows if self.drop_last else -(-rows // self.step_rows)

    def share_of(self, rows: int) -> range:
        """This rank's part of so many rows. The ranks' parts differ by one row at most."""
        return range(self.rank * rows // self.world_size, (self.rank + 1) * rows // self.world_size)


@dataclass(frozen=True)
class Window:
    """One rank's view of a window: the blocks that it must hold, and the steps that they serve."""

    batching: Batching
    key: int | None  # None if the rows are not shuffled
    rows: int  # on all ranks
    steps: range  # those that are left to do, counted from the window's first
    blocks: Ints  # ascending, which is the order of their rows in this rank's table
    placed: Ints  # a row for each of them, as `drawn_rows` takes it

    def draws(self, most_steps: int) -> Iterator[Draw]:
        """The steps, in runs of batches of equal length."""
        batching, slots = self.batching, self.batching.step_rows
        whole_steps, remainder = divmod(self.rows, slots)
        common = self.key is not None, self.key or 0, self.rows, slots
        size, stop = batching.batch_size, min(self.steps.stop, whole_steps)
        for first in range(self.steps.start, stop, most_steps):
            rows = min(most_steps, stop - first) * size
            yield Draw(*common, batching.rank * size, first, size, False, rows)
        if whole_steps in self.steps:
            own = batching.share_of(remainder)
            yield Draw(*common, own.start, whole_steps, len(own), True, len(own))


def epoch_key(seed: int, epoch: int) -> int:
    digest = hashlib.sha256(f"{seed} {epoch}".encode()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def windows(
    block_rows: Ints, batching: Batching, window_rows: int, key: int | None, first_step: int
) -> Iterator[Window]:
    """The windows that have steps from `first_step` on. No block may be empty."""
    order = np.arange(len(block_rows))
    order_key, of_blocks, of_windows = mixed(key or 0, np.arange(3)).tolist()
    if key is not None:
        order = mixed(order_key, order).argsort(kind="stable")
    ends, rows, slots = block_rows[order].cumsum(), int(block_rows.sum()), batching.step_rows
    whole_steps, last_step = rows // slots, batching.steps(rows)
    # The windows are of one length, since a short last one would be poorly mixed.
    count = max(-(-whole_steps // max(window_rows // slots, 1)), 1)
    for number, window_key in enumerate(mixed(of_windows, np.arange(count)).tolist()):
        start, stop = number * whole_steps // count, (number + 1) * whole_steps // count
        length, is_last = (stop - start) * slots, number == count - 1
        length, stop = (length + rows % slots, last_step) if is_last else (length, stop)
        if not (steps := range(max(first_step - start, 0), stop - start)):
            continue
        needed = range(steps.start * slots, length) if key is None else batching.share_of(length)
        # A rank without rows takes a block all the same, to learn its empty batch's types.
        wanted = start * slots + np.array([needed.start, max(needed.stop - 1, needed.start)])
        first, last = ends.searchsorted(wanted, "right").tolist()
        blocks = order[first : last + 1]
        lengths, ascending = block_rows[blocks], blocks.argsort()
        first_rows = np.empty_like(lengths)
        first_rows[ascending] = lengths[ascending].cumsum() - lengths[ascending]
        starts = ends[first : last + 1] - lengths - start * slots
        placed = np.stack([starts, lengths, mixed(of_blocks, blocks), first_rows], axis=1)
        own_key = None if key is None else window_key
        yield Window(batching, own_key, length, steps, blocks[ascending], placed)
