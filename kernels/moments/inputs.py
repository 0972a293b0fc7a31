"""What callers pass, in any of its forms, as one strided array of numbers per column."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import tensors
from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.runtime.device import Device, DeviceArray

CELL_COLUMNS = ("left", "right", "c0", "c1", "c2", "c3")


class Numbers(NamedTuple):
    """One input column: an array of any numeric type and stride, perhaps with a validity bitmap."""

    array: Any
    validity: DeviceArray | None = None

    @property
    def is_plain(self) -> bool:
        return self.validity is None and self.array.dtype == np.float64

    def words(self, device: Device) -> list[int]:
        """Returns the fields of `Input` in `input.cuh`. A single number stands for every row."""
        array = self.array
        bitmap = 0 if self.validity is None else device.address(self.validity)
        stride = array.strides[0] if array.ndim else 0
        return [device.address(array), stride, bitmap, ord(array.dtype.kind), array.itemsize]


def device_near(backend: str, *inputs: Any) -> Device | None:
    """Returns the backend's device. On `cuda` it is the GPU of the first input that is on one."""
    return device_for(backend, next((k for k in map(_gpu_of, inputs) if k is not None), 0))


def _gpu_of(given: Any) -> int | None:
    if isinstance(given, Mapping):
        found = (_gpu_of(given[name]) for name in CELL_COLUMNS if name in given)
        return next((ordinal for ordinal in found if ordinal is not None), None)
    if isinstance(given, Column | Table):
        return given.device.ordinal if given.device and given.device.backend == "cuda" else None
    return int(given.__dlpack_device__()[1]) if tensors.is_on_gpu(given) else None


def cell_inputs(device: Device | None, cells: Any, branches: Any) -> list[Numbers]:
    """Returns the six columns and any branches, on the device or, without one, on the host."""
    names = getattr(cells, "column_names", None)
    if names is None and hasattr(cells, "keys"):
        names = [str(key) for key in cells.keys()]  # noqa: SIM118 - a DataFrame is no dict
    if names is None:
        inputs = _from_matrix(device, cells)
    else:
        for name in CELL_COLUMNS:
            Names(names).index(name, "the table of cells")
        inputs = [_from_column(device, cells[name], name) for name in CELL_COLUMNS]
    if branches is not None:
        inputs.append(_from_column(device, branches, "branches"))
    count = len(inputs[0].array)
    for name, numbers in zip((*CELL_COLUMNS, "branches"), inputs, strict=False):
        if len(numbers.array) != count:
            raise UsageError(f"{name} has {len(numbers.array):,} values, but left has {count:,}")
    return inputs


def row_inputs(device: Device | None, **columns: Any) -> tuple[int, list[Numbers]]:
    """Returns the number of rows, and each column, which may be one number for all rows."""
    inputs = {
        name: _from_column(device, values, name, may_be_single=True)
        for name, values in columns.items()
    }
    lengths = {name: len(numbers.array) for name, numbers in inputs.items() if numbers.array.ndim}
    if len(set(lengths.values())) > 1:
        found = " and ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise UsageError(f"{' and '.join(lengths)} must have a value for each row, but {found}")
    return next(iter(lengths.values()), 1), list(inputs.values())


def require_numbers(arrow_type: pa.DataType, name: str) -> None:
    allowed = pa.types.is_floating, pa.types.is_integer, pa.types.is_null
    if not any(is_allowed(arrow_type) for is_allowed in allowed):
        raise UsageError(f"{name} must hold floats or integers, not {arrow_type}")


def _from_matrix(device: Device | None, cells: Any) -> list[Numbers]:
    matrix = as_array(device, cells, "cells")
    if matrix.shape == (0,):
        matrix = matrix.reshape(0, len(CELL_COLUMNS))
    if matrix.ndim != 2 or matrix.shape[1] != len(CELL_COLUMNS):
        raise UsageError(
            f"cells must have the shape [n, 6] ({', '.join(CELL_COLUMNS)}); "
            f"got {list(matrix.shape)}"
        )
    return [Numbers(column) for column in matrix.T]


def _from_column(
    device: Device | None, values: Any, name: str, may_be_single: bool = False
) -> Numbers:
    if isinstance(values, Column | pa.Array | pa.ChunkedArray):
        require_numbers(values.type, name)
        if device and isinstance(values, DeviceColumn) and values.buffers:
            values.wait()
            array, validity = values.with_validity(None).tensor(), values.validity
            if values.device is device:
                return Numbers(array, validity)
            if values.device.backend == device.backend:  # another GPU
                return Numbers(
                    device.upload(array), validity if validity is None else device.upload(validity)
                )
        arrow = values.to_arrow() if isinstance(values, Column) else values
        values = arrow.to_numpy(zero_copy_only=False)  # nulls become NaN
    array = as_array(device, values, name)
    if array.ndim != 1 and not (may_be_single and array.ndim == 0):
        raise UsageError(f"{name} must have one dimension; got the shape {list(array.shape)}")
    return Numbers(array)


def as_array(device: Device | None, values: Any, name: str) -> Any:
    """Returns the values as an array on the device. What is already there is not copied."""
    values, is_on_gpu = tensors.taken_in(values)
    if is_on_gpu:
        if device and device.backend == "cuda" and values.dtype.kind in "fiu":
            return values if device.owns(values) else device.upload(values)
        values = values.get()
    try:
        array = np.asarray(values)
        if array.dtype.hasobject:  # None stands for null
            array = array.astype(np.float64)
    except (OverflowError, TypeError, ValueError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "fiu":
        raise UsageError(f"{name} must hold floats or integers, not {array.dtype}")
    if np.ma.is_masked(values):
        array = np.where(values.mask, np.nan, array)
    if array.itemsize > 8 or not array.dtype.isnative:
        array = array.astype(np.float64)
    return device.upload(array) if device else array
