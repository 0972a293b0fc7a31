"""The encoder's files, as vortex-data and our own reader see them."""

import gc
import uuid
import weakref

import numpy as np
import pyarrow as pa
import pytest
import vortex
from support.compare import assert_same, read_with_vortex
from support.nvrtc import assert_compiles
from support.random_arrays import for_random_tables, random_table
from support.vortex_writing import (
    encodings,
    phrases,
    read_without_views,
    suited_columns,
    write_with_kernels,
)

import tailrace
from tailrace.kernels.columns.table import Table
from tailrace.kernels.encode.image import Unencodable
from tailrace.kernels.formats.vortex import Vortex
from tailrace.kernels.vortex.write import columns, nested, work, writer


@for_random_tables(60)
def test_random_tables_are_read_back(tmp_path, monkeypatch, device, kinds, count, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "random.vortex"
    for module in (columns, nested, writer):
        monkeypatch.setattr(module, "CHUNK_VALUES", 2048 if seed % 2 else 1 << 18)
    table = random_table(rng, kinds, count)
    write_with_kernels(device, table, path, rng.integers(0, count + 1, rng.integers(3)))
    assert_same(read_without_views(path), table)
    # Compiling a kernel for each new shape takes longer than all the rest.
    if seed % 5 == 0:
        found = tailrace.read(path, backend=device.backend)
        assert_same(found, table)
        assert found.report.fallbacks == []


def test_each_encoding_is_chosen_where_it_is_best(tmp_path, device):
    table, path = pa.table(suited_columns()), tmp_path / "suited.vortex"
    write_with_kernels(device, table, path)
    for name, (shape,) in encodings(path).items():
        assert shape.startswith(name) if name.endswith("(") else shape == name
    assert_same(read_without_views(path), table)
    found = tailrace.read(path, backend=device.backend, dispatch="fused")
    assert_same(found, table)


def test_the_ends_of_each_type_come_back(tmp_path, device):
    rng, table = np.random.default_rng(2), {}
    for kind in (f"{sign}{width}" for sign in "iu" for width in (1, 2, 4, 8)):
        low, high = int(np.iinfo(kind).min), int(np.iinfo(kind).max)
        near = rng.integers(0, 5, 3000).astype(kind)
        table[f"{kind} top"], table[f"{kind} bottom"] = high - near, low + near
        table[f"{kind} both"] = np.where(rng.random(3000) < 0.01, high - near, low + near)
        table[f"{kind} wraps"] = np.arange(3000).astype(kind) + np.array(high - 99, kind)
        table[f"{kind} falls"] = np.array(high, kind) - np.arange(3000).astype(kind)
    for kind in ("f2", "f4", "f8"):
        limits = np.finfo(kind)
        odd = [np.nan, -np.nan, np.inf, -np.inf, -0.0, limits.max, limits.smallest_subnormal]
        table[kind] = np.r_[odd, rng.integers(0, 9999, 2993) / 10].astype(kind)
    write_with_kernels(device, pa.table(table), tmp_path / "ends.vortex")
    assert_same(read_with_vortex(tmp_path / "ends.vortex"), pa.table(table))


def test_types_come_back_as_from_vortex_data(tmp_path, device):
    rng = np.random.default_rng(3)
    numbers = pa.array(rng.integers(0, 80, 600), mask=rng.random(600) < 0.2)
    words, small = numbers.cast(pa.string()), numbers.cast(pa.int32())
    ids = [k and uuid.UUID(int=k**19).bytes for k in numbers.to_pylist()]
    ids = pa.array([value or None for value in ids], pa.binary(16))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(rng.random((600, 2, 3)))
    required = pa.field("a", pa.int64(), False), pa.field("b", pa.list_(pa.string()), False)
    parts = numbers.fill_null(1), pa.array([["x"] * (k % 3) for k in range(600)])
    table = {
        "uuid": pa.ExtensionArray.from_storage(pa.uuid(), ids),
        "fixed_binary": ids,
        "json": pa.ExtensionArray.from_storage(pa.json_(), words),
        "bool8": pa.ExtensionArray.from_storage(pa.bool8(), numbers.cast(pa.int8())),
        "tensor": tensors,
        "large_string": words.cast(pa.large_string()),
        "large_list": parts[1].cast(pa.large_list(pa.large_string())),
        "dictionary": words.dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string())),
        "in_struct": pa.StructArray.from_arrays([words.dictionary_encode()], ["word"]),
        "required": pa.StructArray.from_arrays(parts, fields=required, mask=numbers.is_null()),
        "no_fields": pa.array([{}, None] * 300, pa.struct([])),
        "no_items": pa.array([[], None] * 300, pa.list_(pa.int8(), 0)),
        "sorted_map": pa.array([[("a", 1)], None] * 300, pa.map_(pa.string(), pa.int8(), True)),
        "date64": small.cast(pa.date32()).cast(pa.date64()),
        "time32": small.cast(pa.time32("s")),
        "time64": numbers.cast(pa.time64("ns")),
        "zoned": numbers.cast(pa.timestamp("ms", "Asia/Tokyo")),
        "decimal32": small.cast(pa.decimal128(12, 2)).cast(pa.decimal32(7, 2)),
        "decimal64": small.cast(pa.decimal128(12, 2)).cast(pa.decimal64(12, 2)),
        "decimal256": small.cast(pa.decimal256(12, 2)),
    }
    ours = write_with_kernels(device, pa.table(table), tmp_path / "ours.vortex", [250])
    theirs = tmp_path / "theirs.vortex"
    Vortex().encode(Table.from_arrow(None, pa.table(table)), "cpu").write(theirs)
    assert vortex.open(str(ours)).dtype == vortex.open(str(theirs)).dtype
    assert_same(read_with_vortex(ours), read_with_vortex(theirs))
    expected = tailrace.read(theirs, backend="cpu").to_arrow()
    assert_same(tailrace.read(ours, backend=device.backend), expected)


