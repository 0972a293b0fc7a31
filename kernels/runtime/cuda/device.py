"""The `Device` of a real GPU, built on CuPy and the CUDA driver's API."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import uuid
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from tailrace.kernels.errors import DeviceError
from tailrace.kernels.runtime.compile import nvrtc
from tailrace.kernels.runtime.cuda import nvcomp, pools, tma
from tailrace.kernels.runtime.cuda.driver import Context, Status, checked
from tailrace.kernels.runtime.cuda.modules import CudaImage
from tailrace.kernels.runtime.cuda.streams import CudaGraph, CudaStream
from tailrace.kernels.runtime.device import Device, DeviceArray, Driver, Ints
from tailrace.kernels.runtime.launch import TensorMap
from tailrace.kernels.runtime.limits import Extent, Limits
from tailrace.kernels.runtime.memory import Allocation, HostBytes
from tailrace.kernels.runtime.modules import Image
from tailrace.kernels.runtime.streams import Graph, Stream
from tailrace.kernels.runtime.table_ring import TableRing

_Pointer = driver.CUpointer_attribute
_INLINE_BYTES = 64 << 10  # a larger copy from pageable memory waits for the stream
_DLPACK_GPU = (2, 13)  # device memory, and managed memory


class CudaDevice(Device):
    backend = "cuda"
    arrays = cupy
    compute_capability: tuple[int, int]

    def __init__(self, ordinal: int) -> None:
        self.context = Context(ordinal)
        properties = cupy.cuda.runtime.getDeviceProperties(ordinal)
        self.name, self.total_memory = properties["name"].decode(), properties["totalGlobalMem"]
        self.multiprocessors = properties["multiProcessorCount"]
        self.compute_capability = major, minor = properties["major"], properties["minor"]
        if problem := nvrtc.problem_with(self.name, major, minor):
            raise DeviceError(problem)
        identity = checked(driver.cuDeviceGetUuid(self.context.device), "cuDeviceGetUuid")
        self.uuid = f"GPU-{uuid.UUID(bytes=bytes(identity.bytes))}"
        super().__init__(ordinal, nvrtc.Nvrtc(f"sm_{major}{minor}"))
        self._reachable = {ordinal}
        self.default_stream = CudaStream(self, cupy.cuda.Stream.null)
        self._streams: weakref.WeakValueDictionary[int, CudaStream] = weakref.WeakValueDictionary()
        self._idle_streams: dict[tuple[int, bool], list[Any]] = defaultdict(list)
        self._captures: list[None] = []
        self._unloading = threading.RLock()
        self._to_unload: list[Any] = []

    @functools.cached_property
    def limits(self) -> Limits:
        attribute = self.context.attribute

        def extent(name: str) -> Extent:
            return attribute(f"{name}_X"), attribute(f"{name}_Y"), attribute(f"{name}_Z")

        least, urgent = self.context.call(driver.cuCtxGetStreamPriorityRange)
        return Limits(
            attribute("MAX_THREADS_PER_BLOCK"),
            extent("MAX_BLOCK_DIM"),
            extent("MAX_GRID_DIM"),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            attribute("TOTAL_CONSTANT_MEMORY"),
            attribute("MAX_REGISTERS_PER_BLOCK"),
            attribute("WARP_SIZE"),
            (urgent, least),
        )

    def free_memory(self) -> int:
        return int(self.context.call(driver.cuMemGetInfo)[0])

    def versions(self) -> dict[str, str]:
        major, minor = divmod(cupy.cuda.runtime.driverGetVersion() // 10, 100)
        return {
            "cuda_driver": f"{major}.{minor}",
            "nvrtc": nvrtc.version(),
            "cupy": cupy.__version__,
        }

    def can_access(self, peer: Device) -> bool:
        if peer is self or not isinstance(peer, CudaDevice):
            return peer is self
        result = driver.cuDeviceCanAccessPeer(self.context.device, peer.context.device)
        return bool(checked(result, "cuDeviceCanAccessPeer"))

    def enable_peer_access(self, peer: Device) -> None:
        if not (isinstance(peer, CudaDevice) and self.can_access(peer)):
            raise DeviceError(f"{self!r} has no peer access to {peer!r}; copy between them instead")
        if peer is not self:
            result = self.context.attempt(driver.cuCtxEnablePeerAccess, peer.context.handle, 0)
            if result[0] != Status.CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED:
                checked(result, "enabling peer access")
            self._reachable.add(peer.ordinal)

    def fault(self) -> str:
        for _ in range(2):  # an error that is not sticky is reported once
            if not (status := self.context.attempt(driver.cuCtxSynchronize)[0]):
                return ""
        # Another thread's capture makes the wait fail, and is no fault.
        return "" if "CAPTURE" in status.name else str(status.name)

    def unload(self, module: Any) -> None:
        """Unloads a module after its kernels have ended.

        That wait would break a graph's capture, so it is put off until no capture is under way.
        """
        self._to_unload.append(module)
        self._unload_waiting()

    @contextlib.contextmanager
    def no_unloading(self) -> Iterator[None]:
        with self._unloading:
            self._captures.append(None)
        try:
            yield
        finally:
            self._captures.pop()
            self._unload_waiting()

    def tensor_map(self, array: DeviceArray, box: Sequence[int], swizzle: int = 0) -> TensorMap:
        return tma.tensor_map(self, array, box, swizzle)

    def release_memory(self, beyond: int = 0) -> None:
        with cupy.cuda.Device(self.ordinal):
            if cupy.get_default_memory_pool().total_bytes() > beyond:
                cupy.get_default_memory_pool().free_all_blocks()

    def owns(self, array: object) -> bool:
        return isinstance(array, cupy.ndarray) and array.data.device_id == self.ordinal

    def address(self, array: DeviceArray) -> int:
        return int(array.data.ptr)

    def pointer(self, array: Any) -> bytes | None:
        # `flags` builds an object, which costs a fifth of a launch.
        if isinstance(array, cupy.ndarray) and (array._c_contiguous or array._f_contiguous):
            data = array.data
            if data.device_id in self._reachable:
                address: int = data.ptr
                return address.to_bytes(8, "little")
        return None

    def problem_with(self, array: Any) -> str:
        if isinstance(array, cupy.ndarray) and array.data.device_id not in self._reachable:
            return f"is on GPU {array.data.device_id}; upload it, or enable peer access"
        if isinstance(array, np.ndarray):
            return "is in host memory; pass device.upload(array)"
        return super().problem_with(array)

    def copy_bytes(self, target: int, source: int, nbytes: int, stream: Any = None) -> None:
        handle = (stream or self.current_stream()).handle
        self.context.call(driver.cuMemcpyAsync, target, source, nbytes, handle)

    def upload_table(self, table: NDArray[Any]) -> DeviceArray:
        is_quick = table.nbytes < _INLINE_BYTES and not self.staging.unfinished
        if is_quick or self.current_stream() is not self.default_stream:
            return self.upload(table)
        return self._table_ring.upload(table)

    def table_programs(self) -> list[tuple[str, tuple[str, ...]]]:
        return [TableRing.program()]

    @functools.cached_property
    def _table_ring(self) -> TableRing:
        return TableRing(self)

    def staging_driver(self) -> Driver:
        library = ctypes.CDLL("libcuda.so.1")
        functions = library.cuMemcpyHtoDAsync_v2, library.cuEventRecord, library.cuEventSynchronize
        enter = functools.partial(driver.cuCtxSetCurrent, self.context.handle)
        return Driver(*functions, library.cuMemcpyDtoHAsync_v2, enter)

    def current_stream(self) -> CudaStream:
        native = cupy.cuda.get_current_stream(self.ordinal)
        if not native.ptr:
            return self.default_stream
        return self._streams.get(native.ptr) or CudaStream(self, native)

    @contextlib.contextmanager
    def annotation(self, name: str) -> Iterator[None]:
        cupy.cuda.nvtx.RangePush(name)
        try:
            yield
        finally:
            cupy.cuda.nvtx.RangePop()

    def zstd_problem(self) -> str:
        return nvcomp.problem()

    def compress_zstd(self, sources: Ints, sizes: Ints) -> tuple[DeviceArray, Ints, Ints]:
        with cupy.cuda.Device(self.ordinal):
            return nvcomp.compress_zstd(self, self.current_stream().ptr, sources, sizes)

    def decompress_deflate(self, sources: Ints, sizes: Ints, targets: Ints, decoded: Ints) -> int:
        members = np.array([sources, sizes, decoded, targets])
        with cupy.cuda.Device(self.ordinal):
            nvcomp.decompress_deflate(self, self.current_stream().ptr, members)
        return 1

    def _unload_waiting(self) -> None:
        with self._unloading, contextlib.suppress(IndexError, DeviceError):
            while not self._captures:
                module = self._to_unload.pop()
                self.context.attempt(driver.cuCtxSynchronize)
                self.context.attempt(driver.cuModuleUnload, module)

    def _adopted(self, array: Any) -> DeviceArray | None:
        if isinstance(array, np.ndarray):
            return None
        with cupy.cuda.Device(self.ordinal):
            if not isinstance(array, cupy.ndarray):
                if _is_on_a_gpu(array):
                    array = cupy.from_dlpack(array)
                elif hasattr(array, "__cuda_array_interface__"):
                    array = cupy.asarray(array)
                else:
                    return None
            if self.owns(array):
                return array if array.flags.c_contiguous else array.copy(order="C")
        with array.device:
            array = array if array.flags.c_contiguous else array.copy(order="C")
            cupy.cuda.get_current_stream().synchronize()
        own = self.empty(array.shape, array.dtype)
        self.copy(own, array)
        return own

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        if cupy.cuda.runtime.getDevice() == self.ordinal:  # switching devices is slow
            return pools.empty(self.ordinal, shape, dtype)
        with cupy.cuda.Device(self.ordinal):
            return pools.empty(self.ordinal, shape, dtype)

    def _download(self, array: DeviceArray) -> NDArray[Any]:
        try:
            with cupy.cuda.Device(self.ordinal):
                return np.asarray(array.get())
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise DeviceError(f"work on the device failed: {error}") from None

    def _fill(self, array: DeviceArray, byte: int, stream: CudaStream) -> None:
        if array.nbytes:
            self.context.call(
                driver.cuMemsetD8Async, array.data.ptr, byte, array.nbytes, stream.handle
            )

    def _pin(self, nbytes: int) -> NDArray[np.uint8]:
        try:
            with cupy.cuda.Device(self.ordinal):
                return np.frombuffer(
                    cupy.cuda.alloc_pinned_memory(max(nbytes, 1)), np.uint8, nbytes
                )
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise (MemoryError if "MemoryAllocation" in str(error) else DeviceError)(
                error
            ) from None

    def _register(self, array: NDArray[Any]) -> HostBytes:
        address, portable = array.ctypes.data, driver.CU_MEMHOSTREGISTER_PORTABLE
        self.context.call(driver.cuMemHostRegister, address, array.nbytes, portable)
        view = HostBytes(address, array.nbytes, array)
        weakref.finalize(
            view, self.context.attempt, driver.cuMemHostUnregister, address
        ).atexit = False
        return view

    def _locate(self, address: int) -> Allocation:
        def attribute(name: Any) -> int:
            return int(self.context.call(driver.cuPointerGetAttribute, name, address))

        memory_type = _Pointer.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        found = self.context.attempt(driver.cuPointerGetAttribute, memory_type, address)
        if found[0] == Status.CUDA_ERROR_INVALID_VALUE:
            return Allocation("host")
        is_host = int(checked(found, "locating")) == int(driver.CUmemorytype.CU_MEMORYTYPE_HOST)
        is_managed = attribute(_Pointer.CU_POINTER_ATTRIBUTE_IS_MANAGED)
        return Allocation(
            "managed" if is_managed else "pinned" if is_host else "device",
            attribute(_Pointer.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR),
            attribute(_Pointer.CU_POINTER_ATTRIBUTE_RANGE_SIZE),
        )

    def _stream(self, priority: int, independent: bool) -> Stream:
        idle = self._idle_streams[priority, independent]
        try:
            native = idle.pop()
        except IndexError:
            with cupy.cuda.Device(self.ordinal):
                native = cupy.cuda.Stream(non_blocking=independent, priority=priority)
        stream = self._streams[native.ptr] = CudaStream(self, native, priority, True)
        stream.is_independent = independent
        weakref.finalize(stream, idle.append, native).atexit = False
        return stream

    def _foreign_stream(self, stream: Any) -> Stream | None:
        is_cupys = isinstance(stream, cupy.cuda.Stream | cupy.cuda.ExternalStream)
        if not is_cupys or stream.device_id not in (-1, self.ordinal):
            return None
        return self._streams.get(stream.ptr) or CudaStream(self, stream)

    def _graph(self) -> Graph:
        return CudaGraph(self)

    def _load(self, binary: bytes, is_ours: bool) -> Image:
        return CudaImage(self, binary)


def _is_on_a_gpu(array: Any) -> bool:
    try:
        return array.__dlpack_device__()[0] in _DLPACK_GPU
    except (AttributeError, TypeError):  # PyArrow's arrays have the method, but mostly raise
        return False
