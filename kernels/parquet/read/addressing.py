"""Makes the values of pages addressable by number, as `values.cuh` describes them.

Values of a fixed width are rewritten as PLAIN. Byte arrays get `starts`, and are moved only if they
share prefixes. Counts and sizes are known only on the device, so scratch is sized by their bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tailrace.kernels.parquet.read import faults
from tailrace.kernels.parquet.spec import Encoding
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints

SOURCES: dict[int, str] = {
    Encoding.PLAIN: "byte_arrays.cu",
    Encoding.DELTA_BINARY_PACKED: "deltas.cu",
    Encoding.DELTA_LENGTH_BYTE_ARRAY: "deltas.cu",
    Encoding.DELTA_BYTE_ARRAY: "prefixes.cu",
    Encoding.BYTE_STREAM_SPLIT: "split.cu",
}
# The format lets a few bytes of deltas stand for any number of values. DuckDB's blocks, which are
# the largest among the common writers', hold up to 228 for each byte.
MOST_DELTAS_PER_BYTE = 512
_MOST_PAGE_BYTES = 2**31 - 1
_VALUES_STRUCT_BYTES, _TILE_STRUCT_BYTES = 32, 20
_SLACK_BYTES, _PIECE_BYTES, _WARP = 64, 16, 32
# An odd number of words, so that the lanes' slices start in different banks of shared memory.
_SLICE_BYTES = 132
_TRIAL_HOPS = 3
_BLOCK, _DELTAS_EACH = 128, 8
_SPLIT_TILE_BYTES = 16 << 10


class Encoded(NamedTuple):
    """The pages whose values are not yet addressable. Each array has an entry for each page."""

    numbers: Ints  # in the device's table of `Values`
    encodings: Ints  # PLAIN is for byte arrays only
    widths: Ints  # the bytes of one PLAIN value, or 0 for byte arrays
    most_values: Ints  # at least `Values.count`
    most_bytes: Ints  # at least `Values.size`
    faults: Ints  # the address of the word that takes the page's faults


def make_addressable(
    device: Device, table: DeviceArray, pages: Encoded, raise_faults: Callable[[], None]
) -> tuple[list[DeviceArray], int]:
    """Queues the work. Returns the memory that `table` then refers to, and the launches made.

    It waits for the device only if there is DELTA_BYTE_ARRAY, and then calls `raise_faults`.
    """
    kept, launches = [], 0
    for encoding in np.unique(pages.encodings).tolist():
        chosen = pages.encodings == encoding
        work = _Work(device, table, Encoded(*(field[chosen] for field in pages)), encoding)
        if encoding == Encoding.PLAIN:
            _find_byte_arrays(work)
        elif encoding == Encoding.BYTE_STREAM_SPLIT:
            _interleave_streams(work)
        elif encoding == Encoding.DELTA_BYTE_ARRAY:
            _spell_prefixes(work, raise_faults)
        else:
            _sum_deltas(work, are_lengths=encoding == Encoding.DELTA_LENGTH_BYTE_ARRAY)
        kept += work.kept
        launches += work.launches
    return kept, launches


def programs(encodings: Iterable[int]) -> list[tuple[str, tuple[str, ...]]]:
    """The sources and options that `make_addressable` compiles for these encodings."""
    return list(dict.fromkeys(map(_program, sorted(set(encodings)))))


def _program(encoding: int) -> tuple[str, tuple[str, ...]]:
    constants = {
        "SLICE_BYTES": _SLICE_BYTES,
        "TRIAL_HOPS": _TRIAL_HOPS,
        "TILE_STRUCT_BYTES": _TILE_STRUCT_BYTES,
        "BLOCK": _BLOCK,
        "EACH": _DELTAS_EACH,
        "PIECE_BYTES": _PIECE_BYTES,
        "SPLIT_TILE_BYTES": _SPLIT_TILE_BYTES,
    }
    options = (f"-D{name}={value}u" for name, value in constants.items())
    return sources.load(f"parquet/read/{SOURCES[encoding]}"), (*faults.OPTIONS, *options)


class _Work:
    """The pages of one encoding, and what has been allocated and launched for them."""

    def __init__(self, device: Device, table: DeviceArray, pages: Encoded, encoding: int) -> None:
        self.device, self.pages, self.count = device, pages, len(pages.numbers)
        self.kept: list[DeviceArray] = []
        self.launches = 0
        self._module = device.resident(*_program(encoding))
        self._values = device.address(table) + _VALUES_STRUCT_BYTES * pages.numbers

    def allocate(self, sizes: Ints) -> Ints:
        """Allocates scratch of each size, padded to whole pieces, and returns the addresses."""
        padded = (sizes + (_PIECE_BYTES - 1)) & -_PIECE_BYTES
        self.kept.append(self.device.scratch(int(padded.sum()) + 2 * _SLACK_BYTES))
        offsets: Ints = padded.cumsum() - padded
        return self.device.address(self.kept[-1]) + _SLACK_BYTES + offsets

    def upload_jobs(self, *fields: Ints) -> DeviceArray:
        """Uploads a kernel's table of `Job`, which has these fields after those of `Page`."""
        return self.device.upload_table(np.column_stack([self._values, self.pages.faults, *fields]))

    def launch(self, name: str, *arguments: object, grid: int, block: int) -> None:
        if grid:
            self._module.kernel(name).launch(*arguments, grid=grid, block=block)
            self.launches += 1


