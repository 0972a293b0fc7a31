"""What the encoding of one table keeps: its scratch memory, and the trees that it has made."""

from __future__ import annotations

import functools

import numpy as np

from tailrace.kernels.encode.values import allocate_each
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints
from tailrace.kernels.vortex.write.arrays import Arrays, Holds, Operation, Scheme
from tailrace.kernels.vortex.write.forest import Forest

MODULES = ("zones", "measure", "derive", "train", "text", "buffers")
BLOCK = 256  # the threads of a block
TILE, TEXT_TILE = 8192, 1024  # the rows that a block takes
ZONE = 8192  # the rows that share statistics
BOUND_BYTES = 64  # how much of a string the statistics keep
SAMPLES = 2048  # the rows from which an array's distinct values are estimated
TRAINERS, SCRATCH_BYTES = 512, 800 << 10  # the threads and the memory that train a symbol table
SYMBOLS_BYTES = 256 * 9
LEAST_TRAINED_BYTES = 1024  # less text than this does not pay for a symbol table


@functools.cache
def program(module: str) -> tuple[str, tuple[str, ...]]:
    """A module's source, and the options that give it the constants that Python defines."""
    sizes = {
        "BLOCK": BLOCK,
        "TILE": TILE,
        "TEXT_TILE": TEXT_TILE,
        "ZONE": ZONE,
        "BOUND_BYTES": BOUND_BYTES,
        "SAMPLES": SAMPLES,
        "TRAINERS": TRAINERS,
        "SCRATCH_BYTES": SCRATCH_BYTES,
        "SYMBOLS_BYTES": SYMBOLS_BYTES,
        "LEAST_TRAINED_BYTES": LEAST_TRAINED_BYTES,
    }
    listed = (vars(kind).items() for kind in (Holds, Operation, Scheme))
    names = {name: value for items in listed for name, value in items if name.isupper()}
    options = tuple(f"-D{name}={value}u" for name, value in (sizes | names).items())
    return sources.load(f"vortex/write/{module}.cu"), options


class Jobs:
    """Arrays that are uploaded for some launches, with a block for each `tile` of their rows."""

    def __init__(self, device: Device, arrays: Arrays, tile: int, least_tiles: int = 0) -> None:
        tiles = np.maximum((arrays.count + (tile - 1)) // tile, least_tiles)
        table = arrays.words.T.copy()
        table[:, Arrays.members["first_tile"]] = tiles.cumsum() - tiles
        self.tiles, self._device = int(tiles.sum()), device
        self._arguments = device.upload(table), np.uint32(len(arrays))

    def launch(
        self, module: str, kernel: str, *more: object, grid: int | None = None, block: int = BLOCK
    ) -> None:
        if grid := self.tiles if grid is None else grid:
            found = self._device.resident(*program(module)).kernel(kernel)
            found.launch(*self._arguments, *more, grid=grid, block=block)


class Work:
    """The state of one table's encoding.

    `Arrays` hold bare addresses, so the memory that they point into is kept alive here.
    """

    def __init__(self, device: Device) -> None:
        self.device, self.forest = device, Forest()
        self.kept: list[object] = []

    def allocate(self, sizes: Ints) -> Ints:
        memory, addresses = allocate_each(self.device, sizes)
        self.kept.append(memory)
        return addresses

    def select(self, jobs: Arrays, counts: Ints) -> Ints:
        """Lists the rows that each job's operation picks, `counts` of them.

        Gives the lists' addresses.
        """
        rows = self.allocate(4 * counts)
        launches = Jobs(self.device, jobs.but(out=rows), TILE)
        marks = self.device.empty(launches.tiles * TILE // 8)
        marked = self.device.empty(4 * launches.tiles)
        launches.launch("derive", "mark_rows", marks, marked)
        launches.launch("derive", "list_rows", marks, marked)
        return rows

    def derive(self, jobs: Arrays) -> Ints:
        """Computes each job's operation, as values of `stored` bytes. Gives their addresses."""
        values = self.allocate(jobs.count * jobs.stored)
        Jobs(self.device, jobs.but(out=values), TILE).launch("derive", "derive_values")
        return values

    def derive_one(self, job: Arrays) -> DeviceArray:
        """As `derive`, but it gives the values as an array."""
        self.derive(job)
        return self.kept[-1]
