"""How the `cpu` backend holds an instruction's values, and converts them from and to Arrow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns.column import one_array
from tailrace.kernels.columns.types import storage_type, with_large_offsets
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import COUNTED, Family

_ALL_VALID = np.ones(1, bool)
_NO_FAULT = np.zeros(1, np.int32)
_WORD = 2**64 - 1


class Vector(NamedTuple):
    """An instruction's values. Each array has an entry for every row, or one for all rows."""

    x: Any  # a NumPy array or, for text, a PyArrow one without nulls
    valid: NDArray[np.bool_] = _ALL_VALID  # false for a fault too
    fault: NDArray[np.int32] = _NO_FAULT
    scale: int = 0


def constant(value: Any, kind: pa.DataType) -> Vector:
    family, valid = kinds.family(kind), np.array([value is not None])
    if family is Family.TEXT:
        return Vector(pa.array([value or b""], pa.large_binary()), valid)
    if family is Family.FLOAT:
        return Vector(np.array([0 if value is None else value], f"f{kind.byte_width}"), valid)
    x = np.array([value or 0], np.int64 if abs(value or 0) < 2**63 else object)
    return Vector(x, valid, scale=kinds.scale(kind))


def only_value(vector: Vector) -> Any:
    if not vector.valid[0]:
        return None
    if isinstance(vector.x, pa.Array):
        return vector.x[0].as_py()
    return float(vector.x[0]) if vector.x.dtype.kind == "f" else int(vector.x[0])


def magnitude(x: Any) -> int:
    return max(-int(x.min(initial=0)), int(x.max(initial=0)))


def widened(x: Any, size: int) -> Any:
    """Returns counts as int64 or, if results may reach `size` beyond that, as Python integers."""
    return x.astype(np.int64 if size < 2**63 else object, copy=False)


def outside(x: Any, kind: pa.DataType) -> Any:
    """Returns a mask of the counts that the type cannot hold, or just False if there are none."""
    low, high = kinds.bounds(kind)
    if low <= int(x.min(initial=0)) and int(x.max(initial=0)) <= high:
        return False
    return (x < low) | (x > high)


def checked(vector: Vector, is_bad: Any, number: int) -> Vector:
    """Turns the valid rows where `is_bad` is set into the fault `number`."""
    if not np.any(is_bad):
        return vector
    x, valid, fault, scale = vector
    fault = np.where(is_bad & valid, number, fault)
    return Vector(np.where(is_bad, 0, x), valid & ~is_bad, fault, scale)


def from_arrow(column: pa.Array | pa.ChunkedArray, kind: pa.DataType, number: int = 1) -> Vector:
    """Loads a column as its computed type `kind`.

    A decimal that is too long gets fault `number`.
    """
    array, family = whole(column), kinds.family(kind)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    valid = array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else _ALL_VALID
    if family is Family.TEXT:
        text = getattr(array, "storage", array).cast(pa.large_binary())
        return Vector(text.fill_null(b"") if array.null_count else text, valid)
    if family is Family.FLOAT:
        return Vector(raw(array, "f").astype(f"f{kind.byte_width}", copy=False), valid)
    if family is Family.BOOL:
        return Vector(array.fill_null(False).to_numpy(zero_copy_only=False), valid)
    if family not in COUNTED:
        return Vector(np.zeros(1, np.int64), valid)
    low, high = words(array)
    fits = high is None or bool((high == low >> 63).all())
    x = low if fits else high.astype(object) << 64 | low.view(np.uint64).astype(object)
    is_bad = pa.types.is_decimal(kind) and outside(x, kind)
    return checked(Vector(x, valid, scale=kinds.scale(kind)), is_bad, number)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else one_array(column)


def raw(array: pa.Array, letter: str) -> Any:
    """Views a fixed-width array's values, nulls included. A wide value is a row of words."""
    width = storage_type(array.type).byte_width
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    data = data[array.offset * width :][: len(array) * width]
    return data.view(f"{letter}{width}") if width <= 8 else data.view("i8").reshape(-1, width // 8)


def words(array: pa.Array) -> tuple[Any, Any]:
    """Splits counts into their low and high 64 bits. The second is None if it is not needed."""
    values = raw(array, "u" if pa.types.is_unsigned_integer(array.type) else "i")
    if values.ndim == 2:
        return np.ascontiguousarray(values[:, 0]), values[:, 1]
    high = np.zeros(len(values), np.int64) if values.dtype == np.uint64 else None
    return values.astype(np.int64, copy=False), high


def to_arrow(vector: Vector, kind: pa.DataType, rows: int) -> pa.Array:
    x, family = vector.x, kinds.family(kind)
    if family is Family.NULL:
        return pa.nulls(rows)
    is_full = vector.valid.all()
    validity = None if is_full else pa.array(np.broadcast_to(vector.valid, rows)).buffers()[1]
    if family is Family.TEXT:
        text = x if len(x) == rows and not x.offset else x.take(np.arange(rows) % max(len(x), 1))
        array = pa.Array.from_buffers(
            with_large_offsets(kind), rows, [validity, *text.buffers()[1:]]
        )
        return array.cast(kind) if array.nbytes < 2**31 else array
    x = np.broadcast_to(x, rows)
    if family is Family.BOOL:
        data = pa.array(x != 0).buffers()[1]
    elif family is Family.FLOAT:
        data = pa.py_buffer(np.ascontiguousarray(x))
    else:
        data = pa.py_buffer(_stored(x, kind.byte_width))
    return pa.Array.from_buffers(kind, rows, [validity, data])


def _stored(x: Any, width: int) -> Any:
    low = (x & _WORD).astype(np.uint64).view(np.int64) if x.dtype == object else x
    if width <= 8:
        return low.astype(f"i{width}")
    return np.column_stack([low, (x >> (64 if x.dtype == object else 63)).astype(np.int64)])


def on_text(function: Callable[..., Any], *arrays: pa.Array) -> pa.Array:
    """Calls a PyArrow function, treating an array of one value as a scalar for every row."""
    if all(len(array) == 1 for array in arrays):
        return function(*arrays)
    return function(*(array[0] if len(array) == 1 else array for array in arrays))


def rounded(x: Any) -> Any:
    """Rounds to whole numbers. A half goes away from 0, as in C."""
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.copysign(1, x), whole)
