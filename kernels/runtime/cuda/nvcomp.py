"""nvCOMP's batched Zstandard decoder, through its C interface."""

from __future__ import annotations

import ctypes
import functools

import numpy as np

from tailrace.kernels.errors import DeviceError, ZstdError
from tailrace.kernels.runtime.device import Device, Ints

# nvCOMP's scratch space is about three times a batch's output.
BATCH_BYTES = 128 << 20
BATCH_FRAMES = 2048


class _Options(ctypes.Structure):
    _fields_ = (("backend", ctypes.c_int), ("reserved", ctypes.c_char * 60))


@functools.cache
def _library() -> ctypes.CDLL:
    from nvidia import libnvcomp

    # The calls below follow this major version's headers.
    if not libnvcomp.__version__.startswith("6."):
        raise ImportError(f"version {libnvcomp.__version__} is installed, not 6")
    return ctypes.CDLL(f"{libnvcomp.__path__[0]}/lib64/libnvcomp.so.6")


@functools.cache
def problem() -> str:
    try:
        _library()
    except (ImportError, OSError) as error:
        return f"nvCOMP, which the cuda12 and cuda13 extras install, did not load: {error}"
    return ""


def decompress_zstd(device: Device, stream: int, frames: Ints) -> int:
    """`frames` has the rows source, size, decoded size and target. Returns the batch count."""
    sizes = frames[2]
    filled = (np.cumsum(sizes) - sizes) // BATCH_BYTES + np.arange(len(sizes)) // BATCH_FRAMES
    batches = np.split(frames, np.flatnonzero(np.diff(filled)) + 1, axis=1)
    for batch in batches:
        _decompress_batch(device, stream, batch)
    return len(batches)


def _decompress_batch(device: Device, stream: int, frames: Ints) -> None:
    size, pointer = ctypes.c_size_t, ctypes.c_void_p
    count, decoded = frames.shape[1], frames[2]
    scratch_bytes = size()
    _check(
        _library().nvcompBatchedZstdDecompressGetTempSize(
            size(count),
            size(int(decoded.max())),
            _Options(),
            ctypes.byref(scratch_bytes),
            size(int(decoded.sum())),
            pointer(stream),
        )
    )
    table, scratch = device.upload(frames), device.empty(scratch_bytes.value)
    written, statuses = device.zeros(count, np.int64), device.zeros(count, np.int32)
    sources, sizes, capacities, targets = (pointer(device.address(row)) for row in table)
    with device.library("zstd", int(decoded.sum())):
        _check(
            _library().nvcompBatchedZstdDecompressAsync(
                *(sources, sizes, capacities, pointer(device.address(written)), size(count)),
                *(pointer(device.address(scratch)), scratch_bytes, targets, _Options()),
                *(pointer(device.address(statuses)), pointer(stream)),
            )
        )
    if device.download(statuses).any() or (device.download(written) != decoded).any():
        raise ZstdError("nvCOMP could not decode a Zstandard frame")


def _check(status: int) -> None:
    if status:
        raise DeviceError(f"nvCOMP failed with status {status}")
