"""Shared libraries that stand for modules, and their kernels."""

from __future__ import annotations

import ctypes
import functools
import tempfile
import uuid
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tailrace.kernels.errors import CompileError, DeviceError
from tailrace.kernels.runtime.emulator.compiler import entry_name
from tailrace.kernels.runtime.emulator.memory import Tracked, allocate
from tailrace.kernels.runtime.emulator.streams import ImmediateStream
from tailrace.kernels.runtime.launch import Geometry, Kernel
from tailrace.kernels.runtime.modules import Image

if TYPE_CHECKING:
    from tailrace.kernels.runtime.emulator.device import EmulatedDevice

_FAILURES = {
    1: "its threads wait at barriers or warp operations that can never complete",
    2: "there was no memory for its threads' stacks",
    3: "it called __trap, failed an assert, or waited for a grid of several blocks",
    4: "it divided an integer by zero (in a kernel step, a null reads as 0)",
}
_TRAPPED = 3
_SECTION = np.dtype("u4,u4,u8,u8,u8,u8,u4,u4,u8,u8")
_SYMBOL = np.dtype("u4,u1,u1,u2,u8,u8")
_SYMBOL_TABLE, _WRITABLE, _OBJECT = 2, 1, 1
_close = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("dlclose", ctypes.CDLL(None)))


class EmulatedKernel(Kernel):
    device: EmulatedDevice

    def __init__(self, image: EmulatedImage, name: str, entry: str) -> None:
        device, self._image = image.device, image
        self._entry = image.library[f"emulator_entry_{entry}"]
        get_sizes = image.library[f"emulator_sizes_{entry}"]
        get_sizes.restype = ctypes.POINTER(ctypes.c_uint)
        found, limits = get_sizes(), device.limits
        sizes = [found[1 + position] for position in range(found[0])]
        super().__init__(
            device, name, sizes, limits.threads_per_block, limits.shared_bytes_per_block
        )

    def queue(self, values: bytes, geometry: Geometry, stream: ImmediateStream) -> None:
        stream.run(functools.partial(self._run, values, geometry))

    def _run(self, values: bytes, geometry: Geometry) -> None:
        shared = allocate("shared", geometry.shared)
        with self.device.launch_lock:
            self._parameters.values[:] = values
            failure = self.device.scheduler.emulator_launch(
                self._entry,
                ctypes.c_void_p(self._parameters.address),
                (ctypes.c_uint * 6)(*geometry.grid, *geometry.block),
                ctypes.c_void_p(shared.ctypes.data),
            )
        if failure == _TRAPPED:
            self.device.trapped = self.name
        if failure:
            raise DeviceError(f"kernel {self.name} failed: {_FAILURES[failure]}")

    def _allow_shared(self, shared: int) -> None:
        pass

    def _blocks_per_multiprocessor(self, threads: int, shared: int) -> int:
        return 1


class EmulatedImage(Image):
    def __init__(self, device: EmulatedDevice, binary: bytes) -> None:
        super().__init__(binary)
        self.device, self.library, self._binary = device, open_library(binary), binary
        weakref.finalize(self, _close, self.library._handle).atexit = False

    def kernel(self, name: str) -> Kernel | None:
        entry = entry_name(name)
        try:
            return EmulatedKernel(self, name, entry)
        except AttributeError:
            return None

    def symbol(self, name: str) -> Any | None:
        parts = "".join(f"{len(part)}{part}" for part in name.split("::"))
        symbols = _symbols(self._binary)
        for wanted in (name, f"_ZN{parts}E", f"_ZL{parts}"):
            if wanted in symbols:
                offset, nbytes, is_writable = symbols[wanted]
                anchor = ctypes.addressof(ctypes.c_int.in_dll(self.library, "emulator_anchor"))
                address = anchor - symbols["emulator_anchor"][0] + offset
                found = np.asarray(Tracked("device", address, nbytes, self))
                if not is_writable:
                    found.flags.writeable = False
                return found
        return None


def open_library(binary: bytes) -> ctypes.CDLL:
    # The loader knows libraries by path, so no path may ever come back.
    with tempfile.NamedTemporaryFile(prefix=f"tailrace-{uuid.uuid4().hex}", suffix=".so") as file:
        file.write(binary)
        file.flush()
        try:
            return ctypes.CDLL(file.name)
        except OSError as error:
            raise CompileError(str(error).replace(file.name, "the module")) from None


def _symbols(elf: bytes) -> dict[str, tuple[int, int, bool]]:
    """Each variable's offset, its size and whether it can be written. Hidden ones are there too."""
    start, count = int.from_bytes(elf[40:48], "little"), int.from_bytes(elf[60:62], "little")
    sections, found = np.frombuffer(elf, _SECTION, count, start).tolist(), {}
    _, _, _, _, at, size, link, *_ = next(s for s in sections if s[1] == _SYMBOL_TABLE)
    names = elf[sections[link][4] :]
    for name, info, _, section, offset, nbytes in np.frombuffer(elf[at:][:size], _SYMBOL).tolist():
        if info & 15 == _OBJECT and section < count:
            text = names[name : names.index(b"\0", name)].decode()
            found[text] = offset, nbytes, bool(sections[section][2] & _WRITABLE)
    return found
