"""Grouping integer keys of small ranges through a bitmap. The kernels are in `dense.cu`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.compute import views
from tailrace.kernels.compute.keys.keys import is_integral
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, struct
from tailrace.kernels.runtime.launch import DEFAULT_BLOCK, Kernel

SOURCE = "compute/keys/dense.cu"
# With more codes than this for each row, a hash table is the smaller.
_CODES_PER_ROW = 32
# A bitmap is much quicker to probe, so a join accepts one of this size whatever its rows. That is
# about 8 MB on an H100.
_PROBED_CODES_PER_MULTIPROCESSOR = 1 << 19
_MAX_CODES = 2**31 - 1
_RANGE_BLOCKS = 1024
_ROWS_PER_RANGE_BLOCK = 16 * DEFAULT_BLOCK
_MAX_KEYS = 32


class CodeBitmap:
    """A bitmap of the codes that some rows have. `keys` is an array of their columns' `View`s."""

    def __init__(
        self, device: Device, keys: DeviceArray, rows: int, digits: DeviceArray, codes: int
    ) -> None:
        self._device, self._keys, self._rows, self._digits = device, keys, rows, digits
        self._codes, self._present = codes, device.zeros(-(-codes // 32), np.uint32)
        self._before: DeviceArray = None
        self.is_leader = bitmaps.allocate(device, rows)
        self._launch("mark_codes", keys, rows, self.is_leader)

    def number(self) -> tuple[DeviceArray, take.Rows]:
        """Numbers the groups. Returns each row's group, and one row of each group."""
        device = self._device
        self._before, _, size = take.count_before(device, self._present, self._codes)
        of_rows, leaders = device.empty(self._rows, np.uint32), device.empty(size, np.uint32)
        self._launch(
            "number_codes", self._keys, self._rows, self._before, self.is_leader, of_rows, leaders
        )
        return of_rows, take.Rows(size, leaders)

    def probe(self, keys: DeviceArray, rows: int, found: DeviceArray) -> None:
        """Writes the group of each of another table's rows to `found`. Call `number` first."""
        self._launch("probe_codes", keys, rows, self._before, found)

    def _launch(self, name: str, keys: DeviceArray, rows: int, *arguments: object) -> None:
        codes = struct(*map(self._device.address, (keys, self._digits)), len(self._digits))
        kernel = _kernel(self._device, name)
        kernel.launch(codes, np.uint64(rows), self._present, *arguments, elements=rows)


def code_bitmap(
    device: Device, columns: Sequence[DeviceColumn], keys: DeviceArray, rows: int, is_probed: bool
) -> CodeBitmap | None:
    """Returns a bitmap if the keys are integers of small ranges, which takes a wait to find out."""
    if not rows or len(columns) > _MAX_KEYS or not all(is_integral(c.type) for c in columns):
        return None
    ranges = device.zeros((len(columns), 2), np.uint64)
    blocks = min(-(-rows // _ROWS_PER_RANGE_BLOCK), _RANGE_BLOCKS)
    _kernel(device, "find_ranges").launch(
        keys, np.uint64(rows), ranges, grid=(blocks, len(columns)), block=DEFAULT_BLOCK
    )
    digits, codes = [], 1
    for column, (complement, last) in zip(columns, device.download(ranges).tolist(), strict=True):
        first = 2**64 - 1 - complement
        values = max(last - first + 1, 0)
        digits.append((first, values, codes))
        codes *= values + (column.validity is not None)
    spare = _PROBED_CODES_PER_MULTIPROCESSOR * device.multiprocessors * is_probed
    if codes > min(max(_CODES_PER_ROW * rows, spare), _MAX_CODES):
        return None
    return CodeBitmap(device, keys, rows, device.upload(np.array(digits, np.uint64)), codes)


def _kernel(device: Device, name: str) -> Kernel:
    return device.resident(sources.load(SOURCE), views.OPTIONS).kernel(name)
