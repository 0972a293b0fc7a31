"""Launches for `measure.cu`, `train.cu` and the first half of `text.cu`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tailrace.kernels.vortex.write.arrays import Arrays, Holds, Operation, Structs, Word
from tailrace.kernels.vortex.write.work import (
    BLOCK,
    SCRATCH_BYTES,
    SYMBOLS_BYTES,
    TEXT_TILE,
    TILE,
    TRAINERS,
    Jobs,
    Work,
)

_BIT_LENGTHS = 2 * 65


class Found(Structs):
    """What was measured of each array. `found.cuh` explains the members."""

    inverted_low, high, nulls, runs, distinct = Word(), Word(), Word(), Word(), Word()
    mode, is_mode_valid, others = Word(), Word(), Word()
    base, step, breaks_sequence = Word(), Word(), Word()
    is_wide, is_fine, stored = Word(), Word(), Word()
    operation, a, b, c, patches = Word(), Word(), Word(), Word(), Word()
    text_bytes, code_bytes, symbols = Word(), Word(), Word()

    def __getitem__(self, chosen: Any) -> Found:
        return Found(self.words[:, chosen])


def measure(work: Work, arrays: Arrays) -> tuple[Arrays, Found]:
    """Measures the arrays, with one wait for the device.

    Arrays of text come back with `out`, `a`, `b` and `c` set as `text.cu` describes.
    """
    device, steps = work.device, np.arange(len(arrays))
    found = device.zeros((len(arrays), len(Found.members)), np.int64)
    lengths = device.zeros((len(arrays), _BIT_LENGTHS), np.uint32)
    arrays = arrays.but(
        found=device.address(found) + steps * (8 * len(Found.members)),
        out=device.address(lengths) + steps * (4 * _BIT_LENGTHS),
        operation=Operation.PLAIN,
    )
    jobs = Jobs(device, arrays, TILE)
    jobs.launch("measure", "sample_arrays", grid=len(arrays))
    jobs.launch("measure", "survey_arrays")
    jobs.launch("measure", "count_patches")
    jobs.launch("measure", "choose_widths", grid=-(-len(arrays) // BLOCK))
    is_text = arrays.holds == Holds.TEXT
    if is_text.any():
        arrays.words[:, is_text] = _measure_text(work, arrays[is_text]).words
    return arrays, Found(np.ascontiguousarray(device.download(found).T))


def _measure_text(work: Work, texts: Arrays) -> Arrays:
    device, sizes = work.device, 4 * (texts.count + 1)
    room = work.allocate(np.concatenate([np.full(len(texts), SYMBOLS_BYTES), sizes, sizes, sizes]))
    symbols, offsets, code_offsets, lengths = room.reshape(4, -1)
    texts = texts.but(out=symbols, a=offsets, b=code_offsets, c=lengths)
    # Even an array without rows needs a block, to write its one offset.
    jobs = Jobs(device, texts, TEXT_TILE, least_tiles=1)
    blocks = min(len(texts), 2 * device.multiprocessors)
    scratch = device.zeros(blocks * SCRATCH_BYTES)
    jobs.launch("train", "train_symbols", scratch, grid=blocks, block=TRAINERS)
    sums = device.empty(8 * jobs.tiles)
    jobs.launch("text", "measure_text", sums)
    jobs.launch("text", "place_text", sums)
    return texts
