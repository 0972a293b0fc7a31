"""Launches wait here, so that all chunks of a shape share one, whichever columns they are in."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tailrace.kernels.columns.offsets import Offsets
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime import sources, stopwatch
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.decode import codegen
from tailrace.kernels.vortex.decode.codegen import Signature, Writer
from tailrace.kernels.vortex.encodings.node import Job, starts_of

# Words of `Destination` in tiles.cuh.
_TAKE, _ROW, _FIRST_BLOCK = 6, 7, 8
_WARP = 32


class Output(NamedTuple):
    values: DeviceArray
    validity: DeviceArray | None = None
    offsets: Offsets | None = None


class LaunchQueue:
    def __init__(self, device: Device, path: str, column_names: Sequence[str]) -> None:
        self.launches = 0
        self.column = 0  # the one that the next launches' faults are charged to
        self._device = device
        self._path = path
        self._column_names = column_names
        self._faults = device.zeros(len(column_names), np.uint32)
        self._stage = 0
        self._tables: dict[tuple[int, Signature], list[Ints]] = defaultdict(list)
        self._in_use: list[object] = []

    @contextlib.contextmanager
    def earlier(self) -> Iterator[None]:
        """What is added inside runs before what is added outside."""
        self._stage -= 1
        try:
            yield
        finally:
            self._stage += 1

    def add(self, job: Job, writer: Writer, output: Output) -> None:
        wanted = job.take > 0
        if not wanted.any():
            return
        signature, fields = codegen.describe(job.node, writer)
        offsets, offset_width, _ = output.offsets or (None, 0, 0)
        arrays = output.values, output.validity, offsets
        pointers = [0 if array is None else self._device.address(array) for array in arrays]
        words = (*pointers, offset_width, self._fault_address, *job[1:], 0, *fields)
        table = np.empty((len(wanted), len(words)), np.int64)
        for index, word in enumerate(words):
            table[:, index] = word
        self._tables[self._stage, signature].append(table[wanted])
        self._in_use.append((job, output))

    def flush(self) -> None:
        """Launch everything that is waiting, with one upload for all the tables."""
        if not self._tables:
            return
        keys = sorted(self._tables, key=lambda key: key[0])
        tables = [np.concatenate(self._tables[key]) for key in keys]
        grids = [_assign_blocks(table) for table in tables]
        texts = [codegen.source(signature) for _, signature in keys]
        self._compile_in_parallel(texts)
        uploaded = self._device.upload(np.concatenate(tables, axis=None))
        address = self._device.address(uploaded)
        for text, table, grid in zip(texts, tables, grids, strict=True):
            kernel = self._device.resident(text, codegen.OPTIONS).kernel("decode")
            kernel.launch(np.uint64(address), np.uint32(len(table)), grid=grid, block=codegen.BLOCK)
            address += table.nbytes
        self.launches += len(tables)
        self._tables.clear()
        self._in_use.clear()

    def launch_serial(self, source_name: str, name: str, count: int, *arguments: object) -> None:
        """Launch `count` blocks of one thread now. The last parameter receives the faults."""
        kernel = self._device.resident(sources.load(source_name), codegen.OPTIONS).kernel(name)
        kernel.launch(*arguments, np.uint64(self._fault_address), grid=count, block=1)
        self.launches += 1

    def raise_faults(self) -> None:
        """Wait for the launches so far, and report damage that they met."""
        faults = self._device.download(self._faults)
        for column in np.flatnonzero(faults).tolist():
            problems = enumerate(codegen.FAULTS.values())
            found = "; ".join(text for bit, text in problems if faults[column] >> bit & 1)
            name = self._column_names[column]
            raise FileError(f"{self._path}, column {name!r}: its data is damaged: {found}")

    @property
    def _fault_address(self) -> int:
        return self._device.address(self._faults) + 4 * self.column

    def _compile_in_parallel(self, texts: Sequence[str]) -> None:
        missing = {text for text in texts if not self._device.has_compiled(text, codegen.OPTIONS)}
        if len(missing) > 1:
            with (
                stopwatch.stage("compile"),
                ThreadPoolExecutor(usable_cores(), "tailrace-compile") as threads,
            ):
                list(
                    threads.map(lambda text: self._device.resident(text, codegen.OPTIONS), missing)
                )


def _assign_blocks(table: Ints) -> int:
    slots = table[:, _ROW] % _WARP + table[:, _TAKE]
    blocks = -(-slots // (codegen.TILE * codegen.TILES_PER_BLOCK))
    table[:, _FIRST_BLOCK] = starts_of(blocks)
    return int(blocks.sum())
