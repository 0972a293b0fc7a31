"""Many small files are opened, surveyed and read together, and nothing but the time shows it."""

import contextlib
import functools
import os
import resource

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import handmade as hm
from support.compare import assert_same
from support.files import saved

import tailrace
from tailrace.kernels.storage import many_files
from tailrace.pipeline.inputs import alike, formats, recent_parses, recent_surveys
from tailrace.pipeline.inputs.opened_files import OpenedFiles

SIZES = [400, 1, 700, 0, 333, 256, 512, 90, 650, 17, 400, 401]
TOTALS = {"n": "count(*)", "total": "sum(n)", "holes": "count(holes)", "last": "max(text)"}


def rows_of(start, count):
    n = np.arange(start, start + count)
    words = pa.array([f"wörd {k % 7 + start % 3}" for k in n], pa.string(), mask=n % 11 == 0)
    return pa.table({"n": n, "holes": pa.array(n * 0.5, mask=n % 3 + start == 0), "text": words})


def tables(sizes=SIZES):
    return [rows_of(sum(sizes[:k]), size) for k, size in enumerate(sizes)]


WHOLE = pa.concat_tables(tables())


@pytest.fixture(autouse=True)
def _on_threads(monkeypatch):
    """These few files are shared among threads as hundreds would be."""
    monkeypatch.setattr(many_files, "_FILES_PER_THREAD", 3)
    monkeypatch.setattr(many_files, "usable_cores", lambda: 3)


@pytest.fixture(params=["vortex", "parquet"])
def suffix(request):
    return request.param


@pytest.fixture
def folder(tmp_path, suffix):
    for number, table in enumerate(tables()):
        saved(table, tmp_path / f"in/{number}.{suffix}")
    return tmp_path / "in"


@pytest.fixture
def scan(kernel_backend):
    return functools.partial(tailrace.scan, backend=kernel_backend, executor="local")


@pytest.fixture
def one_by_one(monkeypatch):
    @contextlib.contextmanager
    def patched():
        with monkeypatch.context() as patch:
            patch.setattr(formats, "FEWEST_FILES", 10**9)
            yield

    return patched


@pytest.fixture
def reads_of_tails(monkeypatch):
    """The number of files in each."""
    counts, read_ends = [], many_files.ManyFiles.read_ends

    def counted(files, steps, lengths):
        counts.append(len(lengths))
        return read_ends(files, steps, lengths)

    monkeypatch.setattr(many_files.ManyFiles, "read_ends", counted)
    return counts


@pytest.fixture
def _settled(monkeypatch):
    monkeypatch.setattr(recent_surveys, "SETTLED_NANOSECONDS", 0)
    yield
    recent_parses.forget_parses()


def by_duckdb(query, table=WHOLE):
    return duckdb.connect().register("t", table).sql(query).fetchall()


def as_tuples(dataset):
    return [tuple(row.values()) for row in dataset.to_arrow().to_pylist()]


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


def test_a_failing_map_is_not_run_again(scan, tmp_path, suffix):
    for number, table in enumerate(tables([5] * 24)):
        saved(table, tmp_path / f"{number}.{suffix}")
    log = tmp_path / "calls.log"

    def fail(table):
        with log.open("a") as file:
            file.write(f"{len(table)}\n")
        raise ValueError("no")

    with pytest.raises(tailrace.TailraceError, match=rf"rows 0 to 5 of .*/0\.{suffix}"):
        scan(tmp_path).map(fail).to_arrow()
    assert log.read_text() == "5\n"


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


@pytest.mark.parametrize("kept", [0, 3, -1])
def test_a_file_that_cannot_be_opened_is_named(scan, folder, suffix, kept):
    path = folder / f"5.{suffix}"
    path.write_bytes(path.read_bytes()[:kept] or b"something else")
    with pytest.raises(tailrace.TailraceError, match=rf"5\.{suffix}: "):
        scan(folder)


