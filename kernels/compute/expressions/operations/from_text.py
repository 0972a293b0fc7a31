"""Numbers and booleans from text, in every spelling that DuckDB takes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.operations import cuda_text
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall, strict_cuda
from tailrace.kernels.compute.expressions.operations.operation import Operation, strict_host
from tailrace.kernels.compute.expressions.operations.ranges import Range
from tailrace.kernels.compute.expressions.program import SATURATED, Instruction
from tailrace.kernels.compute.expressions.vectors import Vector

_BLANKS = " \t\n\v\f\r"
_RUN = "[0-9]+(?:_[0-9]+)*"
_EXACT = re.compile(
    rf"([-+]?)(?=\.?[0-9])({_RUN})?(?:\.({_RUN})?)?(?:[eE]([-+]?)({_RUN})\.?)?".encode()
)
_BASED = re.compile(rb"0x[0-9a-f]+(?:_[0-9a-f]+)*|0b[01]+(?:_[01]+)*", re.IGNORECASE)
_REAL = (
    rf"^[\t-\r ]*\+?-?(?:(?:{_RUN}(?:\.(?:{_RUN})?)?|\.{_RUN})(?:[eE][-+]?{_RUN})?"
    r"|(?i:inf|infinity|nan(?:\(\w*\))?))[\t-\r ]*$"
)
_EXPONENT_DIGITS = 13  # one that is this long is beyond any text's length
_TRUE, _FALSE = (b"1", b"t", b"y", b"yes", b"true"), (b"0", b"f", b"n", b"no", b"false")


def _spell_count(call: CudaCall) -> str:
    kind = call.instruction.type
    options = f"{kinds.scale(kind)}, {str(pa.types.is_integer(kind)).lower()}"
    return cuda_text.checked(f"count_from_text({call.xs[0]}, {options}, bad)", kind)


def _counts(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    """Arrow reads the plain spellings that need no rounding, and Python each distinct other one."""
    text, scale = arguments[0].x, kinds.scale(item.type)
    plain = rf"^-?[0-9]{{1,{max(min(kinds.MAX_DIGITS - scale, 20), 1)}}}(?:\.[0-9]{{0,{scale}}})?$"
    is_plain = np.asarray(pc.match_substring_regex(text, plain)) & (scale < kinds.MAX_DIGITS)
    widest = pa.decimal128(kinds.MAX_DIGITS, scale)
    read = vectors.from_arrow(text.filter(is_plain).cast(widest), widest).x
    coded = text.filter(~is_plain).dictionary_encode()
    others = np.array([_count(word, item.type) for word in coded.dictionary.to_pylist()], object)
    is_unread = np.broadcast_to(vectors.outside(others, item.type), len(others))
    others, codes = np.where(is_unread, 0, others), np.asarray(coded.indices)
    size = max(vectors.magnitude(read), vectors.magnitude(others))
    x, is_bad = vectors.widened(np.zeros(len(text), np.int64), size), ~is_plain
    x[is_plain], x[~is_plain] = read, vectors.widened(others, size)[codes]
    is_bad[~is_plain] = is_unread[codes]
    return x, is_bad | vectors.outside(x, item.type)


def _count(text: bytes, kind: pa.DataType) -> int:
    """Parses one number. Text that is no number gives a count that fits no type."""
    if pa.types.is_integer(kind) and _BASED.fullmatch(text.lstrip()):
        return int(text, 0)
    if not (match := _EXACT.fullmatch(text.strip())):
        return SATURATED
    sign, whole, fraction, exponent_sign, exponent = (
        part.replace(b"_", b"") for part in match.groups(b"")
    )
    digits = (whole + fraction).lstrip(b"0")
    shift = int(exponent_sign + b"0" + exponent.lstrip(b"0")[:_EXPONENT_DIGITS])
    kept = len(digits) - len(fraction) + shift + kinds.scale(kind)
    if not digits or kept < 0:
        return 0
    if kept > kinds.MAX_DIGITS:
        return SATURATED
    tenths = int(digits[: kept + 1].ljust(kept + 1, b"0"))
    return (tenths + 5) // 10 * (-1 if sign == b"-" else 1)


def _spell_float(call: CudaCall) -> str:
    name = cuda_text.held_as(call.instruction.type)
    return f"{name}_from_text({call.xs[0]}, literals.text({call.detail_at}), bad)"


def _floats(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    is_number = pc.match_substring_regex(arguments[0].x, _REAL)
    text = pc.if_else(is_number, arguments[0].x, b"0").view(pa.large_string())
    text = pc.replace_substring(pc.ascii_trim(text, _BLANKS + "+"), "_", "")
    return np.asarray(text.cast(item.type)), ~np.asarray(is_number)


def _truths(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    text = pc.ascii_lower(arguments[0].x.view(pa.large_string())).view(pa.large_binary())
    is_true, is_false = (
        np.asarray(pc.is_in(text, pa.array(words, text.type))) for words in (_TRUE, _FALSE)
    )
    return is_true, ~(is_true | is_false)


def _where_constant(item: Instruction, arguments: Sequence[Range]) -> Range:
    """A range rule. Text sorts unlike its values, so only a zone of a single text has bounds."""
    low, high = arguments[0][:2]
    is_constant = low.valid & high.valid & np.asarray(vectors.on_text(pc.equal, low.x, high.x))
    bound = OPERATIONS[item.operation].host(item, [low._replace(valid=is_constant)], 1)
    bound = bound._replace(valid=bound.valid & (bound.x == bound.x))
    may_be_nan = ~bound.valid & pa.types.is_floating(item.type)
    return arguments[0]._replace(low=bound, high=bound, may_be_nan=may_be_nan)


OPERATIONS = {
    "from_text": Operation(
        None,
        strict_cuda(_spell_count),
        strict_host(_counts),
        _where_constant,
        fault="meets text that is no number, or overflows {type}; TRY_CAST gives null instead",
        header="numeral.cuh",
    ),
    # Its detail is `powers_of_ten()`.
    "float_from_text": Operation(
        None,
        strict_cuda(_spell_float),
        strict_host(_floats),
        _where_constant,
        has_literal_detail=True,
        fault="meets text that is no number; TRY_CAST gives null instead",
        header="float_from_text.cuh",
    ),
    "truth_from_text": Operation(
        None,
        strict_cuda(lambda call: f"truth_from_text({call.xs[0]}, bad)"),
        strict_host(_truths),
        _where_constant,
        fault="meets text that is neither true nor false; TRY_CAST gives null instead",
        header="numeral.cuh",
    ),
}
