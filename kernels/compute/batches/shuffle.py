"""Which rows of a window go into which batch, in a way that the number of ranks cannot change.

A step of training has a *slot* for each of its rows on all ranks together, and a rank owns a run
of slots. A *window* is a run of blocks of rows, each permuted within itself, and is cut into one
stretch for each slot. At every step a slot takes another row of its stretch, in a random order. So
a rank needs only its slots' stretches, which lie side by side. Where the slots do not divide the
window, some stretches have one more row, and those rows make a last, shorter step: the *remainder*.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, Ints, struct

SOURCE = "compute/batches/shuffle.cu"


class Draw(NamedTuple):
    """A run of one rank's batches of equal length, as `shuffle.cu` takes it."""

    is_shuffled: bool
    key: int
    rows: int  # of the whole window, on all ranks
    slots: int
    first_slot: int  # in the remainder, only the slots that have a row are counted
    first_step: int  # within the window
    batch_rows: int
    is_remainder: bool
    total_rows: int


def drawn_rows(device: Device | None, draw: Draw, blocks: Ints) -> Any:
    """The batches' rows end to end, as numbers in the table of this rank's blocks.

    `blocks` has a row for each `Block` of `shuffle.cu`.
    """
    if device is None:
        from tailrace.kernels.compute.batches.shuffle_cpu import draw_rows

        rows = np.empty(draw.total_rows, np.int64)
        draw_rows(np.array(draw, np.int64), blocks, rows)
        return rows
    rows = device.empty(draw.total_rows, np.int64)
    if draw.total_rows:
        kernel = device.resident(sources.load(SOURCE)).kernel("draw_rows")
        arguments = struct(*draw), device.upload(blocks), np.uint64(len(blocks)), rows
        kernel.launch(*arguments, elements=draw.total_rows)
    return rows


def mixed(key: int, numbers: Ints) -> Ints:
    """A random key for each number. NumPy's generators may change in a release; this cannot."""
    x = np.int64(key).view(np.uint64) + (numbers.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    keys: Ints = (x ^ x >> 31).view(np.int64)
    return keys
