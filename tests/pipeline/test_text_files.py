"""CSV whose inferred types would lose something, dates in other spellings, and JSON Lines."""

import datetime
import gzip

import duckdb
import polars
import pyarrow as pa
import pytest
from support.files import converted
from support.sql import duck

import tailrace
from tailrace.pipeline.inputs import text_file

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def written(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("others", [{}, {"n": [1, 2, 3, 4]}], ids=["alone", "beside another"])
def test_our_own_csv_keeps_null_and_empty_text_apart(scan_here, tmp_path, others):
    table = pa.table({"s": ["a", None, "", "NA"], **others})
    scan_here(table).write(tmp_path / "out", "csv")
    assert scan_here(tmp_path / "out").to_arrow() == table
    assert converted(tmp_path / "out", tmp_path).to_pydict() == table.to_pydict()


@pytest.mark.parametrize(
    ("values", "outcome"),
    [
        (["0x1", "0xFFFFFFFFFFFFFFFF"], "becomes a negative number"),
        (["1", "+4912345678901234567"], "is rounded to a double"),
        (["1", "12345678901234567890"], "is rounded to a double"),
        (["0.5", "9007199254740993"], "is rounded to a double"),
        (["0.5", "123456789.123456789123"], "is rounded to a double"),
        (["0.5", "12345678901234567891.00"], "is rounded to a double"),
        (["0.5", "9007199254740993.0"], "is rounded to a double"),
        (["12", "12E345"], "is beyond the range of a double"),
        (["12", "1e-400"], "is beyond the range of a double"),
        (["12", "+49123456789"], "loses its plus sign"),
        (["10115", "01067"], "loses its leading zero"),
        (["NA", "NA"], "is taken for null"),
    ],
    ids=lambda given: given[-1] if isinstance(given, list) else "",
)
def test_a_column_that_loses_digits_or_text_is_named(
    scan_on_cpu, tmp_path, monkeypatch, values, outcome
):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 40)
    values = [values[0]] * 30 + values[1:]
    path = written(tmp_path / "t.csv", "n,id\n" + "".join(f"1,{value}\n" for value in values))
    message = rf"column 'id' of .*t\.csv: .* {outcome}.* input\.csv\.types"
    with pytest.warns(UserWarning, match=message):
        scan_on_cpu(path).to_arrow()
    with pytest.warns(UserWarning, match=message):
        converted(path, tmp_path)
    assert (
        scan_on_cpu(path, csv={"types": {"id": "varchar"}}).to_arrow()["id"].to_pylist() == values
    )
    assert scan_on_cpu(path, ["n"]).to_arrow()["n"].to_pylist() == [1] * 31


def test_another_file_can_make_a_column_lose_digits(scan_on_cpu, tmp_path):
    assert (
        scan_on_cpu(written(tmp_path / "a.csv", f"x\n{2**53 + 1}\n")).to_arrow()["x"][0].as_py()
        == 2**53 + 1
    )
    written(tmp_path / "b.csv", "x\n0.5\n")
    with pytest.warns(UserWarning, match=r"'x' of .*a\.csv: '9007199254740993' is rounded"):
        scan_on_cpu(tmp_path).to_arrow()


def test_ordinary_numbers_give_no_warning(scan_on_cpu, tmp_path):
    columns = {"x": [0.1 + 0.2, 1 / 3, 1e-5 / 3, 1e22], "n": [0, 2**63 - 1, -(2**63), 10]}
    rows = "".join(f"{x!r},{n},\n" for x, n in zip(*columns.values(), strict=True))
    found = scan_on_cpu(written(tmp_path / "t.csv", "x,n,empty\n" + rows)).to_arrow()
    assert found.to_pydict() == columns | {"empty": [None] * 4}


def test_dates_in_another_spelling(scan_here, tmp_path):
    path = written(tmp_path / "t.csv", "n,day\n1,2024-01-31\n2,02/03/2024\n3,\n")
    message = r"'day' of .*t\.csv is text .* 2 has '02/03/2024'; set input\.csv\.timestamp_parsers"
    with pytest.raises(tailrace.TailraceError, match=message):
        scan_here(path, filter="day > date '2024-02-01'")
    with pytest.raises(tailrace.TailraceError, match=r"day::date.*strptime reads.*t\.csv"):
        scan_here(path, filter="day::date > '2024-02-01'").to_arrow()
    with pytest.raises(tailrace.TailraceError, match=r"02/03/2024.*input\.csv\.timestamp_parsers"):
        scan_here(path, csv={"types": {"day": "date"}})
    options = {"timestamp_parsers": "%d/%m/%Y"}
    found = scan_here(path, filter="day > date '2024-02-01'", csv=options).to_arrow()
    assert found["day"].to_pylist() == [datetime.datetime(2024, 3, 2)]
    days = converted(path, tmp_path, csv=options | {"types": {"day": "date"}})["day"]
    assert days.to_pylist() == [datetime.date(2024, 1, 31), datetime.date(2024, 3, 2), None]


