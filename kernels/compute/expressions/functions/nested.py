"""Fields of structs, items of lists and values of maps. See operations/nested.py for the method."""

from __future__ import annotations

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.types import is_list, storage_type
from tailrace.kernels.compute.expressions import kinds
from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.functions import text
from tailrace.kernels.compute.expressions.functions.function import Binding, Form, Function
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.operations.nested import Part

_LISTED_FIELDS = 30


def _layout(b: Builder, term: int) -> pa.DataType:
    return storage_type(b.type(term))


def _is_list(b: Builder, term: int) -> bool:
    return is_list(_layout(b, term))


def _place(b: Builder, term: int) -> tuple[Part, int]:
    """Returns a nested value's part, and its position there."""
    item = b.instruction(term)
    if item.operation == "part":
        return item.detail, item.arguments[1]
    if item.operation != "column":
        raise b.refuse(f"only a column's values of {item.type} can be reached into")
    return Part(item.detail), b.emit("row", term, detail=Part(item.detail))


def _inside(b: Builder, term: int, part: Part, position: int, stored: pa.DataType) -> int:
    return b.emit("part", term, position, detail=part, to=kinds.computed_type(stored))


def field(b: Builder, term: int, name: str) -> int:
    """Reads a struct's field or a map's key. A field's case may differ if only one then fits."""
    kind = _layout(b, term)
    if pa.types.is_null(kind):
        return term
    if pa.types.is_map(kind):
        return _map_value(b, term, b.literal(name.encode(errors="replace"), pa.string()))
    if not pa.types.is_struct(kind):
        raise b.refuse(f"a struct is needed for the field {name!r}, not {kind}")
    alike = [k for k, other in enumerate(kind.names) if other.lower() == name.lower()]
    places = kind.get_all_field_indices(name) or alike
    if len(places) != 1:
        listed = ", ".join(kind.names[:_LISTED_FIELDS]) + ", ..." * (len(kind) > _LISTED_FIELDS)
        count = "several fields called" if places else "no field"
        raise b.refuse(f"the struct has {count} {name!r}; it has {listed or 'none'}")
    part, position = _place(b, term)
    return _inside(b, term, part.child(places[0]), position, kind.field(places[0]).type)


def _named_field(b: Builder, term: int, name: int) -> int:
    if b.family(name) is not Family.TEXT or b.value(name) is None:
        raise b.refuse("a struct's field must be named by a text literal")
    return field(b, term, b.value(name).decode())


def _item(b: Builder, term: int, index: int) -> int:
    if not (pa.types.is_integer(b.type(index)) or b.family(index) is Family.NULL):
        raise b.refuse(f"a list's index must be an integer, not {b.type(index)}")
    part, position = _place(b, term)
    found = b.emit("item_position", term, position, b.cast(index, pa.int64()), detail=part)
    return _inside(b, term, part.child(0), found, _layout(b, term).value_type)


def _map_value(b: Builder, term: int, key: int) -> int:
    kind = _layout(b, term)
    if not pa.types.is_map(kind):
        raise b.refuse(f"a map is needed, not {kind}")
    key_type = kinds.computed_type(kind.key_type)
    if kinds.family(key_type) is Family.TEXT:
        b.require(key, [Family.TEXT], "a key of text")
    elif not pa.types.is_integer(key_type):
        raise b.refuse(f"only keys of text or integers can be looked up, not of {key_type}")
    elif not (pa.types.is_integer(b.type(key)) or b.family(key) is Family.NULL):
        raise b.refuse(f"an integer key is needed, not {b.type(key)}")
    else:
        # A key that the keys' type cannot hold is in no map.
        key = b.emit("or_null", b.cast(key, key_type), key)
    key = b.cast(key, key_type) if b.family(key) is Family.NULL else key
    part, position = _place(b, term)
    found = b.emit("entry_position", term, position, key, detail=part)
    return _inside(b, term, part.child(0, 1), found, kind.item_type)


def _subscript(b: Builder, term: int, index: int) -> int:
    kind = _layout(b, term)
    if pa.types.is_null(kind):
        return term
    if b.family(term) is Family.TEXT:
        return text.subscript(b, term, index)
    if pa.types.is_struct(kind):
        return _named_field(b, term, index)
    if pa.types.is_map(kind):
        return _map_value(b, term, index)
    if not _is_list(b, term):
        raise b.refuse(f"a list, a struct, a map or text is needed, not {kind}")
    return _item(b, term, index)


def _count(b: Builder, term: int) -> int:
    if b.family(term) is Family.NULL:
        return b.literal(None, pa.int64())
    part, position = _place(b, term)
    return b.emit("item_count", term, position, detail=part)


def _list_length(b: Builder, term: int, dimension: int | None = None) -> int:
    if not (_is_list(b, term) or b.family(term) is Family.NULL):
        raise b.refuse(f"a list is needed, not {b.type(term)}")
    if dimension is not None and (b.value(dimension), kinds.scale(b.type(dimension))) != (1, 0):
        raise b.refuse("only dimension 1 is supported")
    return _count(b, term)


def _length(b: Builder, term: int) -> int:
    return _count(b, term) if _is_list(b, term) else text.FUNCTIONS["length"].build(b, term)


def _cardinality(b: Builder, term: int) -> int:
    is_map = pa.types.is_map(_layout(b, term))
    return b.cast(_count(b, term) if is_map else _list_length(b, term), pa.uint64())


def _dot(binder: Binding, node: exp.Dot) -> int:
    b = binder.builder
    if not isinstance(node.expression, exp.Identifier):
        raise b.refuse("only a field's name can follow a dot; write a call as f(x), not x.f()")
    return field(b, binder.bind(node.this), node.expression.name)


def _bracket(binder: Binding, node: exp.Bracket) -> int:
    b, term = binder.builder, binder.bind(node.this)
    if len(node.expressions) != 1:
        raise b.refuse("a subscript takes one value")
    (index,) = node.expressions
    if not isinstance(index, exp.Slice):
        return _subscript(b, term, binder.bind(index))
    if b.family(term) not in (Family.TEXT, Family.NULL) or index.args.get("step"):
        raise b.refuse("a slice is supported only of text, and without a step")
    start, end = (
        None if end is None else binder.bind(end) for end in (index.this, index.expression)
    )
    return text.sliced(b, term, start, end)


FUNCTIONS = {
    **dict.fromkeys(("list_extract", "list_element", "array_extract"), Function(_subscript, 2, 2)),
    **dict.fromkeys(("len", "length", "char_length", "character_length"), Function(_length)),
    "array_length": Function(_list_length, 1, 2),
    "cardinality": Function(_cardinality),
    "map_extract_value": Function(_map_value, 2, 2),
    "struct_extract": Function(_named_field, 2, 2),
}
FORMS: dict[type, Form] = {exp.Dot: _dot, exp.Bracket: _bracket}
