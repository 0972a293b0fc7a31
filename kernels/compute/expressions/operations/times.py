"""Operations on dates and times. `functions/times.py` builds SQL's functions from these few."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.compute.expressions import vectors
from tailrace.kernels.compute.expressions.operations import (
    cuda_text,
    ranges,
    time_calendar,
    time_formats,
    time_reading,
    time_writing,
    time_zones,
)
from tailrace.kernels.compute.expressions.operations.cuda_text import CudaCall, strict_cuda
from tailrace.kernels.compute.expressions.operations.operation import (
    Operation,
    always,
    strict_host,
)
from tailrace.kernels.compute.expressions.operations.ranges import NO, Range
from tailrace.kernels.compute.expressions.operations.time_calendar import MICROS_IN_DAY
from tailrace.kernels.compute.expressions.program import Instruction
from tailrace.kernels.compute.expressions.vectors import Vector

_COUNT = always(pa.int64())


def _counts(arguments: Sequence[Vector]) -> list[Any]:
    return [np.ascontiguousarray(argument.x, np.int64) for argument in arguments]


def _bounded(item: Instruction, arguments: Sequence[Range], rises: Sequence[bool]) -> Range:
    """The range rule of a function that only rises, or only falls, with each argument."""
    pairs = [
        (a.low, a.high) if up else (a.high, a.low) for a, up in zip(arguments, rises, strict=True)
    ]
    low, high = (OPERATIONS[item.operation].host(item, end, 1) for end in zip(*pairs, strict=True))
    may_be_null = functools.reduce(operator.or_, (a.may_be_null for a in arguments))
    may_be_valid = functools.reduce(operator.and_, (a.may_be_valid for a in arguments))
    return Range(low, high, may_be_null, may_be_valid, NO)


def _spell_sum(call: CudaCall) -> str:
    pairs = zip(call.xs, call.instruction.detail, strict=True)
    total = " + ".join(f"i128({x}) * {cuda_text.integer(weight)}" for x, weight in pairs)
    return cuda_text.checked(total, call.instruction.type)


def _sum(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    pairs = [(argument.x, weight) for argument, weight in zip(arguments, item.detail, strict=True)]
    size = sum(vectors.magnitude(x) * abs(weight) for x, weight in pairs)
    x = functools.reduce(operator.add, (vectors.widened(x, size) * weight for x, weight in pairs))
    return x, vectors.outside(x, item.type)


def _calendar_range(item: Instruction, arguments: Sequence[Range]) -> Range:
    if item.detail not in (*time_calendar.RISING, *time_calendar.RISING_FROM_YEAR_1):
        return ranges.unknown(item.type)
    found, first = _bounded(item, arguments, [True] * len(arguments)), arguments[0].low
    if item.detail in time_calendar.RISING:
        return found
    rises = first.valid & (first.x >= time_calendar.START_OF_YEAR_1)
    low, high = (end._replace(valid=end.valid & rises) for end in found[:2])
    return found._replace(low=low, high=high)


def _latest(kind: pa.DataType) -> int:
    """Returns the latest microsecond allowed. Only a timestamp's can run on into the next day."""
    return MICROS_IN_DAY - 1 if pa.types.is_time(kind) else 2 * MICROS_IN_DAY


