"""Files whose columns or types differ, read as one data set."""

import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from support.compare import assert_same
from support.files import converted, saved
from support.sql import duck

import tailrace

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NOON = datetime.datetime(2024, 2, 29, 12)
# A column of each file, and the type that holds both.
WIDENED = {
    "integers": (([-(2**31), None], "int32"), ([2**63 - 1, 0], "int64"), "int64"),
    "signs": (([255, None], "uint8"), ([-128, 0], "int8"), "int16"),
    "long signs": (([2**64 - 1, None], "uint64"), ([-1, 0], "int8"), pa.decimal128(20)),
    "floats": (([0.1, None], "float32"), ([0.1, 1e300], "float64"), "float64"),
    "halves": (([0.5, None], "float16"), ([0.1, 1], "float32"), "float32"),
    "numbers": (([2**24 + 1, None], "int32"), ([0.5, 1], "float32"), "float64"),
    "long numbers": (([-(2**53), None], "int64"), ([0.5, 1], "float64"), "float64"),
    "decimals": (
        ([Decimal("-9.999"), None], pa.decimal128(4, 3)),
        ([Decimal("12345.6"), 0], pa.decimal128(6, 1)),
        pa.decimal128(8, 3),
    ),
    "counts": (
        ([-128, None], "int8"),
        ([Decimal("0.25"), 0], pa.decimal128(2, 2)),
        pa.decimal128(5, 2),
    ),
    "units": (([NOON, None], "timestamp[ms]"), ([1, 0], "timestamp[ns]"), "timestamp[ns]"),
    "days": (([NOON.date(), None], "date32"), ([NOON, NOON], "timestamp[us]"), "timestamp[us]"),
    "zones": (
        ([1, None], pa.timestamp("us", "Asia/Tokyo")),
        ([2, 3], pa.timestamp("us", "UTC")),
        pa.timestamp("us", "UTC"),
    ),
    "clocks": (([1000, None], "time32[ms]"), ([1, 0], "time64[us]"), "time64[us]"),
    "bytes": ((["é", None], "string"), ([b"\xff", b""], "binary"), "binary"),
    "lists": (
        ([[1, None], None], pa.list_(pa.int8())),
        ([[2**40], []], None),
        pa.list_(pa.int64()),
    ),
    "structs": (
        ([{"a": 1, "b": "x"}, None], pa.struct({"a": pa.int8(), "b": pa.string()})),
        ([{"b": "y", "a": 2**40}] * 2, None),
        pa.struct({"a": pa.int64(), "b": pa.string()}),
    ),
}


def files_of(folder, suffix, *tables):
    return [saved(pa.table(table), folder / f"{k}.{suffix}") for k, table in enumerate(tables)]


@pytest.mark.parametrize("suffix", ["vortex", "parquet", "arrow"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_types_are_widened_without_loss(scan_here, tmp_path, suffix, order):
    tables = [pa.table({name: pa.array(*case[k]) for name, case in WIDENED.items()}) for k in order]
    files_of(tmp_path, suffix, *tables)
    types = {name: case[2] for name, case in WIDENED.items()}
    if order[0]:  # the first file says in which order a struct's fields come
        types["structs"] = pa.struct(list(types["structs"])[::-1])
    expected = pa.concat_tables(table.cast(pa.schema(types)) for table in tables)
    dataset = scan_here(tmp_path)
    assert dataset.schema.types == expected.schema.types
    assert_same(dataset.to_arrow(), expected)
    assert converted(tmp_path, tmp_path).to_pylist() == expected.to_pylist()


def test_widening_that_has_no_kernel_is_reported(kernel_backend, tmp_path):
    tables = ({n: pa.array(*WIDENED[n][k]) for n in ("integers", "lists")} for k in (0, 1))
    dataset = tailrace.scan(
        files_of(tmp_path, "vortex", *tables), backend=kernel_backend, executor="local"
    )
    dataset.to_arrow()
    assert [fallback["column"] for fallback in dataset.report["fallbacks"]] == ["lists"]


@pytest.mark.parametrize("suffix", ["vortex", "parquet"])
def test_a_narrow_files_statistics_prune_in_the_wide_type(scan_here, tmp_path, suffix):
    def table(number, price, unit):
        return {
            "n": pa.array([1, 2], number),
            "price": pa.array([1, 2], price),
            "at": pa.array([NOON, NOON + datetime.timedelta(1)], f"timestamp[{unit}]"),
        }

    narrow, wide = (
        table("int8", pa.decimal128(3, 1), "ms"),
        table("int64", pa.decimal128(9, 4), "us"),
    )
    files_of(tmp_path, suffix, narrow, wide)
    for condition in ("n = 2", "n < 1000 and n > 1", "price > 1.5", "\"at\" > '2024-03-01'"):
        assert scan_here(tmp_path, filter=condition).to_arrow()["n"].to_pylist() == [2, 2]


@pytest.mark.parametrize("suffix", ["vortex", "parquet"])
@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (pa.array([2**53 + 1]), pa.array([0.5])),
        (pa.array([2**64 - 1], pa.uint64()), pa.array([0.5])),
        (pa.array([[2**53 + 1]]), pa.array([[0.5]])),
        (pa.array([datetime.date(9999, 12, 31)]), pa.array([1], "timestamp[ns]")),
        (pa.array([datetime.datetime(1, 1, 1)]), pa.array([1], "timestamp[ns]")),
    ],
    ids=lambda column: str(column.type),
)
def test_a_value_that_widening_would_change_is_refused(scan_here, tmp_path, suffix, narrow, wide):
    files_of(tmp_path, suffix, {"x": narrow}, {"x": wide})
    for read in (lambda: scan_here(tmp_path).to_arrow(), lambda: converted(tmp_path, tmp_path)):
        with pytest.raises(tailrace.TailraceError, match=rf"0\.{suffix}.*column 'x'"):
            read()


