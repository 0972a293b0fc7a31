"""Vortex's logical types, from their flatbuffer."""

from __future__ import annotations

import dataclasses
import functools

import pyarrow as pa

from tailrace.kernels.decode.dtypes import PTYPES, DType, Kind, struct
from tailrace.kernels.storage.refusals import Refused, require
from tailrace.kernels.vortex.container.flatbuffer import FlatTable
from tailrace.kernels.vortex.limits import MAX_DEPTH, MAX_FIELDS

_UNITS = ("ns", "us", "ms", "s", "days")


def parse_dtype(data: bytes) -> DType:
    return (_parse_common if len(data) <= _CACHED_BYTES else _parse)(data)


def _parse(data: bytes) -> DType:
    return _Parser().parse(FlatTable(data), 0)


_CACHED_BYTES = 1 << 16
_parse_common = functools.lru_cache(16)(_parse)  # a data set's files mostly share one schema


class _Parser:
    """Parses one schema, within the limits on its depth and its number of fields."""

    def __init__(self) -> None:
        # Tables can be shared, so a few bytes can describe a vast tree.
        self._remaining = MAX_FIELDS

    def parse(self, union: FlatTable, depth: int) -> DType:
        self._remaining -= 1
        require(self._remaining >= 0, f"its schema has more than {MAX_FIELDS:,} fields")
        require(depth < MAX_DEPTH, f"its schema is nested more than {MAX_DEPTH} deep")
        kind, table = union.integer(0, 1), union.child(1)

        def flag(slot: int) -> bool:
            return bool(table.integer(slot, 1))

        def child(slot: int) -> DType:
            return self.parse(table.child(slot), depth + 1)

        match kind:
            case 1:
                return DType(Kind.NULL, pa.null(), True)
            case 2:
                return DType(Kind.BOOL, pa.bool_(), flag(0))
            case 3:
                require(table.integer(0, 1) < len(PTYPES), "its schema has an unknown number type")
                return dataclasses.replace(PTYPES[table.integer(0, 1)], nullable=flag(1))
            case 4:
                precision, scale = table.integer(0, 1), table.integer(1, 1, signed=True)
                require(1 <= precision <= 76, f"its schema has a decimal of {precision} digits")
                arrow = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
                return DType(Kind.DECIMAL, arrow, flag(2), arrow.byte_width, True)
            case 5 | 6:
                return DType(Kind.BYTES, pa.string() if kind == 5 else pa.binary(), flag(0))
            case 7:
                require(table.count(0) == table.count(1), "its schema has a field without a name")
                require(table.count(0) <= MAX_FIELDS, f"it has more than {MAX_FIELDS:,} fields")
                children = [self.parse(item, depth + 1) for item in table.tables(1)]
                return struct(table.strings(0), children, flag(2))
            case 8:
                item = child(0)
                return DType(Kind.LIST, pa.list_(item.field("item")), flag(1), children=(item,))
            case 9:
                return _extension(table.string(0), child(1), table.raw(2))
            case 10:
                item, size = child(0), table.integer(1, 4)
                require(size < 2**31, f"its schema has a list of {size:,} values")
                arrow = pa.list_(item.field("item"), size)
                return DType(Kind.FIXED_LIST, arrow, flag(2), children=(item,), list_size=size)
            case 13:
                key, value = child(0), child(1)
                require(not key.nullable, "its schema has a map with nullable keys")
                arrow = pa.map_(key.field("key"), value.field("value"), flag(2))
                entry = struct(("key", "value"), (key, value))
                return DType(Kind.LIST, arrow, flag(3), children=(entry,))
        return DType(Kind.UNKNOWN, pa.null(), True)


def _extension(name: str, storage: DType, metadata: bytes) -> DType:
    try:
        arrow = _extension_type(name, metadata)
    except (IndexError, KeyError, ValueError):
        raise Refused(f"its schema has a {name} with bad metadata") from None
    if arrow is None:
        return storage
    if name == "vortex.uuid":
        fits = storage.list_size == 16 and storage.children[0].arrow == pa.uint8()
    elif name == "vortex.json":
        fits = storage.arrow == pa.string()
    else:
        fits = storage.kind is Kind.INTEGER and storage.width == arrow.byte_width
    require(fits, f"its schema has a {name} stored as {storage.arrow}")
    return dataclasses.replace(storage, arrow=arrow)


def _extension_type(name: str, metadata: bytes) -> pa.DataType | None:
    match name:
        case "vortex.date":
            return {"days": pa.date32(), "ms": pa.date64()}[_UNITS[metadata[0]]]
        case "vortex.time":
            unit = _UNITS[metadata[0]]
            return pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        case "vortex.timestamp":
            zone = metadata[3 : 3 + int.from_bytes(metadata[1:3], "little")].decode()
            return pa.timestamp(_UNITS[metadata[0]], zone or None)
        case "vortex.duration":
            return pa.duration(_UNITS[metadata[0]])
        case "vortex.uuid":
            return pa.uuid()
        case "vortex.json":
            return pa.json_()
    return None
