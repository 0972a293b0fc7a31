"""What an Arrow type says about the layout of its buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa

# These hold types' ids, since comparing types is slow enough to matter for a small table.
_BYTES = {kind.id for kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())}
_OFFSET_WIDTHS = {
    kind.id: width
    for width, kinds in {
        4: (pa.string(), pa.binary(), pa.list_(pa.null()), pa.map_(pa.int8(), pa.null())),
        8: (pa.large_string(), pa.large_binary(), pa.large_list(pa.null())),
    }.items()
    for kind in kinds
}


def storage_type(arrow_type: pa.DataType) -> pa.DataType:
    return getattr(arrow_type, "storage_type", arrow_type)


def with_large_offsets(arrow_type: pa.DataType) -> pa.DataType:
    """Returns the type with 64-bit offsets, wherever Arrow has such a form."""
    if pa.types.is_string(arrow_type):
        return pa.large_string()
    if pa.types.is_binary(arrow_type):
        return pa.large_binary()
    if arrow_type == pa.json_():
        return pa.json_(pa.large_string())
    if pa.types.is_struct(arrow_type):
        return pa.struct(field.with_type(with_large_offsets(field.type)) for field in arrow_type)
    if pa.types.is_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type):
        item = arrow_type.value_field.with_type(with_large_offsets(arrow_type.value_type))
        size = getattr(arrow_type, "list_size", None)
        return pa.large_list(item) if size is None else pa.list_(item, size)
    return arrow_type


def is_bytes(arrow_type: pa.DataType) -> bool:
    """Whether the type is a string or binary type of variable length."""
    return storage_type(arrow_type).id in _BYTES


def is_list(arrow_type: pa.DataType) -> bool:
    """Whether the type is a list, of variable or fixed size. A map is not one."""
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(arrow_type) for test in tests)


def offset_width(arrow_type: pa.DataType) -> int:
    """Returns the bytes in one of the type's offsets, or 0 if it has none."""
    return _OFFSET_WIDTHS.get(storage_type(arrow_type).id, 0)


def with_children(arrow_type: pa.DataType, fields: Sequence[pa.Field]) -> pa.DataType:
    """Returns the same kind of nested type, with `fields` as its children."""
    kind = storage_type(arrow_type)
    if all(field.equals(kind.field(k)) for k, field in enumerate(fields)):
        return arrow_type
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, keys_sorted=kind.keys_sorted)
    if pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind):
        return pa.large_list(fields[0])
    return pa.list_(fields[0], getattr(kind, "list_size", -1))


def map_children(arrow_type: pa.DataType, change: Callable[[pa.Field], pa.Field]) -> pa.DataType:
    kind = storage_type(arrow_type)
    return with_children(arrow_type, [change(kind.field(k)) for k in range(kind.num_fields)])


def plain_type(arrow_type: pa.DataType) -> pa.DataType:
    """Returns the type with dictionaries, runs and views replaced by their plain forms."""
    if pa.types.is_dictionary(arrow_type) or pa.types.is_run_end_encoded(arrow_type):
        return plain_type(arrow_type.value_type)
    if pa.types.is_list_view(arrow_type) or pa.types.is_large_list_view(arrow_type):
        arrow_type = pa.list_(arrow_type.value_field)
    if arrow_type in (pa.string_view(), pa.binary_view()):
        return pa.string() if arrow_type == pa.string_view() else pa.binary()
    if pa.types.is_union(arrow_type):
        return arrow_type
    return map_children(arrow_type, lambda field: field.with_type(plain_type(field.type)))
