"""The statistics of a Parquet file's row groups, as far as they can be trusted.

Writers have compared values in the wrong order. That often leaves a minimum above its maximum,
which pruning notices; but not always, so the types at risk count only from writers known to be
right.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.types import plain_type
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.pruning import Statistics
from tailrace.kernels.parquet.footer import Footer, Physical

_WRITER = re.compile(r"(.*?)(?: version v?([0-9]{1,9})\.([0-9]{1,9}).*)?", re.DOTALL)
# The first releases that order unsigned integers, and decimals stored as bytes, by their values.
# Polars, ClickHouse, parquet-go and older parquet-cpp have all got these wrong.
_ORDERS_ALL_NUMBERS = {
    "tailrace": (0, 0),
    "parquet-cpp-arrow": (4, 0),
    "parquet-mr": (1, 10),
    "DuckDB": (1, 0),
}
# The first releases after ones that stored wrong bounds for text.
_ORDERS_TEXT = {
    "parquet-cpp": (1, 3),
    "parquet-mr": (1, 10),
    "parquet-rs": (5, 2),
    "DuckDB": (1, 0),
}
# Early Polars wrote under this name, and got the bounds even of plain integers wrong.
_NEVER_TRUSTED = "Arrow2"
_FORMATS = {
    Physical.BOOLEAN: "?",
    Physical.INT32: "i",
    Physical.INT64: "q",
    Physical.FLOAT: "f",
    Physical.DOUBLE: "d",
}


def row_group_statistics(footer: Footer, names: Collection[str]) -> dict[str, Statistics]:
    """For those columns, with a zone for each row group that has rows."""
    columns = zip(footer.schema, footer.first_leaves.tolist(), strict=False)
    flat = {
        leaf: field
        for field, leaf in columns
        if field.name in names and kinds.family(plain_type(field.type)) is not Family.OTHER
    }
    if not flat or footer.writer.startswith(_NEVER_TRUSTED):
        return {}
    (groups,), found = np.nonzero(footer.rows), {}
    starts, rows = (footer.rows.cumsum() - footer.rows)[groups], footer.rows[groups]
    null_counts = footer.numbers("nulls")[groups]
    stated = (footer.bounds(end, list(flat)) for end in ("min", "max", "signed_min", "signed_max"))
    for (leaf, field), *ends in zip(flat.items(), *stated, strict=True):
        kind, physical = plain_type(field.type), Physical(footer.physical_types[leaf])
        ends = [[end[k] for k in groups] for end in ends]
        has_bounds = np.array(
            [any(end is not None for end in four) for four in zip(*ends, strict=True)], bool
        )
        if _is_signed(kind, physical):  # the order that the older fields have
            chosen = [[a or b for a, b in zip(ends[k], ends[k + 2], strict=True)] for k in (0, 1)]
        elif footer.has_known_order[leaf] and _orders_rightly(footer.writer, kind):
            chosen = ends[:2]
        else:
            chosen = [[None] * len(groups)] * 2
        low, high = (_values(end, kind, physical) for end in chosen)
        # Polars has counted each null once for every page, which can come to the number of rows.
        nulls = null_counts[:, leaf]
        may_be_valid = (nulls != rows) | has_bounds | footer.writer.startswith("Polars")
        may_be_null = (nulls != 0) | ~has_bounds
        found[field.name] = Statistics(
            starts, low, high, may_be_null, may_be_valid, np.ones(len(rows), bool)
        )
    return found


def _is_signed(kind: pa.DataType, physical: Physical) -> bool:
    return physical in _FORMATS and not pa.types.is_unsigned_integer(kind)


def _orders_rightly(writer: str, kind: pa.DataType) -> bool:
    match = _WRITER.fullmatch(writer)
    assert match
    name, release = match[1], (int(match[2] or 0), int(match[3] or 0))
    if kinds.family(kind) is Family.TEXT:
        return release >= _ORDERS_TEXT.get(name, (0, 0))
    is_right = name in _ORDERS_ALL_NUMBERS and release >= _ORDERS_ALL_NUMBERS[name]
    return is_right and kinds.family(kind) is Family.EXACT


def _values(stated: Sequence[bytes | None], kind: pa.DataType, physical: Physical) -> pa.Array:
    """All null, if any is no value of that type."""
    if kinds.family(kind) is Family.TEXT:
        return pa.array(stated, pa.binary())  # a shortened bound need not be valid UTF-8
    try:
        numbers = [_number(data, kind, physical) if data else None for data in stated]
        if pa.types.is_decimal(kind):
            counts = pa.array(numbers, pa.decimal128(kind.precision))
            return counts.view(kinds.computed_type(kind))
        if not pa.types.is_temporal(kind):
            return pa.array(numbers, kind)
        # Days that PyArrow turns into milliseconds would not have the width of their type.
        if kind.byte_width == struct.calcsize(_FORMATS[physical]):
            return pa.array(numbers, f"int{kind.bit_width}").view(kind)
    except (ArithmeticError, KeyError, TypeError, ValueError, struct.error, pa.ArrowException):
        pass
    return pa.nulls(len(stated), kind)


def _number(data: bytes, kind: pa.DataType, physical: Physical) -> object:
    if pa.types.is_decimal(kind) and physical not in _FORMATS:
        return int.from_bytes(data, "big", signed=True)
    letter = _FORMATS[physical]
    return struct.unpack(
        "<" + (letter.upper() if pa.types.is_unsigned_integer(kind) else letter), data
    )[0]
