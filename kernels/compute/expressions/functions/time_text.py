"""Dates and times to and from text: casts, strftime and strptime."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.compute.expressions import kinds, time_literals
from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.functions import time_terms as terms
from tailrace.kernels.compute.expressions.functions.function import Binding
from tailrace.kernels.compute.expressions.kinds import DAY, Family
from tailrace.kernels.compute.expressions.operations import time_formats
from tailrace.kernels.compute.expressions.operations.time_cursor import NO_MATCH, UNSUPPORTED
from tailrace.kernels.compute.expressions.operations.time_formats import FormatError, Step
from tailrace.kernels.compute.expressions.operations.time_reading import Spelling
from tailrace.kernels.compute.expressions.time_units import MICROSECOND, SECOND


def _written(b: Builder, term: int, steps: Sequence[Step]) -> int:
    days, nanos = terms.days_of(b, term), terms.within(b, term, DAY, 1)
    return b.emit("write_time", days, nanos, detail=time_formats.packed(steps))


def to_text(b: Builder, term: int) -> int:
    if b.family(term) is Family.TIME:
        return _written(b, term, time_formats.TIME)
    if pa.types.is_date(b.type(term)):
        return _written(b, term, time_formats.DATE)
    is_zoned = terms.is_zoned(b, term)
    return _written(b, term, time_formats.TIMESTAMPTZ if is_zoned else time_formats.TIMESTAMP)


def strftime(b: Builder, term: int, format: int) -> int:
    if b.family(term) is Family.TEXT and b.family(format) is Family.INSTANT:
        term, format = format, term
    term = terms.instant(b, term)
    if b.is_literal(format) and b.value(format) is None:
        return b.literal(None, pa.string())
    zone = b"UTC" if terms.is_zoned(b, term) else b""
    try:
        steps = time_formats.for_writing(terms.quoted(b, format, "the format"), zone)
    except FormatError as error:
        raise b.refuse(str(error)) from None
    return _written(b, term, steps)


def name_of(b: Builder, format: bytes, term: int) -> int:
    term = terms.without_nanos(b, terms.instant(b, term))
    return _written(b, term, time_formats.for_writing(format, b""))


def _is(b: Builder, reading: int, mark: int) -> int:
    return b.compare("eq", reading, terms.number(b, mark))


def _checked(b: Builder, reading: int, kind: pa.DataType, is_lenient: bool = False) -> int:
    """Turns what a reader gave into a value. Unmatched text is a fault, or null if lenient."""
    supported = b.emit("time_supported", reading, _is(b, reading, UNSUPPORTED))
    is_unmatched = _is(b, reading, NO_MATCH)
    value = b.emit("time_matched", supported, is_unmatched, to=kind)
    return b.choose([is_unmatched], [b.literal(None, kind), value]) if is_lenient else value


def from_text(b: Builder, term: int, target: pa.DataType) -> int | None:
    """Casts text to a time. Returns None for a literal that the builder reads or refuses itself."""
    if b.is_literal(term):
        if b.value(term) is None:
            return b.literal(None, target)
        if time_literals.is_iso(b.value(term).decode(errors="replace"), target):
            return None
    reading = b.emit("read_time", term, detail=Spelling.of(target))
    if b.value(reading) == NO_MATCH:
        return None
    if not pa.types.is_timestamp(target) or kinds.unit(target) <= MICROSECOND:
        return _checked(b, reading, target)
    return b.rescale(_checked(b, reading, terms.TIMESTAMP), target, "nearest")


def _read(b: Builder, term: int, formats: Sequence[int], is_lenient: bool) -> int:
    """Reads text by the first of the formats that matches."""
    b.require(term, [Family.TEXT], "text")
    if all(b.is_literal(format) and b.value(format) is None for format in formats):
        return b.literal(None, terms.TIMESTAMP)
    try:
        ways = [time_formats.for_reading(terms.quoted(b, f, "the format")) for f in formats]
    except FormatError as error:
        raise b.refuse(str(error)) from None
    fields = {(step.letter, step.width) for steps in ways for step in steps}
    is_zoned = any(letter in ("z", "Z") for letter, _ in fields)
    kind = pa.timestamp("ns" if ("f", 9) in fields else "us", "UTC" if is_zoned else None)
    term, per_second = terms.typed(b, term, pa.string()), SECOND // kinds.unit(kind)
    readings = [
        b.emit("read_format", term, terms.number(b, per_second), detail=time_formats.packed(steps))
        for steps in ways
    ]
    matches = [b.emit("not", _is(b, reading, NO_MATCH)) for reading in readings[:-1]]
    return _checked(b, b.choose(matches, readings), kind, is_lenient)


def strptime(b: Builder, term: int, *formats: int) -> int:
    return _read(b, term, formats, is_lenient=False)


def try_strptime(b: Builder, term: int, *formats: int) -> int:
    return _read(b, term, formats, is_lenient=True)


def with_list_of_formats(binder: Binding, node: exp.Anonymous) -> int | None:
    read = {"strptime": strptime, "try_strptime": try_strptime}.get(node.name.lower())
    match node.expressions:
        case [text, exp.Array(expressions=[_, *_] as formats)] if read:
            return read(binder.builder, binder.bind(text), *map(binder.bind, formats))
    return None