def test_a_cast_of_cells_reads_their_decimal_commas(scan_on_cpu, tmp_path):
    path = written(tmp_path / "t.csv", "left;right;c0;c1;c2;c3\n-1,5;2,25;0;1;0;0\n")
    rows, cast = scan_on_cpu(path), '"right"::double'
    assert rows.derive(x=cast).to_arrow()["x"].to_pylist() == [2.25]
    assert rows.aggregate(x=f"sum({cast})").to_arrow()["x"].to_pylist() == [2.25]
    assert len(tailrace.read(path, filter=f"{cast} > 2", backend="cpu")) == 1
    for unchanged in (rows, rows.filter("\"right\" = '2,25'"), rows.derive(n='len("right")')):
        assert unchanged.to_arrow()["right"].to_pylist() == ["2,25"]


EVENTS = pa.table(
    {
        "n": range(40),
        "text": [('é\n"', "", None)[k % 3] for k in range(40)],
        "late": [None] * 39 + [0.5],
        "deep": [{"items": [k] * (k % 3), "flag": k % 2 == 0} for k in range(40)],
    }
)
JSON_WRITERS = {
    "duckdb": lambda path: duckdb.from_arrow(EVENTS).query(
        "t", f"copy t to '{path}' (format json)"
    ),
    "polars": lambda path: polars.from_arrow(EVENTS).write_ndjson(path),
    "pandas": lambda path: EVENTS.to_pandas().to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("writer", JSON_WRITERS)
def test_json_lines_read_as_duckdb_reads_them(scan_here, tmp_path, monkeypatch, writer):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 300)
    JSON_WRITERS[writer](path := tmp_path / "a.jsonl")
    (tmp_path / "b.ndjson.gz").write_bytes(gzip.compress(path.read_bytes()))
    expected = duck(f"from '{path}'").to_pylist() * 2
    assert scan_here(tmp_path, partition_rows=7).to_arrow().to_pylist() == expected
    assert converted(tmp_path, tmp_path).to_pylist() == expected == EVENTS.to_pylist() * 2


def test_json_types_come_from_all_rows_and_files(scan_on_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(text_file, "BLOCK_BYTES", 50)
    first = '{"x": 1, "s": "2024-01-01", "deep": {"a": 1}}\r\n'
    written(tmp_path / "a.jsonl", "\ufeff" + first * 3 + '\r\n{"s": "soon", "deep": {"b": []}}')
    written(tmp_path / "b.jsonl", '{"x": 0.5, "new": true}\n')
    written(tmp_path / "c.jsonl", "")
    assert scan_on_cpu(tmp_path).to_arrow().to_pydict() == {
        "x": [1, 1, 1, None, 0.5],
        "s": ["2024-01-01"] * 3 + ["soon", None],
        "deep": [{"a": 1, "b": None}] * 3 + [{"a": None, "b": []}, None],
        "new": [None] * 4 + [True],
    }


def test_json_integers_beyond_a_double_are_named(scan_on_cpu, tmp_path):
    path = written(tmp_path / "t.jsonl", '{"id": 12345678901234567890, "n": 9007199254740993}\n')
    with pytest.warns(UserWarning, match="column 'id' of .* more digits than a double"):
        assert scan_on_cpu(path).to_arrow()["n"].to_pylist() == [2**53 + 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'[{"a": 1}]', "it holds an array"),
        (b'{"a": 1}\n{"a": ', "one object on each line"),
        (b'{"a": 1}\n{"a": "x"}\n', "changed from number to string"),
        (b'{"a": 1, "a": 2}\n', "specified twice"),
        (b'{"a": "\xe9"}\n', "UTF-?8"),
        (b'{"a": ' * 100_000 + b"1" + b"}" * 100_000, "nest|deep"),
    ],
    ids=range(6),
)
def test_bad_json_is_named(scan_on_cpu, tmp_path, data, message):
    (tmp_path / "t.jsonl").write_bytes(data)
    with pytest.raises(tailrace.TailraceError, match=rf"t\.jsonl.*({message})"):
        scan_on_cpu(tmp_path / "t.jsonl").to_arrow()


@pytest.mark.parametrize(("kind", "value"), [("tinyint", "0x80"), ("bigint", "0x" + "F" * 16)])
def test_a_given_type_is_warned_of_only_if_a_value_wraps(scan_on_cpu, tmp_path, kind, value):
    path = written(tmp_path / "t.csv", f"meant,wraps\n007,{value}\n")
    rows = scan_on_cpu(path, csv={"types": {"meant": kind, "wraps": kind}})
    assert rows.select("meant").to_arrow()["meant"].to_pylist() == [7]
    with pytest.warns(UserWarning, match="'wraps' .* becomes a negative number"):
        rows.to_arrow()


def test_json_lines_with_rare_keys_read_the_same_every_time(scan_on_cpu, tmp_path):
    text = '{"i":1,"s":{"a":1}}\n' + '{"s":null,"i":0}\n' * 140_000 + '{"late":[{"b":2}]}\n'
    path = written(tmp_path / "t.jsonl", text)
    expected = duck(f"from read_json('{path}', sample_size = -1)")
    for _ in range(5):
        found = scan_on_cpu(path).to_arrow()
        assert found.column_names == ["i", "s", "late"]
        assert found.cast(expected.schema) == expected


def test_nan_in_json_lines_is_named(scan_on_cpu, tmp_path):
    with pytest.raises(tailrace.TailraceError, match=r"t\.jsonl: .*JSON has no NaN"):
        scan_on_cpu(written(tmp_path / "t.jsonl", '{"x": NaN}\n'))