def test_a_fault_in_the_rows_names_its_file_and_only_that_is_skipped(kernel_backend, tmp_path):
    for number in range(9):
        codes = hm.dictionary([0, 9 * (number == 5)], hm.primitive([number], "i8"), 1)
        hm.write_column(tmp_path / f"{number}.vortex", pa.int64(), hm.flat(codes, 2))
    job = {
        "input": {"path": str(tmp_path)},
        "steps": [{"aggregate": {"values": {"total": "sum(x)"}}}],
        "cluster": {"backend": kernel_backend, "executor": "local"},
    }
    with pytest.raises(tailrace.TailraceError, match=r"5\.vortex, column 'x': .* dictionary"):
        tailrace.run(job)
    result = tailrace.run({**job, "on_error": "skip"})
    assert result.to_arrow()["total"].to_pylist() == [2 * (36 - 5)]
    assert [item["path"] for item in result.report["skipped"]] == [str(tmp_path / "5.vortex")]


def test_an_error_of_a_step_names_its_file(scan, folder, suffix):
    failing = scan(folder).derive(x="CAST(CASE WHEN n = 1500 THEN text ELSE '1' END AS INTEGER)")
    with pytest.raises(tailrace.TailraceError, match=rf"rows 0 to 256 of .*5\.{suffix}"):
        failing.aggregate(total="sum(x)").to_arrow()


def test_what_has_no_kernel_still_falls_back(scan, tmp_path):
    for number, table in enumerate(tables()):
        pq.write_table(table, tmp_path / f"{number}.parquet", compression="brotli")
    with pytest.warns(RuntimeWarning, match="the CPU decoded BROTLI"):
        assert as_tuples(scan(tmp_path).aggregate(total="sum(n)")) == by_duckdb(
            "SELECT sum(n) FROM t"
        )


def test_a_file_that_changes_during_the_read_is_refused(scan, folder, suffix, monkeypatch):
    kind = type(scan(folder)._source.files.alike(0))
    load = kind.load

    def load_and_change(*arguments):
        table = load(*arguments)
        saved(rows_of(9, 5), folder / f"2.{suffix}")
        return table

    monkeypatch.setattr(kind, "load", load_and_change)
    with pytest.raises(tailrace.TailraceError, match=rf"2\.{suffix}: it has changed"):
        scan(folder).aggregate(total="sum(n)").to_arrow()


def test_no_read_holds_too_many_files_open(scan, folder, monkeypatch):
    monkeypatch.setattr(alike, "MOST_FILES", 6)
    found = scan(folder).persist()
    assert found.report["tasks"] == 2
    assert_same(found.to_arrow(), WHOLE)


def test_few_of_them_become_objects_and_none_stays_open(scan, tmp_path, suffix, monkeypatch):
    for number, table in enumerate(tables([5] * 40)):
        saved(table, tmp_path / f"{number}.{suffix}")

    asked, file_at = set(), OpenedFiles.__getitem__
    monkeypatch.setattr(OpenedFiles, "__getitem__", lambda f, k: asked.add(k) or file_at(f, k))
    assert as_tuples(scan(tmp_path).aggregate(total="sum(n)")) == [(sum(range(200)),)]
    assert asked <= {0, 1}
    descriptors = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    assert not [path for path in map(os.path.realpath, descriptors) if str(tmp_path) in path]


def test_later_footers_may_be_far_longer_than_the_first(scan, tmp_path):
    for number, table in enumerate(tables([60] * 9)):
        pq.write_table(table, tmp_path / f"{number}.parquet", row_group_size=60 >> number % 5)
    found = scan(tmp_path).persist()
    assert found.report["tasks"] == 1
    assert_same(found.to_arrow(), pa.concat_tables(tables([60] * 9)))


def test_some_of_them_are_cut_and_others_not(scan, folder, one_by_one):
    together = scan(folder, partition_rows=400)
    assert_same(together.to_arrow(), WHOLE)
    with one_by_one():
        apart = scan(folder, partition_rows=400)
        apart.to_arrow()
    assert facts(together.report) == facts(apart.report)