@pytest.mark.parametrize(
    "other", [pa.array(["1"]), pa.array([1], pa.timestamp("us", "UTC")), pa.array([1])], ids=str
)
def test_types_with_no_common_one_are_refused(scan_on_cpu, tmp_path, other):
    files_of(tmp_path, "parquet", {"x": [NOON]}, {"x": other})
    with pytest.raises(
        tailrace.TailraceError, match=r"'x' is timestamp.*0.parquet but .*1.parquet$"
    ):
        scan_on_cpu(tmp_path, union_by_name=True).to_arrow()


@pytest.mark.parametrize("suffix", ["vortex", "parquet", "arrow", "csv"])
def test_union_by_name_gives_duckdbs_rows(scan_here, tmp_path, suffix):
    tables = [{"n": [1, 2], "a": ["x", "y"]}, {"b": [0.5], "n": [3]}, {"c": [True]}]
    if suffix != "csv":
        tables[0]["deep"], tables[1]["deep"] = [{"p": 1}, None], [{"q": [2]}]
    judged = list(map(str, files_of(tmp_path / "judged", "parquet", *tables)))
    paths = files_of(tmp_path, suffix, *tables)
    union = f"read_parquet({judged}, union_by_name = true)"
    for condition in ("true", "a is null", "b > 0", "n is not null"):
        found = scan_here(paths, filter=condition, union_by_name=True).to_arrow()
        assert found.to_pylist() == duck(f"from {union} where {condition}").to_pylist()
    expected = duck(f"from {union}").to_pylist()
    assert converted(paths, tmp_path, union_by_name=True).to_pylist() == expected
    assert scan_here(paths, ["c"], union_by_name=True).to_arrow()["c"].to_pylist() == [None] * 3 + [
        True
    ]


@pytest.mark.parametrize(
    "step", [lambda rows: rows, lambda rows: rows.select("a"), lambda rows: rows.filter("b > 0")]
)
def test_without_it_the_error_names_a_file_the_column_and_the_key(scan_on_cpu, tmp_path, step):
    files_of(tmp_path, "parquet", {"n": [1], "a": [1]}, {"n": [2], "a": [1], "b": [1]}, {"n": [3]})
    message = r"(?s)column '[ab]'.*[12]\.parquet.*input\.union_by_name"
    with pytest.raises(tailrace.TailraceError, match=message):
        step(scan_on_cpu(tmp_path)).to_arrow()


def test_a_key_fills_in_only_where_a_file_lacks_the_column(scan_here, tmp_path):
    saved(pa.table({"n": [0]}), tmp_path / "k=01/a.parquet")
    saved(pa.table({"n": [1], "k": pa.array([5], pa.int32())}), tmp_path / "k=02/a.parquet")
    saved(pa.table({"n": [2], "k": pa.array([7], pa.int32())}), tmp_path / "old.parquet")
    saved(pa.table({"n": [3]}), tmp_path / "older.parquet")
    rows = scan_here(tmp_path, union_by_name=True)
    assert rows.to_arrow()["k"].to_pylist() == [1, 5, 7, None]
    assert rows.filter("k in (1, 7)").to_arrow()["n"].to_pylist() == [0, 2]
    saved(pa.table({"n": [4]}), tmp_path / "k=x/a.parquet")
    with pytest.raises(tailrace.TailraceError, match=r"'k' is int32 .*k=x/a.parquet makes it 'x'"):
        scan_here(tmp_path, union_by_name=True).to_arrow()


def test_a_name_in_another_case_is_warned_of(scan_on_cpu, tmp_path):
    files_of(tmp_path, "parquet", {"Amount": [1], "n": [1]}, {"amount": [2], "n": [2]})
    rows = scan_on_cpu(tmp_path, union_by_name=True)
    with pytest.warns(UserWarning, match=r"'amount' is null in the rows of .*0.parquet.*'Amount'"):
        rows.aggregate(total="sum(amount)").to_arrow()
    assert rows.select("n").to_arrow()["n"].to_pylist() == [1, 2]


def test_a_given_type_may_be_of_a_column_that_some_files_lack(scan_on_cpu, tmp_path):
    files_of(tmp_path, "csv", {"a": [1], "b": [7]}, {"a": [2]})
    rows = scan_on_cpu(tmp_path, union_by_name=True, csv={"types": {"b": "varchar"}})
    assert rows.to_arrow()["b"].to_pylist() == ["7", None]
    with pytest.raises(tailrace.TailraceError, match=r"csv\.types: .* has no column 'c'"):
        scan_on_cpu(tmp_path, union_by_name=True, csv={"types": {"c": "varchar"}})


@pytest.mark.parametrize(
    ("key", "stored"), [("20240101", pa.timestamp("us")), ("2024-01-01", pa.int32())]
)
def test_a_key_is_not_taken_for_a_count_of_time(scan_on_cpu, tmp_path, key, stored):
    saved(pa.table({"n": [0]}), tmp_path / f"day={key}/a.parquet")
    saved(pa.table({"n": [1], "day": pa.array([1], stored)}), tmp_path / "old.parquet")
    with pytest.raises(tailrace.TailraceError, match=f"column 'day' is .* makes it '{key}'"):
        scan_on_cpu(tmp_path, union_by_name=True).to_arrow()
