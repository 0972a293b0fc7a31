"""The types that expressions compute with, and how they combine."""

from __future__ import annotations

import enum

import pyarrow as pa

from tailrace.kernels.columns.types import is_bytes

MAX_DIGITS = 38
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
DAY = 86_400 * 10**9


class Family(enum.Enum):
    """Only values of one family can be compared, except that the two kinds of number mix."""

    NULL = enum.auto()
    BOOL = enum.auto()
    EXACT = enum.auto()
    FLOAT = enum.auto()
    INSTANT = enum.auto()
    TIME = enum.auto()
    DURATION = enum.auto()
    TEXT = enum.auto()
    OTHER = enum.auto()


NUMBERS = (Family.EXACT, Family.FLOAT)
TEMPORAL = (Family.INSTANT, Family.TIME, Family.DURATION)
# Values of these families are whole numbers, or *counts*, of some unit.
COUNTED = (Family.BOOL, Family.EXACT, *TEMPORAL)

_TESTS = {
    Family.NULL: pa.types.is_null,
    Family.BOOL: pa.types.is_boolean,
    Family.FLOAT: pa.types.is_floating,
    Family.INSTANT: lambda kind: pa.types.is_date(kind) or pa.types.is_timestamp(kind),
    Family.TIME: pa.types.is_time,
    Family.DURATION: pa.types.is_duration,
    Family.TEXT: is_bytes,
}


def family(kind: pa.DataType) -> Family:
    if pa.types.is_decimal(kind):
        is_held = kind.byte_width <= 16 and 0 <= kind.scale <= MAX_DIGITS
        return Family.EXACT if is_held else Family.OTHER
    if pa.types.is_integer(kind):
        return Family.EXACT
    return next((found for found, test in _TESTS.items() if test(kind)), Family.OTHER)


def computed_type(stored: pa.DataType) -> pa.DataType:
    """Returns the type in which expressions hold a column's values once they are loaded."""
    if pa.types.is_dictionary(stored):
        return computed_type(stored.value_type)
    if is_bytes(stored):
        return pa.binary() if stored in (pa.binary(), pa.large_binary()) else pa.string()
    if pa.types.is_decimal(stored) and family(stored) is Family.EXACT:
        return pa.decimal128(stored.precision, stored.scale)
    return pa.float32() if stored == pa.float16() else stored


def bounds(kind: pa.DataType) -> tuple[int, int]:
    """Returns the least and the greatest count of a COUNTED type."""
    if pa.types.is_decimal(kind):
        return 1 - 10**kind.precision, 10**kind.precision - 1
    if pa.types.is_unsigned_integer(kind) or pa.types.is_boolean(kind):
        return 0, 2**kind.bit_width - 1
    return -(2 ** (kind.bit_width - 1)), 2 ** (kind.bit_width - 1) - 1


def holds(kind: pa.DataType, low: int, high: int) -> bool:
    least, greatest = bounds(kind)
    return least <= low and high <= greatest


def scale(kind: pa.DataType) -> int:
    return int(getattr(kind, "scale", 0))


def whole_digits(kind: pa.DataType) -> int:
    return len(str(bounds(kind)[1])) - scale(kind)


def decimal(whole: int, fraction: int) -> pa.DataType:
    """Returns a decimal type with room for those digits, as far as the limit of 38 allows."""
    return pa.decimal128(min(max(whole, 0) + fraction, MAX_DIGITS) or 1, fraction)


def unit(kind: pa.DataType) -> int:
    """Returns how much one count is worth, on a scale that is common to the type's family."""
    if pa.types.is_date(kind):
        return DAY if pa.types.is_date32(kind) else _NANOSECONDS["ms"]
    return _NANOSECONDS[kind.unit] if hasattr(kind, "unit") else 10 ** (MAX_DIGITS - scale(kind))


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """Returns the type that holds the values of both, or None if they do not mix."""
    first, second = family(a), family(b)
    if a == b or second is Family.NULL:
        return a
    if first is Family.NULL:
        return b
    if first in NUMBERS and second in NUMBERS:
        return _common_number(a, b)
    if first is not second or first is Family.OTHER:
        return None
    if first is Family.TEXT:
        return pa.binary()
    finest = min(a, b, key=unit)
    stamps = [kind for kind in (a, b) if pa.types.is_timestamp(kind)]
    if not stamps:
        return finest
    return pa.timestamp(getattr(finest, "unit", "ms"), stamps[0].tz or stamps[-1].tz)


def _common_number(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if pa.types.is_floating(a) or pa.types.is_floating(b):
        return pa.float64() if pa.float64() in (a, b) else pa.float32()
    if pa.types.is_integer(a) and pa.types.is_integer(b):
        for kind in (a, b, pa.int64()):
            if holds(kind, *bounds(a)) and holds(kind, *bounds(b)):
                return kind
        return decimal(MAX_DIGITS, 0)
    return decimal(max(whole_digits(a), whole_digits(b)), max(scale(a), scale(b)))
