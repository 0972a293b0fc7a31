"""Where to cut a file's rows so that the parts have few stored bytes in common."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailrace.kernels.vortex.container.chunk_tables import OUT_ROW, SEGMENT, TAKE
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import locate

# The chunks that span a cut are read for both sides. They may be this share of the part before it.
_SHARED_FRACTION = 1 / 8


def cheap_cuts(file: VortexFile, columns: Sequence[FileColumn], least_rows: int) -> list[int]:
    """Inner rows, at least `least_rows` apart. Each column has chunks of its own lengths."""
    located = (locate(file, column, [range(file.num_rows)]) for column in columns)
    tables = [table for own in located for table in own.chunk_tables(with_dictionary=False)]
    if not tables:
        return []
    chunks = np.concatenate([table[[OUT_ROW, TAKE, SEGMENT]] for table in tables], axis=1)
    starts, stops, sizes = chunks[0], chunks[0] + chunks[1], file.segment_lengths[chunks[2]]
    edges = np.unique(np.concatenate([starts, stops]))
    begun, ended = (np.bincount(edges.searchsorted(x), sizes, len(edges)) for x in (starts, stops))
    before = ended.cumsum()
    spanning = begun.cumsum() - begun - before
    cuts, taken = [0], 0.0
    for row, done, shared in zip(edges.tolist(), before.tolist(), spanning.tolist(), strict=True):
        is_cheap = shared <= _SHARED_FRACTION * (done - taken)
        if is_cheap and cuts[-1] + least_rows <= row < file.num_rows:
            cuts.append(row)
            taken = done
    return cuts[1:]
