"""Many small files are read together, and nothing but the time shows it."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import handmade as hm
from support.compare import assert_same
from support.files import saved
from support.small_files import SIZES, WHOLE, as_tuples, by_duckdb, tables

import tailrace
from tailrace.pipeline.inputs import formats

TOTALS = {"n": "count(*)", "total": "sum(n)", "holes": "count(holes)", "last": "max(text)"}


@pytest.fixture
def one_by_one(monkeypatch):
    @contextlib.contextmanager
    def patched():
        with monkeypatch.context() as patch:
            patch.setattr(formats, "FEWEST_FILES", 10**9)
            yield

    return patched


def decoding_launches(dataset):
    return sum(k["launches"] for k in dataset.report["kernels"] if k["stage"] == "decode")


def facts(report):
    return [report[key] for key in ("partitions", "input_rows", "bytes_read", "bytes_skipped")]


@pytest.mark.parametrize(
    "condition", ["true", "n BETWEEN 1000 AND 1500", "text = 'wörd 8'", "n < 0"]
)
def test_an_aggregate_takes_them_as_one(scan, folder, condition, one_by_one):
    together = scan(folder, filter=condition).aggregate(**TOTALS)
    assert as_tuples(together) == by_duckdb(
        f"SELECT {', '.join(TOTALS.values())} FROM t WHERE {condition}"
    )
    with one_by_one():
        apart = scan(folder, filter=condition).aggregate(**TOTALS)
        apart.to_arrow()
    assert together.report["tasks"] == 1
    assert facts(together.report) == facts(apart.report)
    if condition == "true":
        assert 2 * decoding_launches(together) < decoding_launches(apart)


def test_a_cluster_shares_them_among_its_workers(cluster_clients, kernel_backend, folder):
    client = cluster_clients(kernel_backend == "cuda")
    rows = tailrace.scan(folder, client=client, backend=kernel_backend)
    first = rows.distinct(by="text")
    assert as_tuples(first.sort("n").select("n")) == by_duckdb(
        "SELECT min(n) FROM t GROUP BY text ORDER BY 1"
    )
    held = rows.persist()
    assert held.report["tasks"] <= 2
    assert [len(batch) for batch in held.iter_batches()] == [size for size in SIZES if size]
    assert_same(held.to_arrow(), WHOLE)


def test_read_gives_any_rows_of_them(kernel_backend, folder, one_by_one):
    found = tailrace.read(folder, rows=slice(350, 3500), backend=kernel_backend)
    assert_same(found, WHOLE[350:3500])
    with one_by_one():
        apart = tailrace.read(folder, rows=slice(350, 3500), backend=kernel_backend)
    assert 2 * found.report.launches < apart.report.launches


def test_map_and_the_parts_see_each_file_alone(scan, tmp_path, suffix, one_by_one):
    sizes = [3, 256, 1, 40] * 8
    for number, table in enumerate(tables(sizes)):
        saved(table, tmp_path / f"in/{number}.{suffix}")

    def with_size(table):
        return {**table, "size": np.full(len(table), len(table))}

    def written(name):
        mapped = scan(tmp_path / "in").map(with_size)
        report = mapped.write(tmp_path / name).report
        return mapped, [pq.read_table(tmp_path / name / part) for part in report["parts"]]

    together, parts = written("together")
    assert parts == [t.append_column("size", pa.repeat(len(t), len(t))) for t in tables(sizes)]
    with one_by_one():
        apart, _ = written("apart")
    assert facts(together.report) == facts(apart.report)
    assert decoding_launches(together) != decoding_launches(apart)


def test_folders_give_their_keys_to_the_right_rows(scan, tmp_path, suffix):
    keyed = []
    for number, table in enumerate(tables()):
        city = None if number == 4 else f"c{number % 3}"
        saved(table, tmp_path / f"day={number}/city={city or 'NULL'}/a.{suffix}")
        table = table.append_column("day", pa.repeat(number, len(table)))
        keyed.append(table.append_column("city", pa.repeat(pa.scalar(city, "string"), len(table))))
    for totals in ({"total": "sum(n * day)"}, {"total": "sum(day)"}):
        found = scan(tmp_path, filter="day <> 6").aggregate(by="city", **totals).sort("city")
        query = f"SELECT city, {totals['total']} FROM t WHERE day <> 6 GROUP BY 1 ORDER BY 1"
        assert as_tuples(found) == by_duckdb(query, pa.concat_tables(keyed))
        assert found.report["tasks"] == 1


def test_files_with_other_types_are_read_apart(scan, tmp_path, suffix):
    for number, table in enumerate(tables([50] * 14)):
        narrow = table.set_column(0, "n", table["n"].cast("int32")).select(["text", "n", "holes"])
        saved(narrow if 5 <= number < 10 else table, tmp_path / f"{number}.{suffix}")
    found = scan(tmp_path).persist()
    assert found.report["tasks"] == 3
    assert_same(found.to_arrow(), pa.concat_tables(tables([50] * 14)))


def test_arrow_types_that_only_a_footers_notes_give_are_kept_apart(scan, tmp_path):
    for number in range(12):
        spans = pa.array([1, 2], pa.duration("s" if number < 6 else "ms"))
        table = pa.table({"span": spans}).replace_schema_metadata({"file": str(number)})
        pq.write_table(table, tmp_path / f"{number}.parquet")
    found = scan(tmp_path).persist()
    assert found.report["tasks"] == 2
    assert found.to_arrow()["span"].cast("int64").to_pylist() == [1000, 2000] * 6 + [1, 2] * 6


def test_nested_columns(scan, tmp_path, suffix):
    parts = [
        pa.table(
            {"x": [None if k == n else {"a": k, "b": [str(k)] * (k % 3)} for k in range(n + 2)]}
        )
        for n in range(9)
    ]
    for number, table in enumerate(parts):
        saved(table, tmp_path / f"{number}.{suffix}")
    found = scan(tmp_path).persist()
    assert found.report["tasks"] == 1
    assert_same(found.to_arrow(), pa.concat_tables(parts))


def test_each_file_may_have_other_layouts(kernel_backend, tmp_path):
    def plain(*values):
        return hm.flat(hm.primitive(values, "i8"), len(values))

    def coded(values, codes, kind):
        children = [
            plain(*values),
            hm.chunked(*[hm.flat(hm.primitive(codes, kind), len(codes))] * 2),
        ]
        return hm.Layout(
            "vortex.dict", 2 * len(codes), children, metadata=hm.message({1: hm.ptype(kind)})
        )

    layouts = [
        coded([7, 8], [1, 0, 1], "u1"),
        hm.chunked(plain(1, 2), coded([5], [0], "u2"), plain(3)),
        plain(4, 4, 6),
    ]
    for number, layout in enumerate(layouts * 3):
        hm.write_column(tmp_path / f"{number}.vortex", pa.int64(), layout)
    expected = [8, 7, 8, 8, 7, 8, 1, 2, 5, 5, 3, 4, 4, 6] * 3
    for rows in (slice(None), slice(4, 37)):
        found = tailrace.read(tmp_path, rows=rows, backend=kernel_backend)
        assert found["x"].to_arrow().to_pylist() == expected[rows]
        assert found.report.launches <= 5


def test_some_of_them_are_cut_and_others_not(scan, folder, one_by_one):
    together = scan(folder, partition_rows=400)
    assert_same(together.to_arrow(), WHOLE)
    with one_by_one():
        apart = scan(folder, partition_rows=400)
        apart.to_arrow()
    assert facts(together.report) == facts(apart.report)


def test_folders_stand_in_for_a_column_that_only_other_files_store(scan, tmp_path, suffix):
    days = [1, 2, None, 4, 5, 6, 7, 8]
    for number, day in enumerate(days):
        saved(pa.table({"n": [number]}), tmp_path / f"a{number}/day={day or 'NULL'}/a.{suffix}")
    saved(pa.table({"n": [8], "day": [9]}), tmp_path / f"b/a.{suffix}")
    found = scan(tmp_path, union_by_name=True).persist()
    assert found.report["tasks"] == 2
    assert found.to_arrow()["day"].to_pylist() == [*days, 9]
    (tmp_path / "a3/day=4").rename(tmp_path / "a3/day=x")
    with pytest.raises(tailrace.TailraceError, match=r"a3/day=x/a\..* makes it 'x'"):
        scan(tmp_path, union_by_name=True).to_arrow()
