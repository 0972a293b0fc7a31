"""Files from several writers, decoded by the kernels and by PyArrow."""

import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same, outside_file
from support.random_arrays import (
    FLAT_TYPES,
    for_random_tables,
    nested_types,
    random_array,
    random_table,
)

import tailrace
from tailrace.kernels.columns.conform import plain_schema
from tailrace.kernels.columns.table import Table
from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.read.decode import Request, decode_columns
from tailrace.kernels.storage.location import Location

ENCODINGS = {
    "BOOLEAN": ["PLAIN", "RLE"],
    "INT32": ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "INT64": ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "FLOAT": ["PLAIN", "BYTE_STREAM_SPLIT"],
    "DOUBLE": ["PLAIN", "BYTE_STREAM_SPLIT"],
    "BYTE_ARRAY": ["PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"],
    "FIXED_LEN_BYTE_ARRAY": ["PLAIN", "DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"],
}


def pyarrows(path, **options):
    table = pq.ParquetFile(path, **options).read()
    plain = plain_schema(table.schema)
    return table if table.schema.types == plain.types else table.cast(plain)


def assert_read(path, backend, expected=None, **options):
    table = tailrace.read(path, backend=backend, **options)
    assert not table.report.fallbacks
    assert_same(table, pyarrows(path) if expected is None else expected)
    return table


def decoded(device, path, ranges):
    with ParquetFile(Location(str(path)).pinned()) as file:
        columns, report = decode_columns(device, Request(file, range(len(file.schema)), ranges))
        return Table(device, list(file.schema), columns, sum(map(len, ranges)), report)


def random_options(rng, table, path):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    options = {
        "compression": pick("none", "snappy", "snappy", "zstd", "gzip", "lz4"),
        "data_page_version": pick("1.0", "2.0"),
        "data_page_size": pick(200, 3000, None),
        "write_batch_size": pick(7, 100, None),
        "row_group_size": pick(700, None),
        "dictionary_pagesize_limit": pick(100, None),
        "write_page_index": pick(True, False),
        "write_page_checksum": pick(True, False),
        "store_decimal_as_integer": pick(True, False),
    }
    if rng.random() < 0.5:
        pq.write_table(table[:0], path, **options)
        leaves = pq.ParquetFile(path).schema
        chosen = {leaf.path: pick(*ENCODINGS[leaf.physical_type]) for leaf in leaves}
        options |= {"use_dictionary": False, "column_encoding": chosen}
    return options


def has_fixed_lists(kind):
    return "fixed_size_list" in str(kind)


