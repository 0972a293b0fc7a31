"""CAST and TRY_CAST, as the user writes them."""

from __future__ import annotations

import pyarrow as pa

from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import BOOL, DOUBLE, Builder
from tailrace.kernels.compute.expressions.functions import numbers, times
from tailrace.kernels.compute.expressions.kinds import NUMBERS, Family
from tailrace.kernels.compute.expressions.operations.times import FIRM_FAULTS
from tailrace.kernels.compute.expressions.program import Scaling


def cast(b: Builder, term: int, target: pa.DataType) -> int:
    found = times.cast(b, term, target)
    result = b.cast(term, target) if found is None else found
    if b.notes.has(result):
        # The type is now the user's. Other expressions may share the term, so a copy says that.
        result = b.emit("scale", result, detail=Scaling(rounding="trunc"), to=target)
        b.notes.forget(result)
    return result


def try_cast(b: Builder, term: int, target: pa.DataType) -> int:
    """Builds TRY_CAST: the cast's own fault becomes a null, but its argument's stays a fault."""
    goal = kinds.family(target)
    if b.type(term) == pa.string() and goal in (Family.BOOL, *NUMBERS):
        attempt = b.from_text(term, target)
    else:
        if b.family(term) is Family.TEXT and b.value(term) is not None and goal is not Family.TEXT:
            term = b.unfolded(term)
        attempt = cast(b, term, target)
    if b.type(term) == DOUBLE and target == pa.float32():
        is_lost = b.join("and", [numbers.is_finite(b, term), numbers.is_infinite(b, attempt)])
        return b.choose([is_lost], [b.literal(None, target), attempt])
    if attempt == term or b.is_literal(attempt):
        return attempt
    firm = [
        _own_fault(b, step)
        for step in _steps(b, term, attempt)
        if b.instruction(step).operation in FIRM_FAULTS
    ]
    return _or_null(b, attempt, term, *firm)


def _or_null(b: Builder, attempt: int, *kept: int) -> int:
    # The null among the arguments tells the evaluator that results need a validity bitmap.
    return b.emit("or_null", attempt, b.literal(None, BOOL), *kept)


def _steps(b: Builder, start: int, end: int) -> list[int]:
    """Returns the terms by which `end` is computed from `start`."""
    found, waiting = {start}, [end]
    while waiting:
        if (term := waiting.pop()) not in found:
            found.add(term)
            waiting += b.instruction(term).arguments
    return sorted(found - {start})


def _own_fault(b: Builder, term: int) -> int:
    """Returns the term, but null where it only passes on the fault of an argument."""
    lacking = [b.is_null(_or_null(b, argument)) for argument in b.instruction(term).arguments]
    return b.emit("if", b.join("or", lacking), b.literal(None, b.type(term)), term)
