"""Parquet from our kernels, and from all cores, as other libraries read it."""

import datetime
import decimal
import subprocess
import sys
from importlib.util import find_spec

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.compare import assert_same
from support.random_arrays import (
    FLAT_TYPES,
    for_random_tables,
    nested_types,
    random_table,
)
from support.vortex_writing import read_without_views

import tailrace
from tailrace.kernels.columns.arrays import as_table
from tailrace.kernels.columns.table import Table
from tailrace.kernels.encode import writer
from tailrace.kernels.formats import parquet_types
from tailrace.kernels.parquet.write import codecs, compact, host, layout, pages
from tailrace.kernels.parquet.write.schema import split_file
from tailrace.kernels.runtime import cores
from tailrace.pipeline.cli import example_data

pytestmark = pytest.mark.filterwarnings("error:.*the CPU encoded")

MORE_TYPES = [pa.time64("ns"), pa.duration("ms"), pa.timestamp("ns"), pa.decimal128(30, 3)]
# DuckDB and Polars read these as other types, or not at all, whoever wrote them.
FOREIGN = ("halffloat", "decimal256", "duration", "time64")


@pytest.fixture
def written(tmp_path, kernel_backend):
    def write(columns, name="ours.parquet", **options):
        table = as_table(tailrace.device(kernel_backend), pa.table(columns))
        table.write(tmp_path / name, overwrite=True, **options)
        return tmp_path / name

    return write


def by_pyarrow(table, path):
    pq.write_table(parquet_types.conform(table, parquet_types.storable_schema(table.schema)), path)
    return path


def chunks(path):
    found = pq.read_metadata(path)
    groups = map(found.row_group, range(found.num_row_groups))
    return [group.column(k) for group in groups for k in range(found.num_columns)]


def check_readers(ours, theirs):
    """Each library must read our file as it reads PyArrow's."""
    expected = pq.read_table(theirs)
    assert pq.read_schema(ours) == expected.schema
    assert_same(pq.read_table(ours), expected)
    if not any(name in str(expected.schema) for name in FOREIGN):
        assert polars.read_parquet(ours).equals(polars.read_parquet(theirs))
        rows = [duckdb.sql(f"SELECT t::TEXT FROM '{path}' t").fetchall() for path in (ours, theirs)]
        assert rows[0] == rows[1]


@for_random_tables(
    60,
    nested_types([*FLAT_TYPES, *MORE_TYPES]),
    counts=[0, 1, 33, 257, 1024, 2050],
    compression=list(codecs.CODECS),
    page_rows=[300, layout.PAGE_ROWS],
)
def test_other_libraries_read_what_is_written(
    tmp_path, monkeypatch, written, kinds, count, seed, compression, page_rows
):
    monkeypatch.setattr(layout, "PAGE_ROWS", page_rows)
    monkeypatch.setattr(layout, "GROUP_ROWS", 5 * page_rows)
    rng = np.random.default_rng(seed)
    table = random_table(rng, kinds, count)
    path = written(table, compression=compression)
    check_readers(path, by_pyarrow(table, tmp_path / "theirs.parquet"))
    assert (
        written(table, "again.parquet", compression=compression).read_bytes() == path.read_bytes()
    )