@for_random_tables(120, nested_types(FLAT_TYPES), counts=(0, 1, 33, 1024, 2050, 3000))
def test_random_tables_options_and_rows(device, tmp_path, kinds, count, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "table.parquet"
    table = random_table(rng, kinds, count)
    pq.write_table(table, path, **random_options(rng, table, path))
    edges = sorted(rng.integers(0, count + 1, 2 * rng.integers(1, 4))) if seed % 3 else [0, count]
    ranges = [range(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]
    # PyArrow cannot read every null fixed-size list that it has written.
    whole = table if any(map(has_fixed_lists, kinds)) else pyarrows(path)
    expected = pa.concat_tables([whole[rows.start : rows.stop] for rows in ranges])
    assert_same(decoded(device, path, ranges), expected)


def logical_types():
    rng, count = np.random.default_rng(0), 70
    numbers = pa.array(rng.integers(-(2**20), 2**20, count), mask=rng.random(count) < 0.2)
    small, nulls = pa.array(rng.integers(0, 86_400, count), "i4"), numbers.is_null()

    def raw(kind, width=None):
        data = pa.py_buffer(rng.bytes(count * (width or kind.byte_width)))
        return pa.Array.from_buffers(kind, count, [numbers.buffers()[0], data])

    text = random_array(rng, pa.string(), count)
    required = pa.struct([pa.field("n", pa.int64(), False), pa.field("s", pa.string(), False)])
    fields = [pa.array(np.arange(count)), pa.array(map(str, range(count)))]
    wide = [Decimal(sign * (10**digits - 1)) for digits in range(1, 36) for sign in (1, -1)]
    columns = {
        **{f"stamp_{u}": numbers.cast(pa.timestamp(u, "Asia/Tokyo")) for u in ("s", "ms", "ns")},
        **{f"duration_{unit}": numbers.cast(pa.duration(unit)) for unit in ("s", "ns")},
        **{f"time_{unit}": small.cast(pa.time32(unit)) for unit in ("s", "ms")},
        **{f"binary_{width}": raw(pa.binary(width)) for width in (1, 3, 8, 12, 24, 65, 200)},
        "time_ns": small.cast("i8").cast(pa.time64("ns")),
        "date64": small.cast(pa.date32()).cast(pa.date64()),
        "uint32": raw(pa.uint32()),
        "uuid": pa.ExtensionArray.from_storage(pa.uuid(), raw(pa.binary(16))),
        "json": pa.ExtensionArray.from_storage(pa.json_(), small.cast(pa.string())),
        "decimal32": small.cast(pa.decimal128(10)).cast(pa.decimal32(9, 2)),
        "decimal64": numbers.cast(pa.decimal128(19)).cast(pa.decimal64(18, 3)),
        "decimal128": pa.array(wide, pa.decimal128(38, 0)),
        "decimal256": pa.array([x * 10**35 for x in wide], pa.decimal256(76, 0)),
        "large_string": text.cast(pa.large_string()),
        "view": text.cast(pa.string_view()),
        "category": text.dictionary_encode(),
        "large_list": random_array(rng, pa.list_(pa.int8()), count).cast(pa.large_list(pa.int8())),
        "required_fields": pa.StructArray.from_arrays(fields, fields=list(required), mask=nulls),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(rng.random((count, 2, 3))),
    }
    return pa.table(columns)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "store_decimal_as_integer": True},
        {"store_schema": False, "version": "1.0", "use_compliant_nested_type": False},
        {"use_deprecated_int96_timestamps": True},
    ],
)
def test_logical_types(kernel_backend, tmp_path, options):
    table = logical_types()
    if options.get("version") == "1.0":
        table = table.drop_columns(["stamp_ns", "time_ns"])
    pq.write_table(table, tmp_path / "types.parquet", **options)
    assert_read(tmp_path / "types.parquet", kernel_backend)


@pytest.mark.parametrize("options", ["", ", PARQUET_VERSION v2, COMPRESSION zstd"])
def test_duckdbs_files(kernel_backend, tmp_path, options):
    path = tmp_path / "duck.parquet"
    duckdb.sql(f"""
        COPY (SELECT i, i % 7 AS few, CASE WHEN i % 5 > 0 THEN md5(i::TEXT)[: i % 30] END AS text,
            (i / 7)::DECIMAL(15, 2) AS price, (i * 1e20)::DECIMAL(38, 1) AS wide, i / 3 AS third,
            i % 3 = 0 AS flag, range(i % 4) AS items, MAP {{'k': i}} AS pairs,
            [i, i]::INT[2] AS two,
            {{'a': i, 'b': [(i % 9)::TEXT]}} AS record, INTERVAL (i) DAY AS wait, uuid() AS id
            FROM range(5000) t(i)) TO '{path}' (ROW_GROUP_SIZE 2048{options})""")
    assert_read(path, kernel_backend)


def test_long_texts_of_skewed_length_are_shared_between_warps(kernel_backend, tmp_path):
    rng = np.random.default_rng(1)
    lengths = np.r_[rng.integers(0, 9, 500), 300_000, rng.integers(0, 200, 600), 70_000, 0, 3]
    values = pa.array([rng.bytes(size) for size in lengths], mask=rng.random(len(lengths)) < 0.05)
    table = pa.table({"plain": values, "coded": values})
    pq.write_table(table, tmp_path / "t.parquet", use_dictionary=["coded"], compression="none")
    assert_read(tmp_path / "t.parquet", kernel_backend, table)


