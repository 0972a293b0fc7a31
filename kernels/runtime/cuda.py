"""The GPU, through CuPy. The current stream and the memory pool are CuPy's own."""

from __future__ import annotations

from typing import Any, cast

import cupy
import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime import nvcomp, nvrtc
from tailrace.kernels.runtime.device import (
    Device,
    DeviceArray,
    Extent,
    Ints,
    Kernel,
    Module,
    Stream,
)
from tailrace.kernels.runtime.nvrtc import Nvrtc


class CudaKernel(Kernel):
    def __init__(self, device: Device, name: str, function: Any) -> None:
        super().__init__(device, name)
        self._function = function

    def _launch(
        self,
        arguments: tuple[Any, ...],
        grid: Extent,
        block: Extent,
        shared: int,
        stream: Stream | None,
    ) -> None:
        # CuPy takes a struct by value as a NumPy array of one element.
        arguments = tuple(np.array(x) if isinstance(x, np.void) else x for x in arguments)
        with cupy.cuda.Device(self.device.ordinal):
            native = None if stream is None else cast(CudaStream, stream).native
            self._function(grid, block, arguments, shared_mem=shared, stream=native)


class CudaModule(Module):
    def __init__(self, device: Device, cubin: bytes) -> None:
        super().__init__()
        self._device = device
        self._module = cupy.cuda.function.Module()
        with cupy.cuda.Device(device.ordinal):
            self._module.load(cubin)

    def _find(self, name: str) -> Kernel | None:
        try:
            with cupy.cuda.Device(self._device.ordinal):
                return CudaKernel(self._device, name, self._module.get_function(name))
        except cupy.cuda.driver.CUDADriverError as error:
            if "CUDA_ERROR_NOT_FOUND" in str(error):
                return None
            raise


class CudaEvent(cupy.cuda.Event):  # type: ignore[misc]
    def seconds_since(self, start: CudaEvent) -> float:
        self.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, self)) / 1000


class CudaStream:
    """A CuPy stream whose events are made on its own device, whichever is current."""

    def __init__(self, ordinal: int, stream: Any) -> None:
        self._ordinal = ordinal
        self.native = stream
        self.ptr: int = stream.ptr

    def record(self, timing: bool = False) -> Any:
        with cupy.cuda.Device(self._ordinal):
            return self.native.record(CudaEvent(disable_timing=not timing))

    def wait_event(self, event: Any) -> None:
        with cupy.cuda.Device(self._ordinal):
            self.native.wait_event(event)

    def synchronize(self) -> None:
        with cupy.cuda.Device(self._ordinal):
            self.native.synchronize()


class CudaDevice(Device):
    backend = "cuda"

    def __init__(self, ordinal: int) -> None:
        properties = cupy.cuda.runtime.getDeviceProperties(ordinal)
        self.name = properties["name"].decode()
        self.total_memory = properties["totalGlobalMem"]
        super().__init__(ordinal, Nvrtc(f"sm_{properties['major']}{properties['minor']}"))

    def download(self, array: DeviceArray) -> NDArray[Any]:
        with cupy.cuda.Device(self.ordinal):
            return np.asarray(array.get())

    def owns(self, array: object) -> bool:
        return isinstance(array, cupy.ndarray) and array.data.device_id == self.ordinal

    def address(self, array: DeviceArray) -> int:
        return int(array.data.ptr)

    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        with cupy.cuda.Device(self.ordinal):
            return np.frombuffer(cupy.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)

    def copy_in(self, address: int, data: NDArray[np.uint8], stream: Stream) -> None:
        runtime = cupy.cuda.runtime
        handle = cast(CudaStream, stream).ptr
        with cupy.cuda.Device(self.ordinal):
            runtime.memcpyAsync(
                address, data.ctypes.data, data.nbytes, runtime.memcpyHostToDevice, handle
            )

    def copy(self, target: int, source: int, nbytes: int) -> None:
        runtime = cupy.cuda.runtime
        with cupy.cuda.Device(self.ordinal):
            stream = cupy.cuda.get_current_stream().ptr
            runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, stream)

    def current_stream(self) -> Stream:
        return CudaStream(self.ordinal, cupy.cuda.get_current_stream(self.ordinal))

    def stream(self) -> Stream:
        with cupy.cuda.Device(self.ordinal):
            return CudaStream(self.ordinal, cupy.cuda.Stream(non_blocking=True))

    def fault(self) -> str:
        for _ in range(2):  # an error that is not sticky is reported once
            try:
                cupy.cuda.Device(self.ordinal).synchronize()
            except cupy.cuda.runtime.CUDARuntimeError as error:
                problem = str(error)
            else:
                return ""
        return problem

    def release_memory(self, beyond: int = 0) -> None:
        with cupy.cuda.Device(self.ordinal):
            if cupy.get_default_memory_pool().total_bytes() > beyond:
                cupy.get_default_memory_pool().free_all_blocks()

    def versions(self) -> dict[str, str]:
        major, minor = divmod(cupy.cuda.runtime.driverGetVersion() // 10, 100)
        return {
            "cuda_driver": f"{major}.{minor}",
            "nvrtc": nvrtc.version(),
            "cupy": cupy.__version__,
        }

    def zstd_problem(self) -> str:
        return nvcomp.problem()

    def decompress_zstd(self, sources: Ints, sizes: Ints, targets: Ints, decoded: Ints) -> int:
        with cupy.cuda.Device(self.ordinal):
            stream = cupy.cuda.get_current_stream().ptr
            return nvcomp.decompress_zstd(
                self, stream, np.array([sources, sizes, decoded, targets])
            )

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        with cupy.cuda.Device(self.ordinal):
            return cupy.empty(shape, dtype)

    def _clear(self, array: DeviceArray) -> None:
        with cupy.cuda.Device(self.ordinal):
            array.data.memset_async(0, array.nbytes)

    def _load(self, binary: bytes) -> Module:
        return CudaModule(self, binary)