def test_types_that_are_stored_as_others(tmp_path, written):
    numbers = pa.array([-86_400_000, None, 0, 86_400_000 * 3])
    cents = [decimal.Decimal(text) for text in ("-1.25", "0.00", "99999.99", "-99999.99")]
    required = pa.field("required", pa.list_(pa.field("x", pa.int8(), False)), False)
    table = pa.table(
        {
            "seconds": numbers.view(pa.timestamp("s", "Asia/Tokyo")),
            "date64": numbers.view(pa.date64()),
            "time": pa.array([0, 86_399, None, 5], pa.time32("s")),
            "decimal32": pa.array(cents, pa.decimal32(7, 2)),
            "decimal64": pa.array(cents, pa.decimal64(12, 2)),
            "fixed": pa.array([b"abc", None, b"\0\0\0", b"abc"], pa.binary(3)),
            "uuid": pa.array([bytes(range(16)), None, bytes(16), bytes(16)], pa.uuid()),
            "json": pa.array(["{}", None, "[1]", "2"], pa.json_()),
            "large": pa.array([["a"], None, [], [None]], pa.large_list(pa.large_string())),
        }
    ).append_column(required, pa.array([[1, -1], [], [3], []], required.type))
    ours, theirs = pq.read_table(written(table)), pq.read_table(by_pyarrow(table, tmp_path / "t"))
    assert (ours.schema, ours.to_pylist()) == (theirs.schema, theirs.to_pylist())


class Tagged(pa.ExtensionType):
    """As PyArrow's manual has users define one, which leaves it without a hash."""

    def __init__(self, storage):
        super().__init__(storage, "test.tagged")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls(storage)


def tagged(array):
    return pa.ExtensionArray.from_storage(Tagged(array.type), array)


@pytest.mark.parametrize("suffix", ["parquet", "vortex"])
def test_rare_types_are_written(tmp_path, backend, suffix):
    pairs = pa.struct([pa.field("pair", pa.list_(pa.int8(), 2), False)])
    columns = {
        "digests": pa.array([b"a" * 70, None, b"b" * 70], pa.binary(70)),
        "size 0": pa.array([[[], []], None, [[]]], pa.large_list(pa.list_(pa.int8(), 0))),
        "pairs": pa.array([[{"pair": [1, 2]}, None], None, []], pa.large_list(pairs)),
        "tagged": tagged(pa.array([1, None, 3])),
        "tagged size 0": tagged(pa.array([[], None, []], pa.list_(pa.int8(), 0))),
    }
    if suffix == "parquet":  # vortex-data cannot take this one from PyArrow 25
        columns["tagged nulls"] = tagged(pa.nulls(3))
    path, device = tmp_path / f"a.{suffix}", None if backend == "cpu" else tailrace.device(backend)
    as_table(device, columns).write(path)
    found = pq.read_table(path) if suffix == "parquet" else read_without_views(path)
    assert found.to_pydict() == pa.table(columns).to_pydict()


def test_a_type_that_would_crash_pyarrow_is_refused(tmp_path):
    table = as_table(None, {"c": tagged(pa.array(["a"]).dictionary_encode())})
    with pytest.raises(tailrace.TailraceError, match=r"cannot hold column 'c'.*has a dictionary"):
        table.write(tmp_path / "a.parquet")


def test_long_pages_and_tables_in_pieces(tmp_path, monkeypatch, written):
    """Lists that pass a segment of runs, text that passes a piece of Snappy, and long matches."""
    monkeypatch.setattr(writer, "PIECE_BYTES", 1 << 18)
    rng = np.random.default_rng(0)
    bits = np.repeat(rng.random(500) < 0.5, rng.choice([1, 3, 900], 500))
    noise = rng.bytes(70_000)
    blobs = [noise + bytes(200_000) + noise[:5000] * 3, b"", b"ab" * 50_000, noise[:19], None]
    table = pa.table({"bits": [bits.tolist(), [], None, [None], [True]], "blobs": blobs})
    path = written(table)
    assert pq.read_metadata(path).num_row_groups > 1
    assert_same(pq.read_table(path).cast(table.schema), table)
    assert duckdb.sql(f"FROM '{path}'").to_arrow_table().to_pylist() == table.to_pylist()


