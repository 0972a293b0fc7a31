"""Conversions between counts of different units, and between counts and floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.operations import cuda_text
from tailrace.kernels.compute.expressions.operations.arithmetic import spell_counts
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall, strict_cuda
from tailrace.kernels.compute.expressions.operations.operation import (
    Operation,
    strict_host,
)
from tailrace.kernels.compute.expressions.operations.ranges import Range
from tailrace.kernels.compute.expressions.program import SATURATED, Instruction, Scaling
from tailrace.kernels.compute.expressions.vectors import Vector

_LARGEST_CONVERTED = 1.5e38


def _scale(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    x, scaling = arguments[0].x, item.detail
    size = max(vectors.magnitude(x), 1) * scaling.multiplier + scaling.divisor
    x = _scaled(vectors.widened(x, size), scaling)
    if scaling.saturates:
        return (np.clip(x, -SATURATED, SATURATED) if x.dtype == object else x), False
    return x, vectors.outside(x, item.type)


def _scaled(x: Any, scaling: Scaling) -> Any:
    multiplier, divisor, rounding, _ = scaling
    x = x if multiplier == 1 else x * multiplier
    if divisor == 1:
        return x
    if rounding in ("floor", "ceil"):
        return x // divisor if rounding == "floor" else -(-x // divisor)
    size = (abs(x) + (divisor // 2 if rounding == "nearest" else 0)) // divisor
    return np.where(x < 0, -size, size)


def _spell_to_float(call: CudaCall) -> str:
    (x,), (given,) = call.xs, call.types
    if pa.types.is_floating(given) or given == pa.bool_():
        return x
    scale = kinds.scale(given)
    return f"quotient_of({x}, {cuda_text.integer(10**scale)})" if scale else f"to_double({x})"


def _to_float(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    x, scale = arguments[0].x, arguments[0].scale
    if scale > 22 or (scale and vectors.magnitude(x) > 2**53):
        x, scale = x.astype(object) / 10**scale, 0  # Python rounds this only once
    return (x.astype(np.float64) / 10.0**scale).astype(f"f{item.type.byte_width}"), False


def _spell_from_float(call: CudaCall) -> str:
    kind = call.instruction.type
    rounding = "round" if pa.types.is_decimal(kind) else "rint"
    whole = f"{rounding}(double({call.xs[0]}) * {10.0 ** kinds.scale(kind)!r})"
    return cuda_text.checked(f"from_whole({whole}, bad)", kind)


def _from_float(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    real = arguments[0].x.astype(np.float64) * 10.0 ** kinds.scale(item.type)
    whole = vectors.rounded(real) if pa.types.is_decimal(item.type) else np.rint(real)
    is_bad = ~(abs(whole) < _LARGEST_CONVERTED)
    whole = np.where(is_bad, 0, whole)
    is_narrow = abs(whole).max(initial=0) < 2**63
    x = whole.astype(np.int64) if is_narrow else np.array([int(value) for value in whole], object)
    return x, is_bad | vectors.outside(x, item.type)


def _in_order(item: Instruction, arguments: Sequence[Range]) -> Range:
    """The range rule of a conversion that keeps order, so that bounds convert to bounds."""
    low, high = (OPERATIONS[item.operation].host(item, [end], 1) for end in arguments[0][:2])
    return arguments[0]._replace(low=low, high=high)


OPERATIONS = {
    # Its detail is a `Scaling`.
    "scale": Operation(None, strict_cuda(spell_counts), strict_host(_scale), _in_order),
    "to_float": Operation(None, strict_cuda(_spell_to_float), strict_host(_to_float), _in_order),
    "from_float": Operation(
        None,
        strict_cuda(_spell_from_float),
        strict_host(_from_float),
        fault="meets a NaN or overflows {type}",
    ),
}