def test_a_file_that_was_touched_since_the_scan_is_read_alone(scan, folder, suffix):
    rows = scan(folder).aggregate(total="sum(n)")
    path = folder / f"5.{suffix}"
    touched_at = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == touched_at:  # the file system's clock moves in steps
        path.chmod(0o600)
    assert as_tuples(rows) == by_duckdb("SELECT sum(n) FROM t")
    assert rows.report["tasks"] > 1


def test_a_file_that_was_removed_since_the_scan_is_named(scan, folder, suffix):
    rows = scan(folder)
    (folder / f"5.{suffix}").unlink()
    with pytest.raises(tailrace.TailraceError, match=rf"5\.{suffix}"):
        rows.to_arrow()


def test_a_damaged_postscript_is_named(scan, tmp_path):
    for number, table in enumerate(tables()):
        saved(table, tmp_path / f"{number}.vortex")
    path = tmp_path / "5.vortex"
    path.write_bytes(path.read_bytes()[:-6] + b"\2\0VTXF")
    with pytest.raises(tailrace.TailraceError, match=r"5\.vortex: "):
        scan(tmp_path)


def test_a_link_among_many_files_is_read_once(scan, tmp_path, suffix):
    for number, table in enumerate(tables([5] * 20)):
        saved(table, tmp_path / f"{number:02}.{suffix}")
    (tmp_path / f"99.{suffix}").symlink_to(f"03.{suffix}")
    for path in (tmp_path, tmp_path / "*"):
        assert scan(path).to_arrow()["n"].to_pylist() == list(range(100))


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


@pytest.mark.usefixtures("_settled")
def test_their_metadata_is_read_again_only_after_a_change(scan, tmp_path, suffix, reads_of_tails):
    def total(condition="true"):
        return as_tuples(scan(tmp_path, filter=condition).aggregate(total="sum(n)"))

    for number, table in enumerate(tables([5] * 10)):
        saved(table, tmp_path / f"{number}.{suffix}")
    assert total() == [(sum(range(50)),)]
    assert reads_of_tails.count(10) == 1
    assert total() == [(sum(range(50)),)]
    assert reads_of_tails.count(10) == 1
    assert total("n >= 100") == [(None,)]
    saved(rows_of(100, 7), tmp_path / f"9.{suffix}")
    assert total("n >= 100") == [(sum(range(100, 107)),)]
    assert total() == [(sum(range(45)) + sum(range(100, 107)),)]


def test_the_metadata_of_new_files_is_not_remembered(scan, folder, reads_of_tails, monkeypatch):
    monkeypatch.setattr(recent_surveys, "SETTLED_NANOSECONDS", 3600 * 10**9)
    scan(folder)
    once = len(reads_of_tails)
    scan(folder)
    assert len(reads_of_tails) == 2 * once > 0


def test_a_files_identity_is_what_the_system_states(folder):
    paths = sorted(folder.iterdir())
    expected = [
        [s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino, os.major(s.st_dev), os.minor(s.st_dev)]
        for s in map(os.stat, paths)
    ]
    *found, absent, no_file = many_files.identities_of(
        [*map(str, paths), f"{folder}/x", f"{folder}"]
    )
    assert [[*row[:4], row[4] & 0xFFFF_FFFF, row[4] >> 32] for row in found] == expected
    assert {*absent, *no_file} == {-1}


@pytest.mark.parametrize("change", [("HAS_STATX", False), ("_visit", lambda steps, words: None)])
def test_they_are_read_where_the_system_states_nothing(scan, folder, monkeypatch, change):
    monkeypatch.setattr(many_files, *change)
    assert_same(scan(folder).to_arrow(), WHOLE)


def test_they_may_be_more_than_a_process_can_hold_open(scan, tmp_path, suffix):
    for number, table in enumerate(tables([2] * 40)):
        saved(table, tmp_path / f"{number}.{suffix}")
    rows, limits = (
        scan(tmp_path).aggregate(total="sum(n)"),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    assert as_tuples(rows) == [(sum(range(80)),)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 20, limits[1]))
    try:
        assert as_tuples(rows) == [(sum(range(80)),)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert rows.report["tasks"] > 1
