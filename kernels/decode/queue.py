"""Launches wait here, so that all chunks of a shape share one, whichever columns they are in."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, TypeAlias

import numpy as np

from tailrace.kernels.decode import codegen
from tailrace.kernels.decode.codegen import Signature, Writer
from tailrace.kernels.decode.entries import Entries, laid_out
from tailrace.kernels.decode.node import ChunkBatch
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints
from tailrace.kernels.runtime.launch import Kernel
from tailrace.kernels.runtime.staging import Transfer
from tailrace.kernels.storage.refusals import naming

# A codec launches a fixed kernel for some tables of jobs, and returns the number of launches.
Codec: TypeAlias = Callable[[Device, Sequence[Ints]], int]
# These describe the arguments of a generated kernel: its table, and the number of entries in that.
_pack, _SIZES = struct.Struct("<QI").pack, [8, 4]


class Output(NamedTuple):
    """The buffers that a launch writes to."""

    values: DeviceArray | int
    validity: DeviceArray | None = None  # or, in the second pass over strings, the text
    offsets: DeviceArray | None = None
    offset_width: int = 0


class _Earlier:
    """A context manager that lowers the stage while it is entered. Lower stages launch first."""

    stage = 0

    def __enter__(self) -> None:
        self.stage -= 1

    def __exit__(self, *_: object) -> None:
        self.stage += 1


class LaunchQueue:
    """Collects batches by the kernel that decodes them, and launches each kernel once."""

    def __init__(
        self,
        device: Device,
        path: str,
        column_names: Sequence[str],
        before_loading: Callable[[str], None],
    ) -> None:
        """`before_loading` is given the source of each kernel that is new to the device's reads."""
        self.launches = 0
        self.only_lists = False  # it asks the device for the kernels, and launches none
        self.column = 0  # the one that the next launches' faults are charged to
        self.awaited: Transfer | None = None  # the upload that the next launches read
        self._device = device
        self._loaded = device.generated_kernels
        self._path = path
        self._column_names = column_names
        self._before_loading = before_loading
        self._faults = device.zeros(len(column_names), np.uint32)
        self._first_fault, self._earlier = device.address(self._faults), _Earlier()
        self._waiting: dict[tuple[int, Signature], Entries] = defaultdict(Entries)
        self._aside = self._waiting.copy()
        self._in_use: list[object] = []
        self._kept: list[object] = []
        self._ahead: dict[Codec, list[tuple[Ints, DeviceArray]]] = defaultdict(list)

    def earlier(self) -> AbstractContextManager[None]:
        """Launches that are added inside this context run before those added outside it."""
        return self._earlier

    def add(
        self,
        batch: ChunkBatch,
        writer: Writer,
        output: Output,
        blocks: Ints | None = None,
        shifts: Ints | None = None,
        shared_bytes: int = 0,
    ) -> None:
        """Queues the decoding of a batch by that writer. `Entries.add` explains the options."""
        signature, fields = codegen.describe(batch.node, writer)
        address, (values, validity, offsets, width) = self._device.address, output
        shared_words = (
            values if isinstance(values, int) else address(values),
            0 if validity is None else address(validity),
            0 if offsets is None else address(offsets),
            width,
            self.fault_address,
        )
        launch = self._waiting[self._earlier.stage, signature]
        launch.add(batch, shared_words, fields, blocks, shifts)
        if shared_bytes > launch.shared_bytes:
            launch.shared_bytes = shared_bytes
        self._in_use.append((batch, output))

    def add_ahead(self, codec: Codec, jobs: Ints, output: DeviceArray, waits: bool = False) -> None:
        """Queues a codec's work, which needs only the file's bytes.

        The next flush starts with it.

        A codec that `waits` for the device goes first, or it would wait for the others too.
        """
        if waits and codec not in self._ahead:
            self._ahead = defaultdict(list, {codec: [], **self._ahead})
        self._ahead[codec].append((jobs, output))

    def set_aside(self) -> None:
        """Leaves the waiting launches for `flush_all`. Nothing queued later may depend on them."""
        for key, launch in self._waiting.items():
            aside = self._aside.setdefault(key, launch)
            if aside is not launch:
                aside.extend(launch)
        self._kept += self._in_use
        self._waiting.clear()
        self._in_use.clear()

    def flush_all(self) -> None:
        """Launches everything, including what was set aside."""
        self.set_aside()
        self._waiting, self._aside = self._aside, self._waiting
        self.flush()
        self._kept.clear()

    def flush(self) -> None:
        """Launch what is waiting and not set aside, with one upload for all the tables."""
        for codec, added in self._ahead.items():
            self._await_bytes()
            self.launches += codec(self._device, [jobs for jobs, _ in added])
        self._ahead.clear()
        if self.only_lists:
            for _, signature in self._waiting:
                self._kernel(signature)
        elif self._waiting:
            self._launch_waiting()
        self._await_bytes()
        self._waiting.clear()
        self._in_use.clear()

    def _launch_waiting(self) -> None:
        device, launches = self._device, sorted(self._waiting.items(), key=lambda item: item[0][0])
        words, places = laid_out([launch for _, launch in launches])
        # The kernels come first, because the upload may need one that is compiled along with them.
        ready = [
            (self._kernel(signature), signature.threads, launch.shared_bytes, at, count, grid)
            for ((_, signature), launch), (at, count, grid) in zip(launches, places, strict=True)
            if grid
        ]
        # If no other wave is on its way after this, a small table takes a cheaper, ordinary copy.
        self._await_bytes()
        uploaded = device.upload_table(words)
        address, stream = device.address(uploaded), device.current_stream()
        for kernel, threads, shared, at, count, grid in ready:
            values = _pack(address + 8 * at, count)
            kernel.launch_packed(values, _SIZES, grid, threads, shared, stream)
        self.launches += len(ready)

    def raise_faults(self) -> None:
        """Wait for the launches so far, and report damage that they met."""
        faults = self._device.download(self._faults)
        for column in faults.nonzero()[0].tolist():
            problems = enumerate(codegen.FAULTS.values())
            found = "; ".join(text for bit, text in problems if faults[column] >> bit & 1)
            name = self._column_names[column]
            raise FileError(f"{self._path}, column {name!r}: its data is damaged: {found}")

    def _kernel(self, signature: Signature) -> Kernel:
        if not (kernel := self._loaded.get(signature)):
            text = codegen.source(signature)
            self._before_loading(text)
            kernel = self._device.resident(text, codegen.OPTIONS).kernel("decode")
            self._loaded[signature] = kernel
        return kernel

    def _await_bytes(self) -> None:
        if self.awaited:
            with naming(self._path):  # no column is named, since a wave can have several
                self.awaited.finish()
            self.awaited = None

    @property
    def fault_address(self) -> int:
        """The address of the word in which kernels report damage to the current column."""
        return self._first_fault + 4 * self.column
