"""Which columns can be viewed as plain tensors, and with what dtype and shape."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.types import storage_type
from tailrace.kernels.errors import UsageError

# DLPack and the Arrow C Device interface number devices alike.
DEVICE_CPU = 1
DEVICE_CUDA = 2
_ON_GPU = (DEVICE_CUDA, 13)  # 13 is managed memory


def element_layout(arrow_type: pa.DataType) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """Returns the NumPy dtype and the shape of one row. Dates and times become integers."""
    inner = storage_type(arrow_type)
    if pa.types.is_fixed_size_list(inner):
        dtype, shape = element_layout(inner.value_type)
        return dtype, (inner.list_size, *shape)
    if pa.types.is_boolean(inner):
        return np.dtype(np.bool_), ()
    if pa.types.is_floating(inner):
        return np.dtype(f"f{inner.byte_width}"), ()
    if pa.types.is_unsigned_integer(inner):
        return np.dtype(f"u{inner.byte_width}"), ()
    is_time = pa.types.is_temporal(inner) and not pa.types.is_interval(inner)
    if pa.types.is_signed_integer(inner) or is_time:
        return np.dtype(f"i{inner.byte_width}"), ()
    raise UsageError(
        f"a column of {arrow_type} is no tensor: only numbers, bools, dates, times and "
        "fixed-size lists of them are. Hand it over through Arrow instead"
    )


def is_on_gpu(values: Any) -> bool:
    # PyArrow's arrays have the method, but it raises for most types.
    has_device = hasattr(values, "__dlpack_device__") and not isinstance(values, pa.Array)
    return has_device and values.__dlpack_device__()[0] in _ON_GPU


def taken_in(values: Any) -> tuple[Any, bool]:
    """Detaches an array from any gradient, and returns it with whether it is on a GPU.

    One that is on a GPU comes back as a CuPy array.
    """
    if getattr(values, "requires_grad", False):
        values = values.detach()
    if str(getattr(values, "dtype", "")) == "torch.bfloat16":
        values = values.float()  # Arrow has no such type, and float32 holds each value exactly
    if not is_on_gpu(values):
        return values, False
    import cupy

    return values if isinstance(values, cupy.ndarray) else cupy.from_dlpack(values), True


def refuse_nulls(null_count: int) -> None:
    if null_count:
        raise UsageError(
            f"the column has {null_count:,} nulls, which a tensor cannot hold; "
            "replace them first with column.fill_null(value)"
        )


def fill_value(arrow_type: pa.DataType, value: object) -> np.generic:
    """Converts `value` to the column's element type. An integer type must hold it exactly."""
    dtype, _ = element_layout(arrow_type)
    if isinstance(value, numbers.Real | np.bool_):
        try:
            with np.errstate(all="raise", under="ignore"):
                converted: np.generic = dtype.type(value)
            if dtype.kind == "f" or converted.item() == value:
                return converted
        except (ArithmeticError, ValueError):
            pass
    raise UsageError(f"a column of {arrow_type} cannot hold {value!r}")
