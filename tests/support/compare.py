"""Equality of Arrow data with floats compared by bit pattern."""

import pyarrow as pa
import pyarrow.parquet as pq
import vortex


def _with_float_bits(kind):
    if pa.types.is_floating(kind):
        return pa.type_for_alias(f"uint{kind.bit_width}")
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_float_bits(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        item = kind.value_field.with_type(_with_float_bits(kind.value_type))
        return pa.list_(item, getattr(kind, "list_size", -1))
    if pa.types.is_map(kind):
        return pa.map_(kind.key_field, kind.item_field.with_type(_with_float_bits(kind.item_type)))
    return kind


def _plain(kind):
    """Vortex does not store whether strings and lists were views."""
    if pa.types.is_string_view(kind):
        return pa.string()
    return pa.list_(kind.value_field) if pa.types.is_list_view(kind) else kind


def comparable_form(column):
    kind = _plain(column.type)
    if pa.types.is_list_view(column.type):
        column = pa.chunked_array([pa.array(column.to_pylist(), kind)])
    return column if column.type == kind else column.cast(kind)  # a cast spoils lists of nulls


def _comparable(column):
    column = comparable_form(column)
    bits = _with_float_bits(column.type)
    chunks = [chunk if bits == column.type else chunk.view(bits) for chunk in column.chunks]
    return pa.chunked_array(chunks, bits)


def assert_same(actual, expected):
    """`actual` is a Tailrace or an Arrow table."""
    if not isinstance(actual, pa.Table):
        actual = actual.to_arrow()
    actual.validate(full=True)
    assert actual.column_names == expected.column_names
    assert actual.num_rows == expected.num_rows
    for name in expected.column_names:
        assert _plain(actual[name].type) == _plain(expected[name].type), name
        got, wanted = _comparable(actual[name]), _comparable(expected[name])
        if not got.equals(wanted):
            difference = got.combine_chunks().diff(wanted.combine_chunks())
            raise AssertionError(f"column {name} differs: {difference[:500]}")


def outside_file(path):
    """PyArrow's reading of a file of apache/parquet-testing; or the values that its notes state."""
    if path.stem != "int96_from_spark":
        return pq.read_table(path)
    seconds = [1704141296, 1704070800, 253402225200, 1735599600, None, 9089380393200]
    counts = [None if count is None else count * 10**6 for count in seconds]
    return pa.table({"a": pa.array([counts[0] + 123456, *counts[1:]], pa.timestamp("us"))})


def read_with_vortex(path):
    """The format's own library, with none of our code involved."""
    rows = vortex.open(str(path)).scan().to_arrow_array()
    # PyArrow 25 makes no table of an array without chunks.
    return pa.Table.from_struct_array(rows if len(rows) else pa.nulls(0, rows.type))
