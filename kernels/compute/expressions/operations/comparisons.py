"""Comparisons, of values that `Builder.comparable` has brought to one representation."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.compute.expressions import vectors
from tailrace.kernels.compute.expressions.operations import cuda_text, ranges
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall, strict_cuda
from tailrace.kernels.compute.expressions.operations.operation import (
    Operation,
    RangeRule,
    strict_host,
    truth_value,
)
from tailrace.kernels.compute.expressions.operations.ranges import Flags, Range
from tailrace.kernels.compute.expressions.program import Instruction
from tailrace.kernels.compute.expressions.vectors import Vector


def _comparison(symbol: str, on_numbers: np.ufunc, on_text: str) -> Operation:
    def compute(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
        a, b = (argument.x for argument in arguments)
        if isinstance(a, pa.Array):
            return _flags(vectors.on_text(getattr(pc, on_text), a, b)), False
        return on_numbers(a, b).astype(bool, copy=False), False

    spell = strict_cuda(lambda call: f" {symbol} ".join(call.xs))
    return Operation(truth_value, spell, strict_host(compute), _compared)


def _compared(item: Instruction, arguments: Sequence[Range]) -> Range:
    operation, (a, b) = item.operation, arguments
    if operation == "eq":
        never = _surely("lt", a.high, b.low) | _surely("lt", b.high, a.low)
        always = _surely("le", a.high, b.low) & _surely("le", b.high, a.low)
    else:
        never = _surely("le" if operation == "lt" else "lt", b.high, a.low)
        always = _surely(operation, a.high, b.low)
    both = a.may_be_valid & b.may_be_valid
    return ranges.condition(both & ~never, both & (~always | a.may_be_nan | b.may_be_nan))


def _surely(operation: str, a: Vector, b: Vector) -> Flags:
    found = OPERATIONS[operation].host(Instruction(operation, pa.bool_()), [a, b], 1)
    result: Flags = found.valid & found.x
    return result


def _spell_in(call: CudaCall) -> str:
    getter = f"[&](u64 at) {{ return {cuda_text.literal(call.types[0], 'at')}; }}"
    return f"is_listed({call.xs[0]}, table, {call.detail_at}, {getter})"


def _is_in(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    x, values = arguments[0].x, item.detail
    if isinstance(x, pa.Array):
        return _flags(pc.is_in(x, pa.array(values, x.type))), False
    if x.dtype == object:
        return np.frompyfunc(set(values).__contains__, 1, 1)(x).astype(bool), False
    if x.dtype.kind == "f":
        return np.isin(x, np.array(values, x.dtype)), False
    return np.isin(x, np.array([v for v in values if -(2**63) <= v < 2**63], np.int64)), False


def _listed_between(values: Sequence[Any], low: Any, high: Any) -> tuple[bool, bool]:
    is_hit = bisect.bisect_left(values, low) < bisect.bisect_right(values, high)
    return is_hit, is_hit and low == high


def _starts_with(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    return _flags(pc.starts_with(arguments[0].x, item.detail)), False


def _prefix_between(prefix: bytes, low: bytes, high: bytes) -> tuple[bool, bool]:
    size = len(prefix)
    return low[:size] <= prefix <= high, low[:size] == prefix == high[:size]


def _matching(between: Callable[[Any, Any, Any], tuple[bool, bool]]) -> RangeRule:
    """Makes a range rule.

    `between` says whether some values between bounds match, and if all do.
    """

    def range_rule(item: Instruction, arguments: Sequence[Range]) -> Range:
        # Many zones have the same bounds.
        (subject,), matches = arguments, functools.cache(functools.partial(between, item.detail))
        ends = np.broadcast_arrays(*(np.array(end.x.tolist(), object) for end in subject[:2]))
        some, every = np.array(list(map(matches, *ends)), bool).reshape(-1, 2).T
        is_unknown = ~(subject.low.valid & subject.high.valid)
        may_be_false = is_unknown | ~every | subject.may_be_nan
        return ranges.condition(
            subject.may_be_valid & (is_unknown | some), subject.may_be_valid & may_be_false
        )

    return range_rule


def _flags(truths: pa.Array) -> Any:
    return truths.to_numpy(zero_copy_only=False)


OPERATIONS = {
    "lt": _comparison("<", np.less, "less"),
    "le": _comparison("<=", np.less_equal, "less_equal"),
    "eq": _comparison("==", np.equal, "equal"),
    # Its detail is the sorted values.
    "in": Operation(
        truth_value,
        strict_cuda(_spell_in),
        strict_host(_is_in),
        _matching(_listed_between),
        has_literal_detail=True,
    ),
    # Its detail is the prefix, as bytes.
    "starts_with": Operation(
        truth_value,
        strict_cuda(lambda call: f"starts_with({call.xs[0]}, literals.text({call.detail_at}))"),
        strict_host(_starts_with),
        _matching(_prefix_between),
        has_literal_detail=True,
    ),
}
