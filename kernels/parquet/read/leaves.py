"""What a column's Arrow type says about each of its leaves: its levels, and how values convert."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.types import is_bytes, storage_type
from tailrace.kernels.parquet.footer import Footer
from tailrace.kernels.parquet.spec import Physical
from tailrace.kernels.storage.refusals import Unsupported

MAX_LEVEL = 255
_STORED_WIDTHS = {
    Physical.INT32: 4,
    Physical.INT64: 8,
    Physical.INT96: 12,
    Physical.FLOAT: 4,
    Physical.DOUBLE: 8,
}
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_MILLISECONDS_A_DAY = 86_400_000


class Conversion(enum.IntEnum):
    """How a stored value becomes Arrow's. Kernels know these by their names."""

    NO_VALUES = enum.auto()  # the null type
    BOOL = enum.auto()
    INTEGER = enum.auto()  # little-endian, times the scale; floats pass as their bits
    BIG_ENDIAN_INTEGER = enum.auto()
    INT96 = enum.auto()  # the scale is the nanoseconds in a unit
    FIXED_BYTES = enum.auto()
    CODES = enum.auto()  # places in the dictionaries of all chunks, end to end, plus the scale
    TEXT = enum.auto()


class Layer(NamedTuple):
    """One Arrow array on the way from a column down to a leaf. page.cuh explains the levels."""

    field: pa.Field
    depth: int
    exists: int
    valid: int
    is_list: bool

    @property
    def list_size(self) -> int | None:
        return getattr(storage_type(self.field.type), "list_size", None)


class Leaf(NamedTuple):
    """A flat column of the file, with its `layers` from the top column down to itself."""

    number: int  # its position among the file's leaves
    name: str  # the name of the top column that it is in
    layers: tuple[Layer, ...]
    physical: Physical
    stored_width: int  # the bytes of a PLAIN value; 0 for bools and byte arrays
    conversion: Conversion
    type: pa.DataType
    scale: int = 1

    @property
    def is_repeated(self) -> bool:
        return self.layers[-1].depth > 0

    @property
    def width(self) -> int:
        """The bytes in one Arrow value, or 0 for nulls, bools and text."""
        has_none = self.conversion in (Conversion.NO_VALUES, Conversion.BOOL, Conversion.TEXT)
        return 0 if has_none else int(storage_type(self.type).byte_width)

    def as_codes(self) -> Leaf:
        return self._replace(conversion=Conversion.CODES, type=pa.int32(), scale=0)

    def dictionary_leaf(self) -> Leaf:
        """For a leaf of codes, returns a leaf without levels for the text that they stand for."""
        field = self.layers[-1].field.with_nullable(False)
        layers = (Layer(field, 0, 0, 0, False),)
        return self._replace(layers=layers, conversion=Conversion.TEXT, type=field.type)


def leaves_of(footer: Footer, column: int, field: pa.Field, int96_unit: str) -> list[Leaf]:
    """Describes a column's leaves, or raises `Unsupported` for a type that no kernel makes."""
    leaves = []
    for number, layers in enumerate(_paths(field, 0, 0, 0), int(footer.first_leaves[column])):
        stored, own = footer.metadata.schema.column(number), layers[-1]
        if (stored.max_repetition_level, stored.max_definition_level) != (own.depth, own.valid):
            raise Unsupported(str(field.type), "its levels do not follow from its type")
        if own.valid > MAX_LEVEL:
            raise Unsupported("deep nesting", f"it has over {MAX_LEVEL} levels")
        physical, kind = Physical[stored.physical_type], own.field.type
        is_sized = physical is Physical.FIXED_LEN_BYTE_ARRAY
        width = stored.length if is_sized else _STORED_WIDTHS.get(physical, 0)
        if physical is Physical.INT96:
            kind = pa.timestamp(int96_unit, getattr(kind, "tz", None))
        conversion, scale = _conversion(physical, width, storage_type(kind))
        leaves.append(Leaf(number, field.name, layers, physical, width, conversion, kind, scale))
    return leaves


def _paths(field: pa.Field, depth: int, exists: int, defined: int) -> Iterator[tuple[Layer, ...]]:
    """Yields the layers down to each leaf.

    A nullable field adds a definition level, and so does a list, to say that it has items.
    """
    kind, valid = storage_type(field.type), defined + field.nullable
    is_list = bool(kind.num_fields) and not pa.types.is_struct(kind)
    layer = Layer(field, depth, exists, valid, is_list)
    if not kind.num_fields:
        yield (layer,)
    inner = (depth + 1, valid + 1, valid + 1) if is_list else (depth, exists, valid)
    for k in range(kind.num_fields):
        yield from ((layer, *below) for below in _paths(kind.field(k), *inner))


def _conversion(physical: Physical, width: int, kind: pa.DataType) -> tuple[Conversion, int]:
    is_array = physical is Physical.BYTE_ARRAY
    is_sized = physical is Physical.FIXED_LEN_BYTE_ARRAY and width > 0
    if pa.types.is_null(kind):
        return Conversion.NO_VALUES, 1
    if physical is Physical.BOOLEAN and pa.types.is_boolean(kind):
        return Conversion.BOOL, 1
    if physical is Physical.INT96:
        return Conversion.INT96, _NANOSECONDS[kind.unit]
    if pa.types.is_decimal(kind) and (is_array or is_sized):
        return Conversion.BIG_ENDIAN_INTEGER, 1
    if is_array and is_bytes(kind):
        return Conversion.TEXT, 1
    if is_sized and kind in (pa.binary(width), pa.float16()) and kind.byte_width == width:
        return (Conversion.INTEGER if width in (1, 2, 4, 8) else Conversion.FIXED_BYTES), 1
    if physical is Physical.INT32 and pa.types.is_date64(kind):
        return Conversion.INTEGER, _MILLISECONDS_A_DAY
    if physical in _STORED_WIDTHS and (
        pa.types.is_decimal(kind) or (pa.types.is_primitive(kind) and kind.bit_width <= 8 * width)
    ):
        return Conversion.INTEGER, 1
    raise Unsupported(f"{kind} stored as {physical.name}", "no kernel converts it")
