"""Launches wait here, so that all chunks of a shape share one, whichever columns they are in."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime import sources
from tailrace.kernels.runtime.device import Device, DeviceArray
from tailrace.kernels.runtime.staging import Transfer
from tailrace.kernels.vortex.container.source import Ints
from tailrace.kernels.vortex.decode import codegen
from tailrace.kernels.vortex.decode.codegen import BLOCKS_WORD, FIRST_BLOCK_WORD, Signature, Writer
from tailrace.kernels.vortex.encodings.node import STRETCH, Job
from tailrace.kernels.vortex.limits import naming

_ONE, _STRETCH, _ALMOST_STRETCH = map(np.array, (1, STRETCH, STRETCH - 1))


class Output(NamedTuple):
    values: DeviceArray
    validity: DeviceArray | None = None
    offsets: DeviceArray | None = None
    offset_width: int = 0


@dataclass
class _Launch:
    tables: list[Ints] = field(default_factory=list)
    shared_bytes: int = 0

    def add(self, tables: Sequence[Ints], shared_bytes: int) -> None:
        self.tables += tables
        self.shared_bytes = max(self.shared_bytes, shared_bytes)

    def table(self) -> Ints:
        return self.tables[0] if len(self.tables) == 1 else np.concatenate(self.tables)


def stretches(job: Job) -> Ints:
    """How many of each chunk's stretches hold wanted rows."""
    lead = np.minimum(job.take, _ONE) * (job.skip % _STRETCH)
    counts: Ints = (lead + job.take + _ALMOST_STRETCH) // _STRETCH
    return counts


class LaunchQueue:
    def __init__(
        self,
        device: Device,
        path: str,
        column_names: Sequence[str],
        compile_all: Callable[[], None],
    ) -> None:
        """`compile_all` is called once, before the first kernel that is not loaded."""
        self.launches = 0
        self.column = 0  # the one that the next launches' faults are charged to
        self.awaited: Transfer | None = None  # of the bytes that the next launches read
        self._device = device
        self._path = path
        self._column_names = column_names
        self._compile_all: Callable[[], None] | None = compile_all
        self._faults = device.zeros(len(column_names), np.uint32)
        self._first_fault, self._stage = device.address(self._faults), 0
        self._waiting: dict[tuple[int, Signature], _Launch] = defaultdict(_Launch)
        self._aside = self._waiting.copy()
        self._in_use: list[object] = []
        self._kept: list[object] = []

    @contextlib.contextmanager
    def earlier(self) -> Iterator[None]:
        """What is added inside runs before what is added outside."""
        self._stage -= 1
        try:
            yield
        finally:
            self._stage += 1

    def add(
        self,
        job: Job,
        writer: Writer,
        output: Output,
        blocks: Ints | None = None,
        value_shifts: Ints | None = None,
        shared_bytes: int = 0,
    ) -> None:
        """By default a block takes a stretch. `value_shifts` are each chunk's bytes into values."""
        blocks = stretches(job) if blocks is None else blocks
        if not (wanted := np.count_nonzero(blocks)):
            return
        signature, fields = codegen.describe(job.node, writer)
        address = self._device.address
        values, validity, offsets = [0 if at is None else address(at) for at in output[:3]]
        count = len(blocks)
        common = np.array((values, validity, offsets, output.offset_width, self._fault_address))
        # The second `blocks` stands in for the first block's number.
        words = common.repeat(count), *job[1:], blocks, blocks, *fields
        table = np.concatenate(words, dtype=np.int64).reshape(len(common) - 1 + len(words), count)
        if value_shifts is not None:
            table[0] += value_shifts
        rows = table.T if wanted == count else table.T[blocks > 0]
        self._waiting[self._stage, signature].add([rows], shared_bytes)
        self._in_use.append((job, output))

    def set_aside(self) -> None:
        """No later launch needs those that wait, so they can wait for `flush_all`."""
        for key, launch in self._waiting.items():
            self._aside[key].add(launch.tables, launch.shared_bytes)
        self._kept += self._in_use
        self._waiting.clear()
        self._in_use.clear()

    def flush_all(self) -> None:
        self.set_aside()
        self._waiting, self._aside = self._aside, self._waiting
        self.flush()
        self._kept.clear()

    def flush(self) -> None:
        """Launch what is waiting and not set aside, with one upload for all the tables."""
        if not self._waiting:
            self._await_bytes()
            return
        device, launches = self._device, sorted(self._waiting.items(), key=lambda item: item[0][0])
        tables = [launch.table() for _, launch in launches]
        grids = [_assign_blocks(table) for table in tables]
        uploaded = device.upload(np.concatenate(tables, axis=None))
        address = device.address(uploaded)
        self._await_bytes()
        for ((_, signature), launch), table, grid in zip(launches, tables, grids, strict=True):
            text = codegen.source(signature)
            if self._compile_all and not device.has_compiled(text, codegen.OPTIONS):
                self._compile_all()
                self._compile_all = None
            kernel = device.resident(text, codegen.OPTIONS).kernel("decode")
            arguments = np.uint64(address), np.uint32(len(table))
            kernel.launch(
                *arguments, grid=grid, block=signature.threads, shared=launch.shared_bytes
            )
            address += table.nbytes
        self.launches += len(tables)
        self._waiting.clear()
        self._in_use.clear()

    def launch_serial(self, source_name: str, name: str, count: int, *arguments: object) -> None:
        """Launch `count` blocks of one thread now. The last parameter receives the faults."""
        kernel = self._device.resident(sources.load(source_name), codegen.OPTIONS).kernel(name)
        self._await_bytes()
        kernel.launch(*arguments, np.uint64(self._fault_address), grid=count, block=1)
        self.launches += 1

    def raise_faults(self) -> None:
        """Wait for the launches so far, and report damage that they met."""
        faults = self._device.download(self._faults)
        for column in faults.nonzero()[0].tolist():
            problems = enumerate(codegen.FAULTS.values())
            found = "; ".join(text for bit, text in problems if faults[column] >> bit & 1)
            name = self._column_names[column]
            raise FileError(f"{self._path}, column {name!r}: its data is damaged: {found}")

    def _await_bytes(self) -> None:
        if self.awaited:
            with naming(self._path):  # a wave can have several columns
                self.awaited.finish()
            self.awaited = None

    @property
    def _fault_address(self) -> int:
        return self._first_fault + 4 * self.column


def _assign_blocks(table: Ints) -> int:
    ends = table[:, BLOCKS_WORD].cumsum()
    table[0, FIRST_BLOCK_WORD], table[1:, FIRST_BLOCK_WORD] = 0, ends[:-1]
    return int(ends[-1])
