"""nvCOMP's batched Zstandard encoder and Deflate decoder, through its C interface."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from tailrace.kernels.errors import DeviceError
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints

# Batches are limited because nvCOMP's scratch space grows with them.
BATCH_BYTES = 128 << 20
BATCH_FRAMES = 2048
_SOURCE_ALIGNMENT, _TARGET_ALIGNMENT = 4, 16


class _Options(ctypes.Structure):
    """nvCOMP's options for either direction. All zeros select the defaults."""

    _fields_ = (("backend", ctypes.c_int), ("reserved", ctypes.c_char * 60))


@functools.cache
def _library() -> ctypes.CDLL:
    from nvidia import libnvcomp

    # The calls below follow these versions' headers. cuDF pins the first.
    if not libnvcomp.__version__.startswith(("5.3.", "6.")):
        raise ImportError(f"version {libnvcomp.__version__} is installed, not 5.3 or 6")
    major = libnvcomp.__version__.partition(".")[0]
    return ctypes.CDLL(f"{libnvcomp.__path__[0]}/lib64/libnvcomp.so.{major}")


@functools.cache
def problem() -> str:
    try:
        _library()
    except (ImportError, OSError) as error:
        return f"nvCOMP, which the cuda12 and cuda13 extras install, did not load: {error}"
    return ""


def compress_zstd(
    device: Device, stream: int, sources: Ints, sizes: Ints
) -> tuple[DeviceArray, Ints, Ints]:
    """Returns the array that holds the frames, and their addresses and sizes."""
    distinct, which = np.unique(sizes, return_inverse=True)
    rooms = np.array([_frame_room(size) for size in distinct.tolist()], np.int64)[which]
    memory = device.empty(int(rooms.sum()))
    targets = device.address(memory) + rooms.cumsum() - rooms
    sources, copies = sources.copy(), []
    for k in np.flatnonzero(sources % _SOURCE_ALIGNMENT):
        copies.append(device.empty(int(sizes[k])))
        device.copy_bytes(device.address(copies[-1]), int(sources[k]), int(sizes[k]))
        sources[k] = device.address(copies[-1])
    batches = _batches(np.array([sources, sizes, targets]), sizes) if len(sizes) else []
    written = [_compress_batch(device, stream, batch) for batch in batches]
    return memory, targets, np.concatenate([np.empty(0, np.int64), *written])


def _compress_batch(device: Device, stream: int, frames: Ints) -> Ints:
    size, pointer = ctypes.c_size_t, ctypes.c_void_p
    count, scratch_bytes = frames.shape[1], _scratch_bytes("Compress", frames[1], stream)
    table, scratch = device.upload(frames), device.empty(scratch_bytes.value)
    written, statuses = device.zeros(count, np.int64), device.zeros(count, np.int32)
    sources, sizes, targets = (pointer(device.address(row)) for row in table)
    with device.library("zstd", int(frames[1].sum())):
        _check(
            _library().nvcompBatchedZstdCompressAsync(
                *(sources, sizes, size(int(frames[1].max())), size(count)),
                *(pointer(device.address(scratch)), scratch_bytes, targets),
                *(pointer(device.address(written)), _Options()),
                *(pointer(device.address(statuses)), pointer(stream)),
            )
        )
    _check(int(device.download(statuses).max()))
    return device.download(written)


def decompress_deflate(device: Device, stream: int, members: Ints) -> None:
    """Decodes streams.

    The rows of `members` are their sources, sizes, decoded sizes and targets.
    """
    count, decoded = members.shape[1], members[2]
    scratch_bytes = _scratch_bytes("Decompress", decoded, stream, "Deflate")
    table, scratch = device.upload(members), device.empty(scratch_bytes.value)
    written, statuses = device.zeros(count, np.int64), device.zeros(count, np.int32)
    sources, sizes, capacities, targets, to_written, to_statuses, to_scratch = (
        ctypes.c_void_p(device.address(array)) for array in (*table, written, statuses, scratch)
    )
    with device.library("deflate", int(decoded.sum())):
        _check(
            _library().nvcompBatchedDeflateDecompressAsync(
                *(sources, sizes, capacities, to_written, ctypes.c_size_t(count), to_scratch),
                *(scratch_bytes, targets, _Options(), to_statuses, ctypes.c_void_p(stream)),
            )
        )
    _check(int(device.download(statuses).max()))


def _frame_room(size: int) -> int:
    found = ctypes.c_size_t()
    most = _library().nvcompBatchedZstdCompressGetMaxOutputChunkSize
    _check(most(ctypes.c_size_t(size), _Options(), ctypes.byref(found)))
    return found.value + -found.value % _TARGET_ALIGNMENT


def _batches(frames: Ints, sizes: Ints) -> list[Ints]:
    filled = (np.cumsum(sizes) - sizes) // BATCH_BYTES + np.arange(len(sizes)) // BATCH_FRAMES
    return np.split(frames, np.flatnonzero(np.diff(filled)) + 1, axis=1)


def _scratch_bytes(
    direction: str, decoded: Ints, stream: int, codec: str = "Zstd"
) -> ctypes.c_size_t:
    library, found = _library(), ctypes.c_size_t()
    count, longest, total = map(ctypes.c_size_t, (len(decoded), decoded.max(), decoded.sum()))
    arguments = count, longest, _Options(), ctypes.byref(found), total
    # Version 6 renamed this call, and gave it a stream.
    if hasattr(library, name := f"nvcompBatched{codec}{direction}GetTempSize"):
        _check(getattr(library, name)(*arguments, ctypes.c_void_p(stream)))
    else:
        _check(getattr(library, f"{name}Async")(*arguments))
    return found


def _check(status: int) -> None:
    if status:
        raise DeviceError(f"nvCOMP failed with status {status}")