def _tiles(sizes: Ints, tile_bytes: int) -> tuple[Ints, int]:
    """Returns each page's first tile, and the number of tiles. Every page has at least one."""
    counts = np.maximum(-(-sizes // tile_bytes), 1)
    return counts.cumsum() - counts, int(counts.sum())


def _find_byte_arrays(work: _Work) -> None:
    pages = work.pages
    starts = work.allocate(4 * (np.minimum(pages.most_values, pages.most_bytes // 4) + 1))
    first_tiles, tile_count = _tiles(pages.most_bytes, _WARP * _SLICE_BYTES)
    jobs = work.upload_jobs(starts, first_tiles)
    tiles = work.device.empty(tile_count * _TILE_STRUCT_BYTES)
    work.launch("guess_tiles", jobs, np.uint32(work.count), tiles, grid=tile_count, block=_WARP)
    work.launch("join_tiles", jobs, tiles, grid=work.count, block=_WARP)
    if tile_count > work.count:
        work.launch("write_tiles", jobs, tiles, grid=tile_count, block=_WARP)


def _room_for_deltas(pages: Encoded, widths: Ints | int) -> tuple[Ints, Ints]:
    """Returns the most values that each page may have, and the bytes to allocate for them."""
    most = np.minimum(pages.most_values, pages.most_bytes * MOST_DELTAS_PER_BYTE)
    room = np.minimum(most, _MOST_PAGE_BYTES // widths)
    return room, (room // _DELTAS_EACH + 1) * _DELTAS_EACH * widths


def _sum_deltas(work: _Work, are_lengths: bool) -> None:
    room, sizes = _room_for_deltas(work.pages, 4 if are_lengths else work.pages.widths)
    jobs = work.upload_jobs(work.allocate(sizes), room, work.pages.widths)
    name = "sum_lengths" if are_lengths else "sum_deltas"
    work.launch(name, jobs, grid=work.count, block=_BLOCK)


def _spell_prefixes(work: _Work, raise_faults: Callable[[], None]) -> None:
    device = work.device
    room, sizes = _room_for_deltas(work.pages, 4)
    starts = work.allocate(4 * sizes)  # the suffixes' starts follow, then a tree of twice the size
    jobs = work.upload_jobs(starts, starts + sizes, starts + 2 * sizes, room, work.pages.widths)
    measured = device.empty((work.count, 2), np.int64)
    work.launch("measure_values", jobs, measured, grid=work.count, block=_BLOCK)
    totals = device.download(measured)[:, 0]
    raise_faults()
    targets = work.allocate(totals)
    blocks = -(-int(targets[-1] + totals[-1] - targets[0]) // (_PIECE_BYTES * _BLOCK))
    arguments = jobs, measured, device.upload(targets), np.uint32(work.count)
    work.launch("spell_values", *arguments, grid=blocks, block=_BLOCK)


def _interleave_streams(work: _Work) -> None:
    pages, count = work.pages, np.uint32(work.count)
    sizes = np.minimum(pages.most_values * pages.widths, pages.most_bytes)
    first_tiles, tile_count = _tiles(sizes, _SPLIT_TILE_BYTES)
    jobs = work.upload_jobs(work.allocate(sizes), pages.most_values, pages.widths, first_tiles)
    work.launch("interleave_streams", jobs, count, grid=tile_count, block=_BLOCK)
    work.launch("adopt_interleaved", jobs, count, grid=-(-work.count // _WARP), block=_WARP)
