import csv
import json

import pyarrow as pa
import pytest
from support.compare import assert_same, read_with_vortex
from support.files import converted, saved
from support.sql import decimals, mixed_table

import tailrace


@pytest.fixture
def on_cpu(cluster_clients):
    return lambda given: tailrace.scan(given, client=cluster_clients(False), backend="cpu")


@pytest.mark.parametrize("kind", ["parquet", "vortex", "csv"])
def test_each_format_keeps_every_value(tmp_path, client, backend, kind):
    table = mixed_table().append_column("odd\nname", [[float("nan"), float("inf"), -0.0] * 100])
    dataset = tailrace.scan(table, client=client, backend=backend, partition_rows=200)
    result = dataset.write(tmp_path, kind)
    assert_same(result.to_arrow(), table)
    assert result.report["parts"] == [f"part-0000{k}.{kind}" for k in range(2)]
    assert json.loads((tmp_path / "_report.json").read_text()) == result.report
    if kind == "vortex":
        assert read_with_vortex(tmp_path / "part-00001.vortex")["price"] == table["price"][200:]
    assert_same(dataset.filter("false").write(tmp_path, kind, overwrite=True).to_arrow(), table[:0])


def test_text_stays_text_in_a_spreadsheet(tmp_path, on_cpu, capsys):
    texts = ["=1+1", "@x", "'=1", "-1.5", "-", "-a", "it's", None, ""]
    table = pa.table({"+name": texts})

    def cells(**options):
        result = on_cpu(table).write(tmp_path, "csv", overwrite=True, **options)
        assert_same(result.to_arrow(), table)
        with (tmp_path / "part-00000.csv").open() as file:
            return ["".join(row) for row in csv.reader(file)], result.report["escaped_cells"]

    assert cells() == (["'+name", "'=1+1", "'@x", "''=1", "-1.5", "-", "'-a", "it's", "", ""], 5)
    assert "5 cells" in capsys.readouterr().err
    assert cells(escape_formulas=False) == (["+name", *(text or "" for text in texts)], 0)


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("csv", pa.array([[1]])),
        ("vortex", pa.array([1], pa.duration("s"))),
        ("parquet", pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])),
    ],
)
def test_a_type_that_a_format_lacks_is_refused(tmp_path, on_cpu, kind, column):
    with pytest.raises(tailrace.TailraceError, match="cannot hold column 'c'"):
        on_cpu(pa.table({"c": column})).write(tmp_path / "out", kind)
    assert not (tmp_path / "out").exists()


def test_overwriting_spares_inputs_and_removes_an_earlier_format(tmp_path, on_cpu, write):
    source = write({"x": [1]}, "part-00000.vortex")
    on_cpu(source).write(tmp_path, "csv")
    on_cpu(source).write(tmp_path, "parquet", overwrite=True)
    names = {"_report.json", "part-00000.parquet", "part-00000.vortex"}
    with pytest.raises(tailrace.TailraceError, match="would replace its own input"):
        on_cpu(source.as_uri()).write(tmp_path, "vortex", overwrite=True)
    with pytest.raises(tailrace.TailraceError, match="the next run would read it"):
        on_cpu(tmp_path).write(tmp_path / "inside", "vortex")
    assert {path.name for path in tmp_path.iterdir()} == names


def test_csv_keeps_far_values_or_refuses_them(tmp_path, on_cpu):
    early = pa.array([-3 * 10**9], pa.timestamp("s", "Europe/Paris"))
    table = pa.table({"early": early, "wide": decimals([10**45 + 1], 50, 1)})
    assert_same(on_cpu(table).write(tmp_path, "csv").to_arrow(), table)
    with pytest.raises(tailrace.TailraceError, match="column 'day': a year is not 0 to 9999"):
        on_cpu({"day": pa.array([2**31 - 1], pa.date32())}).write(tmp_path / "far", "csv")


def nested(wrap, depth):
    column = pa.array([1, None])
    for _ in range(depth):
        column = wrap(column)
    return pa.table({"deep": column})


@pytest.mark.parametrize(
    ("wrap", "readable"),
    [
        (lambda inner: pa.StructArray.from_arrays([inner], "a"), 30),
        (lambda inner: pa.ListArray.from_arrays([0, 1, 2], inner), 30),
        (lambda inner: pa.MapArray.from_arrays([0, 1, 2], [7, 8], inner), 20),
    ],
    ids=["structs", "lists", "maps"],
)
def test_vortex_is_written_only_as_deep_as_it_can_be_read(tmp_path, scan_on_cpu, wrap, readable):
    table = nested(wrap, readable)
    assert converted(saved(table, tmp_path / "t.arrow"), tmp_path).to_pylist() == table.to_pylist()
    path = saved(nested(wrap, readable + 1), tmp_path / "t.arrow")
    with pytest.raises(tailrace.TailraceError, match="column 'deep', which is nested too deep"):
        converted(path, tmp_path)
    with pytest.raises(tailrace.TailraceError, match="column 'deep', which is nested too deep"):
        scan_on_cpu(path).write(tmp_path / "out", "vortex")
