"""Dictionary-encoding many chunks at once. The kernels are in `dictionary.cu`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tailrace.kernels.encode.values import allocate_each, upload_structs
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints

GAVE_UP = -1
_BLOCK, _TILE, _SAMPLES = 256, 4096, 4096
_MOST_TILES = 512  # the most blocks that work on one chunk


class Dictionaries(NamedTuple):
    """Each chunk's dictionary, as device addresses that are valid while this object lives."""

    codes: Ints  # a uint32 for each of the chunk's rows; 0 for a null
    first_rows: Ints  # a uint32 for each entry, ascending: where in the chunk it first occurs
    memory: tuple[DeviceArray, ...]

    def sizes(self, device: Device) -> tuple[Ints, Ints]:
        """Waits, and returns each chunk's number of entries (or GAVE_UP) and their bytes."""
        entries, nbytes, has_given_up = device.download(self.memory[0]).T
        return np.where(has_given_up, GAVE_UP, entries), nbytes


def build_dictionaries(
    device: Device, values: Ints, starts: Ints, counts: Ints, most_entries: Ints, most_bytes: int
) -> Dictionaries:
    """Queues the building of a dictionary for each chunk, and does not wait.

    Chunk k is `counts[k]` rows from row `starts[k]` of the column that `values[k]`, a `Values`,
    describes.

    There must be at least one chunk, and each has under 2³¹ rows. Nulls get no entry. A chunk is
    given up if it passes a limit, or if a sample says that it almost surely would.
    """
    most_entries = np.clip(np.minimum(most_entries, counts), 1, None)
    slot_counts = 2 << np.ceil(np.log2(most_entries)).astype(np.int64)
    slots, slots_at = allocate_each(device, 4 * slot_counts)
    marks, marks_at = allocate_each(device, 8 * (counts // 32 + 1))
    used_slots, used_slots_at = allocate_each(device, 4 * most_entries)
    codes, codes_at = allocate_each(device, 4 * counts)
    first_rows, first_rows_at = allocate_each(device, 4 * most_entries)
    device.memset(slots, 0xFF)
    device.memset(marks, 0)
    found = device.zeros((len(counts), 3), np.int64)
    chunks = upload_structs(
        device,
        *(values, starts, counts, most_entries, most_bytes, slots_at, slot_counts - 1),
        *(codes_at, first_rows_at, used_slots_at, marks_at),
    )
    # One long chunk among thousands of short ones must not give them all as many blocks.
    tiles = int(min(counts.max(), 4 * counts.mean())) // _TILE + 1
    whole, tiled = len(counts), (len(counts), min(tiles, _MOST_TILES))
    module = device.resident(*program())
    module.kernel("screen_dictionaries").launch(chunks, found, grid=whole, block=_BLOCK)
    module.kernel("fill_dictionaries").launch(chunks, found, grid=tiled, block=_BLOCK)
    module.kernel("number_dictionaries").launch(chunks, found, grid=whole, block=_BLOCK)
    module.kernel("look_up_codes").launch(chunks, found, grid=tiled, block=_BLOCK)
    del used_slots  # it had to last until its last launch was queued
    return Dictionaries(codes_at, first_rows_at, (found, codes, first_rows))


def program() -> tuple[str, tuple[str, ...]]:
    options = f"-DBLOCK={_BLOCK}u", f"-DTILE={_TILE}u", f"-DSAMPLES={_SAMPLES}u"
    return sources.load("encode/dictionary.cu"), options
