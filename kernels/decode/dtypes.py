"""The types that the decoder knows: how values are stored, and the Arrow types they become."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # by Arrow's unit of time


class Kind(enum.Enum):
    """The broad class of a type, which decides how it is decoded."""

    NULL = enum.auto()
    BOOL = enum.auto()
    INTEGER = enum.auto()
    FLOAT = enum.auto()
    DECIMAL = enum.auto()
    BYTES = enum.auto()
    LIST = enum.auto()
    FIXED_LIST = enum.auto()
    STRUCT = enum.auto()
    UNKNOWN = enum.auto()


@dataclass(frozen=True, eq=False)
class DType:
    """How a column's values are laid out for kernels, and the Arrow type that they get.

    An extension type has its storage's kind, and a map is a list of structs.
    """

    kind: Kind
    arrow: pa.DataType
    nullable: bool = False
    width: int = 0  # bytes per value
    signed: bool = False
    children: tuple[DType, ...] = ()
    names: tuple[str, ...] = ()
    list_size: int = 0

    @functools.cached_property
    def key(self) -> str:
        """A text that is equal for types that are decoded alike, whichever files they come from."""
        own = self.kind.name, str(self.arrow), self.nullable, self.width, self.signed
        return str((*own, self.list_size)) + f"[{''.join(child.key for child in self.children)}]"

    @functools.cached_property
    def is_nested(self) -> bool:
        return self.kind in (Kind.LIST, Kind.FIXED_LIST, Kind.STRUCT)

    @functools.cached_property
    def fixed_bits(self) -> int | None:
        """The bits that each value takes, or None if that varies."""
        parts = [child.fixed_bits for child in self.children]
        if self.kind in (Kind.BYTES, Kind.LIST) or None in parts:
            return None
        copies = self.list_size if self.kind is Kind.FIXED_LIST else 1
        return 8 * self.width + (self.kind is Kind.BOOL) + copies * sum(filter(None, parts))

    @functools.cached_property
    def value_type(self) -> str:
        """The C++ type of one flat value in a kernel."""
        if self.kind in (Kind.BOOL, Kind.BYTES):
            return "bool" if self.kind is Kind.BOOL else "Span"
        return f"u{8 * self.width}" if self.width <= 8 else f"Wide<{self.width // 8}>"

    @functools.cached_property
    def is_readable(self) -> bool:
        return self.kind is not Kind.UNKNOWN and all(c.is_readable for c in self.children)

    def field(self, name: str) -> pa.Field:
        return pa.field(name, self.arrow, self.nullable)


def integer(width: int, signed: bool = False) -> DType:
    return PTYPES[width.bit_length() - 1 + 4 * signed]


def struct(names: Sequence[str], children: Sequence[DType], nullable: bool = False) -> DType:
    arrow = pa.struct([child.field(name) for name, child in zip(names, children, strict=True)])
    return DType(Kind.STRUCT, arrow, nullable, children=tuple(children), names=tuple(names))


BOOL = DType(Kind.BOOL, pa.bool_())
BINARY = DType(Kind.BYTES, pa.binary())
PTYPES = (
    *(DType(Kind.INTEGER, pa.type_for_alias(f"uint{8 * w}"), width=w) for w in (1, 2, 4, 8)),
    *(DType(Kind.INTEGER, pa.type_for_alias(f"int{8 * w}"), False, w, True) for w in (1, 2, 4, 8)),
    *(DType(Kind.FLOAT, pa.type_for_alias(f"float{8 * w}"), width=w) for w in (2, 4, 8)),
)
U32 = integer(4)
