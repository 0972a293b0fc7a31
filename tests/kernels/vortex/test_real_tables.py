import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import vortex
from support.compare import assert_same, read_with_vortex

import tailrace
from tailrace.kernels.decode import fusion, waves
from tailrace.kernels.vortex.explain import explain
from tailrace.pipeline.cli import example_data

TABLES = ["lineitem", "orders", "flights", "weather"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    tpch = example_data.write_tpch_tables(folder, "0.05", TABLES[:2])
    tables = {name: pq.read_table(path) for name, path in tpch.items()}
    tables |= {"flights": example_data.flights(), "weather": example_data.weather()}
    for name, table in tables.items():
        vortex.io.write(table, str(folder / f"{name}.vortex"))
    return {name: folder / f"{name}.vortex" for name in TABLES}


@pytest.mark.parametrize("name", TABLES)
def test_the_table_equals_vortex_datas(files, name, kernel_backend, dispatch):
    table = tailrace.read(files[name], backend=kernel_backend, dispatch=dispatch)
    assert_same(table, read_with_vortex(files[name]))
    assert table.report.fallbacks == []
    assert table.report.launches == explain(files[name], dispatch).launches


def test_the_cpu_backend_keeps_the_order_of_its_pieces(files):
    table = tailrace.read(files["lineitem"], rows=slice(5, None), backend="cpu")
    assert_same(table, read_with_vortex(files["lineitem"])[5:])


def test_columns_of_one_shape_share_one_launch(files, kernel_backend):
    dates = ["l_shipdate", "l_commitdate", "l_receiptdate"]
    shapes = [s for c in explain(files["lineitem"]).columns if c.name in dates for s in c.shapes]
    assert {shape.tree for shape in shapes} == {"ext(for(bitpacked))"}
    assert sum(shape.chunks for shape in shapes) > len(dates)
    assert tailrace.read(files["lineitem"], dates, backend=kernel_backend).report.launches == 1


def test_only_the_wanted_segments_are_read(files, kernel_backend):
    path = files["lineitem"]
    column = tailrace.read(path, ["l_partkey"], backend=kernel_backend)
    rows = tailrace.read(path, ["l_partkey"], rows=slice(140_000, 140_010), backend=kernel_backend)
    assert column.report.bytes_read < path.stat().st_size / 10
    assert rows.report.bytes_read < column.report.bytes_read / 2
    assert_same(rows, read_with_vortex(path).select(["l_partkey"])[140_000:140_010])


def test_many_waves_and_pieces(files, kernel_backend, monkeypatch):
    monkeypatch.setattr(waves, "WAVE_BYTES", 1)
    table = tailrace.read(files["lineitem"], rows=slice(99_999, 270_001), backend=kernel_backend)
    assert_same(table, read_with_vortex(files["lineitem"])[99_999:270_001])


def test_dictionaries_can_be_kept(files, backend):
    names, rows = ["carrier", "tailnum", "month"], slice(1000, 30_000)
    expected = read_with_vortex(files["flights"]).select(names)[rows]
    table = tailrace.read(files["flights"], names, rows=rows, backend=backend, dictionaries=True)
    coded = pa.dictionary(pa.int32(), pa.string())
    assert table.schema.types == [coded, coded, pa.int64()]
    assert table["tailnum"].null_count == expected["tailnum"].null_count > 0
    plain = pa.schema({"carrier": pa.string(), "tailnum": pa.string(), "month": pa.int64()})
    assert_same(table.to_arrow().cast(plain), expected)


def test_values_that_many_rows_look_up_are_decoded_first(files, kernel_backend, monkeypatch):
    names, path = ["dep_time", "sched_dep_time", "day"], files["flights"]
    fused = tailrace.read(path, names, backend=kernel_backend)
    monkeypatch.setattr(fusion, "MANY_ROWS", 1000)
    table = tailrace.read(path, names, backend=kernel_backend, dispatch="fused")
    assert_same(table, read_with_vortex(path).select(names))
    assert table.report.launches > fused.report.launches
