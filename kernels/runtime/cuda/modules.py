"""Cubins and PTX on a GPU, and their kernels."""

from __future__ import annotations

import itertools
import re
import struct
import weakref
from typing import TYPE_CHECKING, Any

import cupy
from cuda.bindings import driver

from tailrace.kernels.errors import CompileError, UsageError
from tailrace.kernels.runtime.cuda.driver import Context, Status, checked
from tailrace.kernels.runtime.cuda.streams import CudaStream
from tailrace.kernels.runtime.launch import Geometry, Kernel
from tailrace.kernels.runtime.modules import Image

if TYPE_CHECKING:
    from tailrace.kernels.runtime.cuda.device import CudaDevice

_Attribute = driver.CUfunction_attribute
_MAX_DYNAMIC_SHARED = _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_LOG_BYTES = 1 << 14
_PARAMETER_INFO_SINCE = 12040
_WRONG_CONTEXT = frozenset([Status.CUDA_ERROR_INVALID_CONTEXT, Status.CUDA_ERROR_INVALID_HANDLE])
_launch = driver.cuLaunchKernel


def _launch_cooperative(*arguments: object) -> Any:
    return driver.cuLaunchCooperativeKernel(*arguments[:-1])  # this call has no `extra` parameter


class CudaKernel(Kernel):
    device: CudaDevice

    def __init__(self, image: CudaImage, name: str, function: Any) -> None:
        device = image.device
        self._image, self._function, self._context = image, function, device.context
        threads, static, self._allowed_shared = (
            self._context.call(driver.cuFuncGetAttribute, attribute, function)
            for attribute in (
                _Attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                _Attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                _MAX_DYNAMIC_SHARED,
            )
        )
        room = device.limits.shared_bytes_per_block - static
        super().__init__(device, name, _parameter_sizes(self._context, function), threads, room)

    def queue(self, values: bytes, geometry: Geometry, stream: CudaStream) -> None:
        (x, y, z), (i, j, k), shared = geometry.grid, geometry.block, geometry.shared
        parameters, launch = (
            self._parameters,
            _launch_cooperative if geometry.cooperative else _launch,
        )
        arguments = self._function, x, y, z, i, j, k, shared, stream.handle, parameters.address, 0
        with parameters.lock:
            parameters.values[:] = values
            # Asking first which context is current would cost a tenth of a launch.
            if (result := launch(*arguments))[0] in _WRONG_CONTEXT:
                result = self._context.attempt(launch, *arguments)
        if result[0]:
            checked(result, f"launching {self.name}")

    def _allow_shared(self, shared: int) -> None:
        if shared > self._allowed_shared:
            most = self.max_shared
            self._context.call(driver.cuFuncSetAttribute, self._function, _MAX_DYNAMIC_SHARED, most)
            self._allowed_shared = most

    def _blocks_per_multiprocessor(self, threads: int, shared: int) -> int:
        ask = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(self._context.call(ask, self._function, threads, shared))


class CudaImage(Image):
    def __init__(self, device: CudaDevice, binary: bytes) -> None:
        super().__init__(binary)
        self.device = device
        self._mangled = {name.decode() for name in re.findall(rb"_Z\w+", binary)}
        self.handle = _load(device.context, binary)
        weakref.finalize(self, device.unload, self.handle).atexit = False

    def kernel(self, name: str) -> Kernel | None:
        symbols = [self.instances[name]] if name in self.instances else self._symbols(name)
        results = (self._find(driver.cuModuleGetFunction, symbol) for symbol in symbols)
        found = [function for function in results if function is not None]
        if len(found) > 1:
            raise UsageError(f"several kernels are called {name}; give them different names")
        return CudaKernel(self, name, found[0]) if found else None

    def symbol(self, name: str) -> Any | None:
        for symbol in self._symbols(name):
            if found := self._find(driver.cuModuleGetGlobal, symbol):
                address, nbytes = found
                memory = cupy.cuda.UnownedMemory(int(address), nbytes, self, self.device.ordinal)
                with cupy.cuda.Device(self.device.ordinal):
                    return cupy.ndarray(nbytes, "u1", cupy.cuda.MemoryPointer(memory, 0))
        return None

    def _symbols(self, name: str) -> list[str]:
        """Lists the symbols that a name may have: itself, and its mangled C++ forms.

        Instances of templates, whose arguments begin with an I, are left out.
        """
        parts = "".join(f"{len(part)}{part}" for part in name.split("::"))
        start = re.compile(f"_ZN{parts}E" if "::" in name else f"_Z{parts}(?!I)")
        return [name, *filter(start.match, self._mangled)]

    def _find(self, function: Any, symbol: str) -> Any | None:
        result = self.device.context.attempt(function, self.handle, symbol.encode())
        return None if result[0] == Status.CUDA_ERROR_NOT_FOUND else checked(result, symbol)


def _load(context: Context, binary: bytes) -> Any:
    if binary.startswith(b"\x7fELF"):
        _require_whole(binary)
    elif not re.search(rb"^\s*\.version\s", binary, re.MULTILINE) or b"\0" in binary.rstrip(b"\0"):
        raise UsageError("it is neither a cubin nor PTX")
    log, option = bytearray(_LOG_BYTES), driver.CUjit_option
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    load = driver.cuModuleLoadDataEx
    result = context.attempt(load, binary + b"\0", len(options), options, [log, len(log)])
    if result[0] and (text := log.partition(b"\0")[0].decode(errors="replace")):
        raise CompileError(f"the driver could not load the module ({result[0].name}):\n{text}")
    return checked(result, "loading the module")


def _require_whole(elf: bytes) -> None:
    """The driver is not told a cubin's length, and would read past the end of one cut short."""
    if len(elf) >= 64:
        programs, sections, *sizes = struct.unpack_from("<QQ6xHHHH", elf, 32)
        if max(programs + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]) <= len(elf):
            return
    raise UsageError("the cubin is cut short")


def _parameter_sizes(context: Context, function: Any) -> list[int] | None:
    if driver.cuDriverGetVersion()[1] < _PARAMETER_INFO_SINCE:
        return None
    results = (context.attempt(driver.cuFuncGetParamInfo, function, k) for k in itertools.count())
    known = itertools.takewhile(lambda found: found[0] != Status.CUDA_ERROR_INVALID_VALUE, results)
    return [checked(found, "cuFuncGetParamInfo")[1] for found in known]
