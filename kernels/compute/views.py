"""Describes a column to `view.cuh`."""

from __future__ import annotations

import pyarrow as pa

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.take import address_of
from tailrace.kernels.columns.types import is_bytes, offset_width, storage_type

# These are for NVRTC. The emulator's compiler needs neither.
OPTIONS = ("--device-int128", "--fmad=false")
VIEW_WORDS = 5
_LETTERS = {
    kind.id: letter
    for letter, kinds in {
        "b": [pa.bool_()],
        "f": [pa.float16(), pa.float32(), pa.float64()],
        "u": [pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()],
        "s": [pa.binary(1)],
    }.items()
    for kind in kinds
}


def view_words(column: DeviceColumn) -> list[int]:
    """Returns the fields of a `View`. For a nested column, it only tells which rows are null."""
    column.wait()
    kind = storage_type(column.type)
    validity, *others = (address_of(column.device, b) for b in column.buffers or [None])
    if is_bytes(kind):
        return [validity, others[1], others[0], ord("s"), offset_width(kind)]
    if pa.types.is_null(kind) or pa.types.is_nested(kind):
        return [validity, 0, 0, ord("n" if pa.types.is_null(kind) else "u"), 0]
    return [validity, others[0], 0, ord(_LETTERS.get(kind.id, "i")), kind.bit_width // 8]
