"""The statistics of a Parquet file's row groups and pages, as far as they can be trusted.

Writers have compared values in the wrong order. That often leaves a minimum above its maximum,
which pruning notices; but not always, so the types at risk count only from writers known to be
right.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.types import plain_type
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.pruning import Statistics
from tailrace.kernels.parquet.footer import Footer
from tailrace.kernels.parquet.spec import Physical
from tailrace.kernels.parquet.thrift import ABSENT, unpacked
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, require
from tailrace.kernels.storage.source import Bytes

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
    Physical.INT32: "<i4",
    Physical.INT64: "<i8",
    Physical.FLOAT: "<f4",
    Physical.DOUBLE: "<f8",
}
_DECIMAL_BYTES = 16


class Stated(NamedTuple):
    """What a file says of one flat column in each zone (a row group or a page), or ABSENT."""

    starts: Ints
    rows: Ints
    nulls: Ints
    data: bytes  # the bounds are spans of this, as `Parsed.numbers` gives them
    bounds: tuple[Ints, Ints]  # in the order of the column's type
    signed_bounds: tuple[Ints, Ints]  # the older fields, which compare everything as signed


def testable_leaves(footer: Footer, names: Collection[str]) -> dict[str, int]:
    """Maps each of the named columns whose statistics can serve a condition to its leaf."""
    if footer.writer.startswith(_NEVER_TRUSTED):
        return {}
    fields = ((k, footer.schema.field(k)) for k, n in enumerate(footer.schema.names) if n in names)
    return {
        field.name: int(footer.first_leaves[k])
        for k, field in fields
        if kinds.family(plain_type(field.type)) is not Family.OTHER
    }


def of_row_groups(footer: Footer, leaf: int) -> Statistics:
    """Returns a leaf's statistics, with a zone for each row group that has rows."""
    (groups,) = np.nonzero(footer.rows)
    nulls, low, high, signed_low, signed_high = (
        footer.numbers(name)[groups, leaf]
        for name in ("nulls", "min", "max", "signed_min", "signed_max")
    )
    zones = footer.edges[groups], footer.rows[groups]
    return trusted(
        footer, leaf, Stated(*zones, nulls, footer.data, (low, high), (signed_low, signed_high))
    )


def trusted(footer: Footer, leaf: int, stated: Stated) -> Statistics:
    """Keeps only those of the stated figures that this writer is known to get right."""
    column = int(footer.first_leaves.searchsorted(leaf, "right")) - 1
    kind = plain_type(footer.schema.field(column).type)
    physical, ends = Physical(footer.physical_types[leaf]), list(stated.bounds)
    if _is_signed(kind, physical):
        pairs = zip(ends, stated.signed_bounds, strict=True)
        ends = [np.where(unpacked(new)[1] > 0, new, old) for new, old in pairs]
    elif not (footer.has_known_order[leaf] and _orders_rightly(footer.writer, kind)):
        ends = [np.full(len(stated.rows), ABSENT)] * 2
    low, high = (_values(stated.data, *unpacked(end), kind, physical) for end in ends)
    has_bounds = np.max([*stated.bounds, *stated.signed_bounds], axis=0) != ABSENT
    # Polars has counted each null once for every page, which can come to the number of rows.
    may_be_valid = (stated.nulls != stated.rows) | has_bounds | footer.writer.startswith("Polars")
    may_be_null = (stated.nulls != 0) | ~has_bounds
    may_be_nan = np.ones(len(stated.rows), bool)
    return Statistics(stated.starts, low, high, may_be_null, may_be_valid, may_be_nan)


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


def _values(
    data: bytes, starts: Ints, lengths: Ints, kind: pa.DataType, physical: Physical
) -> pa.Array:
    """Decodes bounds. If any is not a valid value of the type, all of them become null."""
    if kinds.family(kind) is Family.TEXT:
        spans = zip(starts.tolist(), lengths.tolist(), strict=True)
        texts = [None if size < 0 else data[at : at + size] for at, size in spans]
        return pa.array(texts, pa.binary())  # a shortened bound need not be valid UTF-8
    try:
        if pa.types.is_decimal(kind):
            return _decimals(data, starts, lengths, kind, physical)
        stored = np.dtype(_FORMATS[physical])
        stored = np.dtype(f"<u{stored.itemsize}") if pa.types.is_unsigned_integer(kind) else stored
        require((lengths <= 0) | (lengths == stored.itemsize), "a bound has another width")
        raw = _bytes_at(data, starts[:, None] + np.arange(stored.itemsize))
        numbers = pa.array(raw.view(stored)[:, 0], mask=lengths <= 0)
        # Days that PyArrow turns into milliseconds lack the width of their type, so this fails.
        return numbers.view(kind) if pa.types.is_temporal(kind) else numbers.cast(kind)
    except (KeyError, Refused, ValueError, pa.ArrowException):
        return pa.nulls(len(starts), kind)


def _decimals(
    data: bytes, starts: Ints, lengths: Ints, kind: pa.DataType, physical: Physical
) -> pa.Array:
    """Decodes two's complement bounds: little-endian as integers, big-endian as byte arrays."""
    places, sizes = np.arange(_DECIMAL_BYTES), lengths[:, None]
    if physical in (Physical.INT32, Physical.INT64):
        is_sound = (lengths <= 0) | (lengths == np.dtype(_FORMATS[physical]).itemsize)
        within = np.minimum(places, sizes - 1)
    else:
        is_sound, within = lengths <= _DECIMAL_BYTES, np.maximum(sizes - 1 - places, 0)
    require(is_sound, "a bound has another width")
    raw = _bytes_at(data, starts[:, None] + within)  # past its length, the highest byte repeats
    raw = np.where(places < sizes, raw, (raw >> 7) * np.uint8(255))
    buffers = pa.py_buffer(np.packbits(lengths > 0, bitorder="little")), pa.py_buffer(raw)
    values = pa.Array.from_buffers(kinds.computed_type(kind), len(raw), buffers)
    values.validate(full=True)  # this refuses a bound with more digits than the type has
    return values


def _bytes_at(data: bytes, places: Ints) -> Bytes:
    """Gathers bytes. A position outside `data` belongs to an absent bound, so any byte will do."""
    return np.frombuffer(data or b"\0", np.uint8).take(places, mode="clip")