def test_the_deepest_type_can_be_read_back(tmp_path, device):
    """Its values would get encodings that are five levels deep themselves."""
    rng, rows = np.random.default_rng(8), np.arange(9001, dtype="i4")
    seconds = np.repeat(rng.choice(rng.integers(0, 10**6, 40), 300), 30)
    array = pa.array(seconds * 10**9, pa.timestamp("ns"), mask=rows[1:] % 900 < 50)
    for _ in range(20):
        array = pa.MapArray.from_arrays(rows, rows[1:], array)
    path = write_with_kernels(device, pa.table({"x": array}), tmp_path / "deep.vortex")
    assert read_with_vortex(path)["x"].combine_chunks().equals(array)


def test_a_column_may_have_a_dictionary_in_some_pieces_only(tmp_path, device, monkeypatch):
    monkeypatch.setattr(writer, "CHUNK_VALUES", 512)
    unique = phrases(np.random.default_rng(9), 1000)
    table = pa.table({"x": ["a", None, "bb", "a"] * 300 + unique + ["c"] * 700 + [None] * 300})
    path = write_with_kernels(device, table, tmp_path / "mixed.vortex", [1200, 2200, 2900])
    assert {"dictionary codes: constant", "constant"} < set(encodings(path)["x"])
    assert_same(read_without_views(path), table)
    for rows in (slice(None), slice(700, 2300)):
        assert_same(tailrace.read(path, rows=rows, backend=device.backend), table[rows])


def test_scratch_memory_is_freed_without_the_collector(monkeypatch):
    made = weakref.WeakSet()
    monkeypatch.setattr(writer, "Work", lambda device: made.add(w := work.Work(device)) or w)
    arrays = suited_columns() | {"list": [[1.5], None, []] * 3000}
    table = Table.from_arrow(tailrace.device("emulate"), pa.table(arrays)[:1000])
    gc.disable()
    try:
        writer.VortexWriter(table.schema).append(table)
        assert not made
    finally:
        gc.enable()


def test_a_table_without_columns_keeps_its_rows(tmp_path, device):
    path = write_with_kernels(device, pa.table({"x": [1, 2, 3]}).select([]), tmp_path / "a.vortex")
    assert len(vortex.open(str(path))) == len(tailrace.read(path, backend=device.backend)) == 3


