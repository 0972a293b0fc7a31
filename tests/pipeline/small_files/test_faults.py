"""One of many small files is bad or changes: it is named, or read alone."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import handmade as hm
from support.files import saved
from support.small_files import as_tuples, by_duckdb, rows_of, tables

import tailrace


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