def test_a_page_of_many_tiles_and_alike_runs(kernel_backend, tmp_path):
    rng = np.random.default_rng(2)
    values = pa.array(rng.integers(0, 300, 45_000), mask=rng.random(45_000) < 0.5)
    table = pa.table({"x": pa.concat_arrays([values, pa.repeat(7, 3000), values[:9]])})
    pq.write_table(table, tmp_path / "t.parquet", compression="none", max_rows_per_page=10**6)
    assert_read(tmp_path / "t.parquet", kernel_backend, table)


def test_deep_nesting(kernel_backend, tmp_path):
    value = 1
    for depth in range(24):
        value = [value, None] if depth % 3 else {"a": value, "b": str(depth)}
    table = pa.table({"deep": [value, None, [], value]})
    pq.write_table(table, tmp_path / "t.parquet")
    assert_read(tmp_path / "t.parquet", kernel_backend)


def test_a_column_without_nulls_has_no_validity(kernel_backend, tmp_path):
    pq.write_table(pa.table({"full": [1, 2], "holed": [1, None]}), tmp_path / "t.parquet")
    table = tailrace.read(tmp_path / "t.parquet", backend=kernel_backend)
    assert [column.validity is None for column in table.columns] == [True, False]


def test_the_launches_do_not_grow_with_columns_or_row_groups(kernel_backend, tmp_path):
    def launches(width, groups):
        columns = {f"{k}": np.arange(40) * k for k in range(width)} | {"s": ["a", "b"] * 20}
        pq.write_table(pa.table(columns), tmp_path / "t.parquet", 40 // groups)
        return assert_read(tmp_path / "t.parquet", kernel_backend).report.launches

    assert launches(1, 1) == launches(12, 4)


def test_dictionaries_stay_coded_and_have_no_repeats(kernel_backend, tmp_path):
    words = pa.array([None if k % 11 == 0 else f"w{k * k % 13 + k // 400}" for k in range(1500)])
    unique = pa.array(f"word {k}" for k in range(1500))
    table = pa.table({"words": words, "unique": unique, "none": pa.nulls(1500, pa.string())})
    path, rows = tmp_path / "t.parquet", slice(100, 1400)
    pq.write_table(table, path, 400, dictionary_pagesize_limit=500, write_batch_size=10)
    found = tailrace.read(path, rows=rows, backend=kernel_backend, dictionaries=True).to_arrow()
    found.validate(full=True)
    coded = pa.dictionary(pa.int32(), pa.string())
    assert found.schema.types == [coded, pa.string(), coded]
    assert found.cast(table.schema) == table[rows]
    entries = found["words"].chunk(0).dictionary
    assert sorted(entries.to_pylist()) == sorted(set(words.drop_null().to_pylist()))


def test_int96_beyond_nanoseconds(backend, tmp_path):
    times = [datetime.datetime(1, 1, 1), None, datetime.datetime(9999, 12, 31, 23, 59, 59, 999999)]
    deep = [{"n": 1, "pairs": [("k", [time, time])]} for time in times]
    pairs = pa.map_(pa.string(), pa.list_(pa.timestamp("us"), 2))
    table = pa.table({"t": times, "deep": pa.array(deep, pa.struct({"n": "i1", "pairs": pairs}))})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert_same(tailrace.read(tmp_path / "t.parquet", backend=backend), table)


def pytest_generate_tests(metafunc):
    if "outside_path" in metafunc.fixturenames:
        folder = metafunc.config.getoption("--parquet")
        files = sorted(Path(folder).glob("*.parquet")) if folder else []
        metafunc.parametrize("outside_path", files, ids=[file.name for file in files])


def test_outside_files(kernel_backend, outside_path):
    expected = outside_file(outside_path)
    for rows in (slice(None), slice(len(expected) // 3, 2 * len(expected) // 3 + 1)):
        assert_read(outside_path, kernel_backend, expected[rows], rows=rows)