def test_a_dictionary_is_used_where_it_pays(monkeypatch, written):
    monkeypatch.setattr(pages, "DICTIONARY_ENTRIES", 2000)
    rng, count = np.random.default_rng(0), 20_000
    table = pa.table(
        {
            "few": rng.integers(0, 50, count) / 7,
            "words": rng.choice(["north", "south", ""], count),
            "sorted": np.arange(count) // 11,
            "too many": rng.integers(0, 2100, count),
            "distinct": rng.random(count),
        }
    )
    path = written(table)
    assert [chunk.has_dictionary_page for chunk in chunks(path)] == [True] * 3 + [False] * 2
    assert_same(pq.read_table(path), table)
    # Random doubles do not shrink, and are stored as they are.
    assert chunks(path)[-1].total_compressed_size == chunks(path)[-1].total_uncompressed_size


def test_files_are_about_as_small_as_pyarrows(tmp_path, written):
    lineitem = pq.read_table(example_data.write_tpch(tmp_path, "0.005"))
    for table in lineitem, example_data.weather(), example_data.flights()[:40_000]:
        ours, theirs = written(table), by_pyarrow(table, tmp_path / "theirs.parquet")
        assert_same(pq.read_table(ours).cast(table.schema), table)
        assert ours.stat().st_size <= 1.1 * theirs.stat().st_size


def test_statistics_are_pyarrows(tmp_path, written):
    rng = np.random.default_rng(1)
    kinds = [kind for kind in FLAT_TYPES if kind != pa.null()] * 3
    table = random_table(rng, kinds, 700)
    table = table.append_column("zeros", [np.resize([0.0, -0.0], 700)])
    both = chunks(written(table)), chunks(by_pyarrow(table, tmp_path / "theirs.parquet"))
    for column, ours, theirs in zip(table.columns, *both, strict=True):
        assert ours.statistics.null_count == theirs.statistics.null_count
        has_nan = pa.types.is_floating(column.type) and np.isnan(column.drop_null()).any()
        assert ours.statistics.has_min_max == (column.null_count < 700 and not has_nan)
        if ours.statistics.has_min_max:
            assert ours.statistics.min_raw == theirs.statistics.min_raw
            assert ours.statistics.max_raw == theirs.statistics.max_raw
    assert repr((ours.statistics.min, ours.statistics.max)) == "(-0.0, 0.0)"


@pytest.mark.parametrize("text", ["a" * 99, "a" + "語" * 40, "\x7f" * 70, "a" * 63 + "¿" * 9])
def test_long_text_gets_short_bounds(written, text):
    path = written({"text": [text, text + "z"]})
    bounds = chunks(path)[0].statistics
    assert bounds.has_min_max != text.startswith("\x7f")
    if bounds.has_min_max:
        assert bounds.min <= text < text + "z" <= bounds.max
        assert max(len(bounds.min_raw), len(bounds.max_raw)) <= 64
    assert duckdb.execute(f"SELECT count(*) FROM '{path}' WHERE text = $1", [text]).fetchall() == [
        (1,)
    ]


def test_page_indexes_are_pyarrows(tmp_path, monkeypatch, written):
    monkeypatch.setattr(layout, "PAGE_ROWS", 100)
    numbers = [None if 100 <= k < 205 else k * 37 % 500 for k in range(350)]
    table = pa.table({"n": numbers, "text": [(n and str(n)) or None for n in numbers]})
    options = {"max_rows_per_page": 100, "write_batch_size": 100, "write_page_index": True}
    pq.write_table(table, tmp_path / "theirs.parquet", **options)

    def indexes(path):
        data = path.read_bytes()
        (group,) = compact.structs_in(split_file(pa.py_buffer(data))[1][4])
        for chunk in compact.structs_in(group[1]):
            by_offset, by_column = (
                compact.fields_of(data[compact.number_of(chunk[k]) :]) for k in (4, 6)
            )
            places = [
                list(map(compact.number_of, p.values())) for p in compact.structs_in(by_offset[1])
            ]
            ends = [start + size for start, size, _ in places]
            assert ends[:-1] == [start for start, _, _ in places[1:]]
            assert all(
                compact.number_of(compact.fields_of(data[p[0] :])[1]) in (0, 3) for p in places
            )
            nulls = [byte == 1 for byte in by_column[1].items[0][1:]]
            yield [row for *_, row in places], nulls, [by_column[k] for k in (2, 3, 5)]

    path = written(table)
    assert list(indexes(path)) == list(indexes(tmp_path / "theirs.parquet"))
    assert all(chunk.has_column_index and chunk.has_offset_index for chunk in chunks(path))