def _make_time(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    hour, minute = _counts(arguments[:2])
    return time_calendar.make_time(hour, minute, arguments[2].x, _latest(item.type))


def _spell_zone_offset(call: CudaCall) -> str:
    rules = f"{_detail(call)}.data, {_detail(call)}.length"
    return f"calendar::zone_offset({call.xs[0]}, {rules}, {time_zones.REPEATS_FROM}ll)"


def _offset_range(item: Instruction, arguments: Sequence[Range]) -> Range:
    _, offsets = time_zones.columns(item.detail)
    low, high = (vectors.constant(int(x), item.type) for x in (offsets.min(), offsets.max()))
    return arguments[0]._replace(low=low, high=high)


def _detail(call: CudaCall) -> str:
    return f"literals.text({call.detail_at})"


def _write(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    days, nanos = _counts(arguments)
    return time_writing.write_time(days, nanos, time_formats.unpacked(item.detail)), False


def _spell_read_time(call: CudaCall) -> str:
    goal, per_second = call.instruction.detail
    return f"calendar::read_time({call.xs[0]}, calendar::Goal::{goal}, {per_second})"


def _read_format(item: Instruction, arguments: Sequence[Vector]) -> tuple[Any, Any]:
    steps, per_second = time_formats.unpacked(item.detail), int(arguments[1].x[0])
    return time_reading.read_format(arguments[0].x, steps, per_second), False


def _function(name: str, *extras: Callable[[CudaCall], object]) -> Callable[[CudaCall], str]:
    """Generates a call of a function in the headers, with the arguments, extras and `bad`."""

    def spell(call: CudaCall) -> str:
        given = [*call.xs, *(str(extra(call)) for extra in extras), "bad"]
        return f"calendar::{name}({', '.join(given)})"

    return strict_cuda(spell)


def _guard(fault: str) -> Operation:
    """Makes an operation that gives its first argument, or a fault where its second is true."""
    return Operation(
        operator.itemgetter(0),
        strict_cuda(lambda call: f"(bad = {call.xs[1]}, {call.xs[0]})"),
        strict_host(lambda _, arguments: (arguments[0].x, arguments[1].x != 0)),
        fault=fault,
    )


OPERATIONS: dict[str, Operation] = {
    # This sums counts, each times its weight in the detail. It also serves to change units and
    # types.
    "time_sum": Operation(
        None,
        strict_cuda(_spell_sum),
        strict_host(_sum),
        lambda item, arguments: _bounded(item, arguments, [w > 0 for w in item.detail]),
        fault="overflows {type}",
    ),
    # This is the remainder of a division by its detail. Unlike that of "mod", it is never negative.
    "time_within": Operation(
        _COUNT,
        strict_cuda(lambda call: f"calendar::floor_mod({call.xs[0]}, {call.instruction.detail}ll)"),
        strict_host(lambda item, arguments: (_counts(arguments)[0] % item.detail, False)),
        header="time_calendar.cuh",
    ),
    # Its detail names one of `time_calendar.FUNCTIONS`.
    "calendar": Operation(
        _COUNT,
        strict_cuda(lambda call: f"calendar::{call.instruction.detail}({', '.join(call.xs)})"),
        strict_host(lambda item, xs: (time_calendar.FUNCTIONS[item.detail](*_counts(xs)), False)),
        _calendar_range,
        header="time_calendar.cuh",
    ),
    "make_date": Operation(
        always(pa.date32()),
        _function("make_date"),
        strict_host(lambda _, arguments: time_calendar.make_date(*_counts(arguments))),
        fault="meets a year, month and day that make no date",
        header="time_calendar.cuh",
    ),
    "make_time": Operation(
        None,
        _function("make_time", lambda call: f"{_latest(call.instruction.type)}ll"),
        strict_host(_make_time),
        fault="meets an hour, minute and second that make no time of day",
        header="time_calendar.cuh",
    ),
    # This takes seconds since 1970, and gives seconds ahead of UTC. Its detail is a
    # `time_zones.table`.
    "zone_offset": Operation(
        _COUNT,
        strict_cuda(_spell_zone_offset),
        strict_host(lambda item, xs: (time_zones.offsets_at(_counts(xs)[0], item.detail), False)),
        _offset_range,
        has_literal_detail=True,
        header="time_calendar.cuh",
    ),
    # This takes days, and nanoseconds within the day. Its detail is a packed format.
    "write_time": Operation(
        always(pa.string()),
        _function("write_time", _detail, lambda _: "scratch"),
        strict_host(_write),
        has_literal_detail=True,
        header="time_writing.cuh",
        builds_text=True,
    ),
    # These two give a count, NO_MATCH or UNSUPPORTED, and the guards below turn those into faults.
    # The first one's detail is a `Spelling`.
    "read_time": Operation(
        _COUNT,
        strict_cuda(_spell_read_time),
        strict_host(lambda item, xs: (time_reading.read_time(xs[0].x, item.detail), False)),
        header="time_reading.cuh",
    ),
    # Its detail is a packed format, and its second argument a literal: the counts in one second.
    "read_format": Operation(
        _COUNT,
        strict_cuda(lambda c: f"calendar::read_format({c.xs[0]}, {_detail(c)}, {c.xs[1]})"),
        strict_host(_read_format),
        has_literal_detail=True,
        header="time_reading.cuh",
    ),
    "time_supported": _guard(
        "meets text that is not supported as a date or time: 'infinity', the TIME '24:00:00', "
        "or the name of a zone other than UTC"
    ),
    "time_matched": _guard(
        "meets text that cannot be read as {type}; strptime reads another format, and TRY_CAST "
        "or try_strptime gives null instead"
    ),
    "time_under_a_day": _guard(
        "meets a duration of a day or more, which does not say whether it counts days or hours; "
        "take the part of the difference itself, or use epoch()"
    ),
}

# Faults of these operations are about input that DuckDB accepts and we do not. TRY_CAST must not
# turn them into nulls.
FIRM_FAULTS: set[str] = {"time_supported"}