def test_vortex_data_finds_a_string_by_its_codes(tmp_path, device):
    """It encodes the constant with our symbols, and compares the codes with ours."""
    rng = np.random.default_rng(4)
    texts = phrases(rng, 1500)
    texts += [" ".join(texts[:size]) for size in (70, 300, 900)] + ["a" * 9001, "ab" * 3000 + "\0"]
    texts += [text + "\0" * (k % 9) for k, text in enumerate(texts[:400])]
    table = pa.table({"text": texts})
    path = write_with_kernels(device, table, tmp_path / "text.vortex")
    assert encodings(path)["text"][0].startswith("fsst(")
    assert_same(tailrace.read(path, backend=device.backend), table)
    for text in texts[:20] + texts[1500:1525]:
        found = vortex.open(str(path)).scan(expr=vortex.expr.column("text") == text).read_all()
        assert len(found) == texts.count(text)


def test_what_nulls_hide_leaves_no_trace(tmp_path, device):
    def table(seed):
        rng, hidden = np.random.default_rng(5), np.random.default_rng(seed)
        is_null = rng.random(3000) < 0.3
        numbers = np.where(is_null, hidden.integers(0, 2**40, 3000), rng.integers(0, 900, 3000))
        offsets = np.r_[0, np.cumsum(numbers % 4)].astype("i4")
        flat = {
            "integer": pa.array(numbers),
            "float": pa.array(np.sqrt(numbers)),
            "bool": pa.array(numbers % 2 == 0),
            "decimal": pa.array(numbers).cast(pa.decimal128(30, 4)),
            "word": pa.array(numbers).cast(pa.string()),
            "text": pa.array([f"row {k} has {number}" for k, number in enumerate(numbers)]),
        }
        arrays = flat | {
            "struct": pa.StructArray.from_arrays(flat.values(), list(flat)),
            "list": pa.ListArray.from_arrays(offsets, np.repeat(numbers, numbers % 4)),
            "pairs": pa.FixedSizeListArray.from_arrays(np.repeat(numbers, 2), 2),
        }
        validity = pa.array(~is_null).buffers()[1]
        for name, array in arrays.items():
            kind = array.type
            inner = list(flat.values()) if name == "struct" else kind.num_fields and [array.values]
            buffers = [validity, *array.buffers()[1 : kind.num_buffers]]
            arrays[name] = pa.Array.from_buffers(kind, 3000, buffers, children=inner or None)
        return pa.table(arrays)

    paths = [write_with_kernels(device, table(k), tmp_path / f"{k}.vortex") for k in (6, 7)]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert_same(read_without_views(paths[0]), table(6))


def test_the_same_rows_give_the_same_bytes(tmp_path, device):
    table = pa.table(suited_columns())
    emulated = write_with_kernels(tailrace.device("emulate"), table, tmp_path / "a.vortex")
    for _ in range(1 if device.backend == "emulate" else 5):
        path = write_with_kernels(device, table, tmp_path / "b.vortex")
        assert path.read_bytes() == emulated.read_bytes()


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("kind", "good", "bad", "reason"),
    [
        (pa.int8(), 1, None, "not nullable"),
        (pa.decimal128(3), -999, -1000, "does not fit decimal128"),
        (pa.decimal256(50), 10**50 - 1, 10**50, "does not fit decimal256"),
        (pa.time32("s"), 86399, 86400, "does not fit time32"),
    ],
)
def test_values_that_their_type_forbids_are_refused(device, is_nested, kind, good, bad, reason):
    def append(value):
        data = pa.py_buffer((value or 0).to_bytes(kind.byte_width, "little", signed=True))
        values = pa.Array.from_buffers(kind, 1, [pa.py_buffer(bytes([value is not None])), data])
        field = pa.field("x", kind, False)
        if is_nested:
            values = pa.StructArray.from_arrays([values], fields=[field])
        schema = pa.schema([field.with_type(values.type)])
        table = Table.from_arrow(device, pa.Table.from_arrays([values], schema=schema))
        return writer.VortexWriter(schema).append(table)

    assert len(append(good))
    with pytest.raises(Unencodable, match=reason):
        append(bad)


def test_the_launches_do_not_grow_with_the_columns(device):
    def launches(copies):
        arrays = {f"{k}{name}": x for k in range(copies) for name, x in suited_columns().items()}
        table = Table.from_arrow(device, pa.table(arrays)[:2000])
        with device.trace() as trace:
            writer.VortexWriter(table.schema).append(table)
        return len(trace.launches)

    assert launches(3) == launches(1)


@pytest.mark.parametrize("module", work.MODULES)
def test_the_kernels_compile(module):
    assert_compiles(*work.program(module))
