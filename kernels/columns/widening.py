"""Finding one type for a column that differs between files or tables.

`common_field` allows only differences that change no value, and `wider_field` also allows casts.
"""

from __future__ import annotations

import pyarrow as pa

from tailrace.kernels.columns.types import (
    is_bytes,
    is_list,
    offset_width,
    with_children,
    with_large_offsets,
)

_UNITS = ("s", "ms", "us", "ns")
_MOST_DIGITS = {pa.decimal128: 38, pa.decimal256: 76}


def common_column(a: pa.Field, b: pa.Field) -> pa.Field | None:
    """Works like `common_field`, but a column of the null type also matches any other."""
    if pa.null() in (a.type, b.type):
        return pa.field(a.name, b.type if a.type == pa.null() else a.type)
    return common_field(a, b)


def common_field(a: pa.Field, b: pa.Field) -> pa.Field | None:
    """Returns a field that serves for both, or None if they differ too much.

    They may differ only in nullability and in the width of their offsets.
    """
    x, y, field = a.type, b.type, a.with_nullable(a.nullable or b.nullable)
    if x == y:
        return field
    if is_bytes(x) and with_large_offsets(x) == with_large_offsets(y):
        return field.with_type(x if offset_width(x) == 4 else y)
    if all(pa.types.is_list(kind) or pa.types.is_large_list(kind) for kind in (x, y)):
        x = y = x if offset_width(x) == 4 else y
    sizes = {getattr(kind, "list_size", None) for kind in (x, y)}
    if x.id != y.id or len(sizes) > 1 or not x.num_fields or x.num_fields != y.num_fields:
        return None
    if pa.types.is_union(x) or (pa.types.is_struct(x) and x.names != y.names):
        return None
    children = [common_field(a.type.field(k), b.type.field(k)) for k in range(x.num_fields)]
    if any(child is None for child in children):
        return None
    return field.with_type(with_children(x, children))


def wider_field(a: pa.Field, b: pa.Field, by_name: bool = False) -> pa.Field | None:
    """Returns a field that holds the values of both, or None if there is none.

    With `by_name`, structs may have different fields, and a missing one is null.

    Two casts to the result can still meet a value that does not fit, and must then fail: a 64-bit
    integer to a double, and a time to a finer unit.
    """
    if alike := common_column(a, b):
        return alike
    kind = _wider_nested(a.type, b.type, by_name) if a.type.num_fields else _wider(a.type, b.type)
    return None if kind is None else pa.field(a.name, kind, a.nullable or b.nullable)


def _wider(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    def both(*tests: str) -> bool:
        return all(any(getattr(pa.types, f"is_{test}")(x) for test in tests) for x in (a, b))

    if both("integer"):
        return _wider_integer(a, b)
    if both("integer", "floating"):
        # A float holds every integer of half its width.
        bits = max(x.bit_width * (2 if pa.types.is_integer(x) else 1) for x in (a, b))
        return pa.float32() if bits <= 32 else pa.float64()
    if both("integer", "decimal"):
        return _wider_decimal(a, b)
    if is_bytes(a) and is_bytes(b):
        is_binary = {a, b} & {pa.binary(), pa.large_binary()}
        return pa.binary() if is_binary else pa.string()
    if both("date"):
        return pa.date64()
    if both("date", "timestamp"):
        zones = {getattr(x, "tz", None) for x in (a, b)}
        if len(zones) > 1 and None in zones:
            return None  # only one of them is an instant
        return pa.timestamp(_finer(a, b), zones.pop() if len(zones) == 1 else "UTC")
    if both("time"):
        return a if a.unit == _finer(a, b) else b
    return pa.duration(_finer(a, b)) if both("duration") else None


def _finer(a: pa.DataType, b: pa.DataType) -> str:
    units: list[str] = [getattr(x, "unit", "s") for x in (a, b)]
    return max(units, key=_UNITS.index)


def _wider_integer(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if pa.types.is_signed_integer(a) == pa.types.is_signed_integer(b):
        return a if a.bit_width > b.bit_width else b
    bits = max(x.bit_width * (1 if pa.types.is_signed_integer(x) else 2) for x in (a, b))
    return pa.type_for_alias(f"int{bits}") if bits <= 64 else pa.decimal128(20)


def _wider_decimal(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    scale = max(getattr(x, "scale", 0) for x in (a, b))
    whole = max(
        x.precision - x.scale if pa.types.is_decimal(x) else len(str(2**x.bit_width))
        for x in (a, b)
    )
    fitting = (make for make, most in _MOST_DIGITS.items() if whole + scale <= most)
    return next((make(whole + scale, scale) for make in fitting), None)


def _wider_nested(a: pa.DataType, b: pa.DataType, by_name: bool) -> pa.DataType | None:
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        return _wider_struct(a, b, by_name)
    if pa.types.is_map(a) and pa.types.is_map(b):
        key = wider_field(a.key_field, b.key_field, by_name)
        item = wider_field(a.item_field, b.item_field, by_name)
        return None if key is None or item is None else pa.map_(key, item)
    if not (is_list(a) and is_list(b)):
        return None
    item = wider_field(a.value_field, b.value_field, by_name)
    if item is None:
        return None
    if offset_width(a) == offset_width(b) == 8:
        return pa.large_list(item)
    sizes = {getattr(x, "list_size", -1) for x in (a, b)}
    return pa.list_(item, sizes.pop() if len(sizes) == 1 else -1)


def _wider_struct(a: pa.DataType, b: pa.DataType, by_name: bool) -> pa.DataType | None:
    ours, theirs = ({field.name: field for field in kind} for kind in (a, b))
    has_repeats = len(ours) < a.num_fields or len(theirs) < b.num_fields
    if has_repeats or not (by_name or ours.keys() == theirs.keys()):
        return None
    absent = pa.field("", pa.null())
    fields = [
        wider_field(ours.get(name, absent.with_name(name)), theirs.get(name, absent), by_name)
        for name in ours | theirs
    ]
    return None if any(field is None for field in fields) else pa.struct(fields)
