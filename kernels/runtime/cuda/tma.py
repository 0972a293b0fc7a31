"""Tensor maps, which tell Hopper's Tensor Memory Accelerator how to copy tiles of an array."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from cuda.bindings import driver

from tailrace.kernels.errors import DeviceError, UsageError
from tailrace.kernels.runtime.launch import TensorMap

if TYPE_CHECKING:
    from tailrace.kernels.runtime.cuda.device import CudaDevice

_ENCODED_BYTES = 128
_ALIGNMENT = 16
_MAX_RANK = 5
_MAX_BOX = 256
_TYPES = {"f2": "FLOAT16", "f4": "FLOAT32", "f8": "FLOAT64", "i4": "INT32", "i8": "INT64"}
_SWIZZLES = {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}


def tensor_map(device: CudaDevice, array: Any, box: Sequence[int], swizzle: int) -> TensorMap:
    major, minor = device.compute_capability
    if major < 9:
        raise DeviceError(
            f"TMA tensor maps need compute capability 9.0 (Hopper) or later; {device.name} has "
            f"{major}.{minor}"
        )
    if problem := _problem(device, array, box, swizzle):
        raise UsageError(f"a tensor map needs {problem}")
    kind = _TYPES.get(array.dtype.str[1:], f"UINT{8 * array.itemsize}")
    # The driver lists axes from the innermost, and implies that one's stride.
    encoded = device.context.call(
        driver.cuTensorMapEncodeTiled,
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
        array.ndim,
        device.address(array),
        [driver.cuuint64_t(size) for size in array.shape[::-1]],
        [driver.cuuint64_t(stride) for stride in array.strides[-2::-1] or [_ALIGNMENT]],
        [driver.cuuint32_t(int(size)) for size in box[::-1]],
        [driver.cuuint32_t(1) for _ in box],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{_SWIZZLES[swizzle]}"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return TensorMap(ctypes.string_at(encoded.getPtr(), _ENCODED_BYTES), array)


def _problem(device: CudaDevice, array: Any, box: Sequence[int], swizzle: int) -> str:
    if not device.owns(array):
        return f"an array on this device; got {type(array).__name__}"
    if not (1 <= array.ndim <= _MAX_RANK and array.size and array.itemsize in (1, 2, 4, 8)):
        return f"1 to {_MAX_RANK} axes, some data, and elements of 1, 2, 4 or 8 bytes"
    steps = device.address(array), *array.strides[:-1]
    if array.strides[-1] != array.itemsize or any(step % _ALIGNMENT or step <= 0 for step in steps):
        return (
            f"contiguous rows that each start at a multiple of {_ALIGNMENT} bytes; "
            f"the strides are {array.strides}"
        )
    is_box = isinstance(box, tuple | list) and len(box) == array.ndim
    if not is_box or not all(isinstance(n, int | np.integer) and 0 < n <= _MAX_BOX for n in box):
        return f"a box with a size from 1 to {_MAX_BOX} for each of {array.ndim} axes; got {box!r}"
    if swizzle not in _SWIZZLES:
        return f"a swizzle of 0, 32, 64 or 128 bytes; got {swizzle!r}"
    row = box[-1] * array.itemsize
    if row % _ALIGNMENT or row > (swizzle or row):
        return (
            f"a box whose rows are a multiple of 16 bytes, and at most any swizzle; they are {row}"
        )
    return ""
