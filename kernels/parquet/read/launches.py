"""The reader's kernels: their sources, and the words in which they report to the host."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np

from tailrace.kernels.errors import FileError
from tailrace.kernels.parquet.int96 import JULIAN_DAY_OF_1970
from tailrace.kernels.parquet.read import faults, pages
from tailrace.kernels.parquet.read.leaves import Conversion, Leaf
from tailrace.kernels.parquet.read.locate import Opening
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.runtime.launch import Kernel

Program: TypeAlias = tuple[str, tuple[str, ...]]

BLOCK = 128
SHARE = 64 << 10  # the bytes of text that one warp copies
_WARPS = BLOCK // 32
_ENUMS: Sequence[type[enum.IntEnum]] = Conversion, pages.Content, Opening
_OPTIONS = (
    *faults.OPTIONS,
    *(f"-D{member.name}={member.value}u" for members in _ENUMS for member in members),
    *(f"-DBLOCK={BLOCK}u", f"-DTILE={pages.TILE}u", f"-DSHARE={SHARE}u"),
    *(f"-DOLD_PACKED={pages.OLD_PACKED}", f"-DJULIAN_DAY_OF_1970={JULIAN_DAY_OF_1970}ull"),
)
# A leaf reports in these words: its faults, its longest tile of text, and then a word for each
# layer that says whether it has nulls.
FAULT_WORD, LONGEST_WORD, NULLS_WORD = range(3)


@functools.cache
def program(name: str) -> Program:
    return sources.load(f"parquet/read/{name}.cu"), _OPTIONS


def compile_all(device: Device, programs: Iterable[Program]) -> None:
    """Compiles the missing programs on several threads, which shortens a first read."""
    if missing := [program for program in programs if not device.has_compiled(*program)]:
        with stopwatch.stage("compile"), ThreadPoolExecutor(usable_cores()) as threads:
            list(threads.map(lambda program: device.resident(*program), missing))


class Launcher:
    """Launches kernels for one read, counts them, and brings back what they report."""

    def __init__(self, device: Device, path: str, leaves: Sequence[Leaf]) -> None:
        self.device, self.launches = device, 0
        self._path, self._leaves = path, leaves
        self._firsts = np.cumsum([0, *(NULLS_WORD + len(leaf.layers) for leaf in leaves)])
        self._words = device.zeros(int(self._firsts[-1]), np.uint32)
        self._address = device.address(self._words)
        self._seen = np.zeros(len(self._words), np.uint32)

    def kernel(self, source: str, name: str) -> Kernel:
        self.launches += 1
        return self.device.resident(*program(source)).kernel(name)

    def launch_warps(
        self, source: str, name: str, warps: int, *arguments: object, shares: int = 1
    ) -> None:
        if warps:
            grid = -(-warps // _WARPS), shares
            self.kernel(source, name).launch(*arguments, grid=grid, block=BLOCK)

    def address(self, leaf: int, word: int = FAULT_WORD) -> int:
        """Returns the device address of a report word.

        `leaf` is the leaf's position in the read.
        """
        return self._address + 4 * (int(self._firsts[leaf]) + word)

    def word(self, leaf: int, word: int) -> int:
        """Returns a report word as it was at the last `raise_faults`."""
        return int(self._seen[self._firsts[leaf] + word])

    def raise_faults(self) -> None:
        """Waits for the launches so far, and reports damage that they met."""
        self._seen = self.device.download(self._words)
        for leaf in np.flatnonzero(self._seen[self._firsts[:-1]]).tolist():
            problem = faults.describe(self.word(leaf, FAULT_WORD))
            name = self._leaves[leaf].name
            raise FileError(f"{self._path}, column {name!r}: its data is damaged: {problem}")