def test_we_prune_by_our_own_statistics(monkeypatch, written):
    monkeypatch.setattr(layout, "GROUP_ROWS", 100)
    path = written({"n": pa.array(np.arange(400, dtype="u8") + 2**63), "x": np.arange(400.0)})
    found = tailrace.scan(path, filter=f"n >= {2**63 + 390}", backend="cpu", executor="local")
    assert found.to_arrow()["x"].to_pylist() == list(range(390, 400))
    assert found.report["input_rows"] == 100


def test_what_the_cpu_encodes_is_reported(monkeypatch, written):
    monkeypatch.setattr(pages, "MOST_PAGE_BYTES", 100)
    with pytest.warns(RuntimeWarning, match="encoded the Parquet output because of 'c'"):
        path = written({"a": [1], "c": ["x" * 200]})
    assert pq.read_table(path).to_pydict() == {"a": [1], "c": ["x" * 200]}


@pytest.mark.parametrize(
    "table",
    [
        pa.table([[1, None]], pa.schema([pa.field("c", pa.int8(), False)])),
        pa.table({"c": pa.array([2**62], pa.timestamp("s"))}),
    ],
)
def test_what_parquet_cannot_hold_leaves_no_file(tmp_path, written, table):
    with pytest.raises(tailrace.TailraceError, match="column 'c'"):
        written(table)
    assert not list(tmp_path.iterdir())


def test_the_cpu_writes_the_same_on_any_number_of_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "GROUP_ROWS", 1000)
    monkeypatch.setattr(host, "_LEAST_COLUMN_BYTES", 1)
    rng, kinds = np.random.default_rng(0), [pa.int64(), pa.string(), pa.list_(pa.float64())] * 4
    table = random_table(rng, kinds, 2500)
    for count in (1, 3):
        monkeypatch.setattr(cores, "_share", count)
        Table.from_arrow(None, table).write(tmp_path / f"{count}.parquet")
    assert (tmp_path / "1.parquet").read_bytes() == (tmp_path / "3.parquet").read_bytes()
    assert pq.read_metadata(tmp_path / "1.parquet").num_row_groups == 3
    check_readers(tmp_path / "1.parquet", by_pyarrow(table, tmp_path / "theirs.parquet"))


@pytest.mark.gpu
@pytest.mark.skipif(not find_spec("cudf"), reason="needs cuDF")
def test_cudf_reads_what_is_written(tmp_path):
    rng, day = np.random.default_rng(0), datetime.datetime(2020, 1, 1)
    kinds = [pa.int16(), pa.float64(), pa.bool_(), pa.string(), pa.decimal128(12, 2)] * 4
    kinds += [pa.list_(pa.string()), pa.struct({"a": pa.list_(pa.int32())})] * 3
    table = random_table(rng, kinds, 150_000)
    table = table.append_column("day", pa.repeat(day, len(table)))
    paths = [tmp_path / f"{name}.parquet" for name in codecs.CODECS]
    for path in paths:
        Table.from_arrow(tailrace.device("cuda"), table).write(path, compression=path.stem)
    # In a process of its own, since importing cuDF changes how CuPy allocates.
    script = """if True:
    import sys, cudf, pyarrow.feather
    for path in sys.argv[1:]:
        pyarrow.feather.write_feather(cudf.read_parquet(path).to_arrow(), path + ".arrow")"""
    subprocess.run([sys.executable, "-c", script, *paths], check=True)
    for path in paths:
        assert_same(pa.ipc.open_file(f"{path}.arrow").read_all().cast(table.schema), table)
