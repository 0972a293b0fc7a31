"""Adding to an output only the input files that it does not cover yet."""

import json
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import vortex
from click.testing import CliRunner
from support import watch
from support.outputs import Output, each_kill, new_output, numbered

import tailrace
from tailrace.pipeline import runner
from tailrace.pipeline.cli import startup
from tailrace.pipeline.cli.commands import commands
from tailrace.pipeline.cli.example_data import subject_cells
from tailrace.pipeline.inputs import files
from tailrace.pipeline.job.loading import load_job
from tailrace.pipeline.outputs.sinks import Mode

STORED = Path(__file__).parent / "stored"


class Nightly:
    """A job over a folder, in partitions of two rows."""

    def __init__(self, folder):
        self.inputs, self.out, self.settings = folder / "in", Output(folder / "out"), {}
        watch.reset()

    def add(self, name, start, stop):
        return numbered(self.inputs / f"{name}.parquet", start, stop)

    def run(self, flag="incremental", **flags):
        job = {
            "input": {"path": str(self.inputs), "partition_rows": 2},
            "steps": [{"map": watch.STEP}],
            "output": {"path": self.out.path},
            "cluster": {"backend": "cpu", "executor": "local"},
        }
        watch.seen()
        return tailrace.run(job, overrides=self.settings, **{flag: True}, **flags)

    def fail_at(self, first, flag="incremental"):
        watch.failing.add(first)
        with pytest.raises(tailrace.TailraceError, match="a bad value"):
            self.run(flag)
        watch.failing.clear()


@pytest.fixture
def nightly(tmp_path):
    job = Nightly(tmp_path)
    job.add("b", 0, 4)
    return job


def numbers(result):
    return result.to_arrow()["n"].to_pylist()


def test_only_new_files_are_added(nightly):
    assert numbers(nightly.run()) == [0, 1, 2, 3]
    parts = {path: path.stat().st_ino for path in Path(nightly.out.path).glob("part-*")}
    nightly.add("a", 4, 7)  # it comes first by name, and last in the output
    result = nightly.run()
    report = result.report
    assert numbers(result) == nightly.out.numbers_in_duckdb() == list(range(7))
    assert watch.seen() == [4, 6]
    assert {path: path.stat().st_ino for path in parts} == parts
    assert (report["rows"], report["input_rows"], nightly.out.is_clean()) == (7, 7, True)
    assert report["incremental"] == {"files": 1, "partitions": 2, "input_rows": 3, "rows": 3}
    assert [item["part"] for item in report["partitions"]] == report["parts"]
    for flag in ("incremental", "resume"):
        assert (nightly.run(flag).report, watch.seen()) == (report, [])
    assert numbers(nightly.run(overwrite=True)) == [4, 5, 6, 0, 1, 2, 3]


def test_what_has_changed_is_refused_by_name(nightly, tmp_path):
    nightly.add("a", 4, 6)
    nightly.run()
    nightly.add("c", 6, 8)
    before = nightly.out.saved()

    def refused(message, **settings):
        nightly.settings = settings
        with pytest.raises(tailrace.TailraceError, match=message):
            nightly.run()

    refused("the number of steps has changed", steps=[])
    refused(r"steps\.0\.aggregate spans partitions", steps=[{"aggregate": {"by": "k"}}])
    refused(r"output\.partition_by has changed", **{"output.partition_by": "k"})
    refused("--incremental needs a job with an output", output=None)
    (nightly.inputs / "a.parquet").rename(tmp_path / "a.parquet")
    refused(rf"cannot add to .*\n  the input {nightly.inputs}/a\.parquet is gone")
    (tmp_path / "a.parquet").rename(nightly.inputs / "a.parquet")
    (tmp_path / "out/part-00003.parquet").write_text("mine")
    refused(r"did not write .*part-00003\.parquet")
    (tmp_path / "out/part-00001.parquet").unlink()
    refused(r"part-00001\.parquet has been removed")
    nightly.out.restore(before)
    nightly.add("b", 0, 3)
    refused(rf"the input {nightly.inputs}/b\.parquet has changed")
    assert nightly.out.saved() == before
    with pytest.raises(tailrace.TailraceError, match="needs a job that reads files"):
        tailrace.scan({"n": [1]}).write(tmp_path / "other", incremental=True)


def test_one_covered_file_of_each_schema_is_opened(tmp_path, monkeypatch):
    job = {
        "input": {"path": str(tmp_path / "in")},
        "output": {"path": str(tmp_path / "out")},
        "cluster": {"backend": "cpu", "executor": "local"},
    }
    opened, open_input = [], files.open_input

    def noting(settings, location):
        opened.append(Path(location.path).parent.name)
        return open_input(settings, location)

    def add(**values):
        for day, value in values.items():
            (tmp_path / f"in/day={day}").mkdir(parents=True)
            (tmp_path / f"in/day={day}/t.csv").write_text(f"x\n{value}\n")
        opened.clear()
        return tailrace.run(job, incremental=True).to_arrow().to_pydict()

    monkeypatch.setattr(files, "open_input", noting)
    add(b=1, c=2, d=3.5, e=4.5)
    add(a=5)
    assert sorted(opened) == ["day=a", "day=b", "day=d"]
    assert add(f=6) == {"x": [1, 2, 3.5, 4.5, 5, 6], "day": list("bcdeaf")}
    assert sorted(opened) == ["day=a", "day=d", "day=f"]
    assert pq.read_schema(tmp_path / "out/part-00005.parquet").field("x").type == pa.float64()
    prepared = runner.prepare(*load_job(job), Mode(incremental=True))
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(tailrace.TailraceError, match="changed as this run began"):
        prepared.execute()
    assert add()["day"] == list("abcdef")
    (tmp_path / "in/day=c/t.csv").write_text("x\n22\n")
    with pytest.raises(tailrace.TailraceError, match=r"day=c/t\.csv has changed"):
        add()


def test_new_files_take_the_types_of_the_old_or_are_refused(scan_on_cpu, tmp_path):
    def add(name, value, step=lambda rows: rows):
        (tmp_path / "in").mkdir(exist_ok=True)
        pq.write_table(pa.table({"x": [value]}), tmp_path / f"in/{name}.parquet")
        return step(scan_on_cpu(tmp_path / "in")).write(tmp_path / "out", incremental=True)

    add("a", 1.5)
    assert add("b", 2).to_arrow() == pq.read_table(tmp_path / "out") == pa.table({"x": [1.5, 2.0]})
    for step, message in [
        (lambda rows: rows, "the new files make column 'x' double; it was int64"),
        (lambda rows: rows.map(lambda table: table), "one has x: int64 and another has x: double"),
    ]:
        for folder in ("in", "out"):
            shutil.rmtree(tmp_path / folder)
        add("a", 1, step)
        with pytest.raises(tailrace.TailraceError, match=message):
            add("b", 2.5, step)
        assert pq.read_table(tmp_path / "out") == pa.table({"x": [1]})


@pytest.mark.parametrize(("kind", "flag"), [("local", "resume"), ("url", "incremental")])
def test_a_kill_at_any_step_loses_nothing(nightly, tmp_path, kind, flag):
    out = nightly.out = new_output(kind, tmp_path)
    nightly.settings = {"output.partition_by": "k" if kind == "url" else None}
    nightly.run()
    parts = {name: data for name, data in out.contents().items() if name != "_report.json"}
    nightly.add("a", 4, 8)
    for number, change in enumerate(each_kill(out, nightly.run)):
        assert parts.items() <= out.contents().items()
        assert not out.report() or out.numbers() == list(range(out.report()["rows"])), change
        result = nightly.run(flag if number else "incremental")
        assert sorted(numbers(result)) == out.numbers() == list(range(8))
        assert out.is_clean()


@pytest.mark.parametrize("earlier", [None, "incremental", "overwrite"])
def test_a_failed_run_goes_on_with_the_files_that_came_since(nightly, earlier):
    if earlier:
        nightly.run()
    nightly.add("c", 4, 8)
    nightly.fail_at(6, earlier or "incremental")
    assert nightly.out.numbers() == ([0, 1, 2, 3] if earlier else [])
    nightly.add("a", 8, 10)
    assert numbers(nightly.run()) == nightly.out.numbers() == list(range(10))
    assert (watch.seen(), nightly.out.is_clean()) == ([6, 8], True)


@pytest.mark.parametrize("is_first", [False, True])
def test_the_file_that_failed_a_run_may_be_mended(nightly, is_first):
    if not is_first:
        nightly.run()
    nightly.add("c", 14, 18)
    nightly.fail_at(16)
    nightly.add("c", 4, 7)
    assert numbers(nightly.run()) == nightly.out.numbers() == list(range(7))


def test_an_overwrite_by_another_job_is_given_up(nightly):
    nightly.run()
    nightly.settings = {"output.format": "csv"}
    nightly.fail_at(2, "overwrite")
    nightly.settings = {}
    nightly.add("c", 4, 6)
    with pytest.warns(UserWarning, match="unfinished overwrite of .* is given up"):
        assert numbers(nightly.run()) == list(range(6))
    assert nightly.out.is_clean()


@pytest.mark.parametrize("first", ["resume", "incremental"])
def test_what_was_skipped_is_not_covered(nightly, first):
    def skipped(result):
        return [(Path(item["path"]).stem, item["start"]) for item in result.report["skipped"]]

    nightly.settings = {"on_error": "skip"}
    nightly.add("c", 14, 16)
    (nightly.inputs / "a.parquet").write_text("cut short")
    watch.failing.update([2, 14])
    for flag in (first, "incremental"):
        result = nightly.run(flag)
        assert (numbers(result), skipped(result)) == ([0, 1], [("a", None), ("b", 2), ("c", 0)])
    watch.failing.clear()
    nightly.add("a", 4, 6)
    nightly.add("c", 6, 8)
    result = nightly.run()
    assert (numbers(result), skipped(result)) == (list(range(8)), [])
    assert (result.report["input_rows"], nightly.out.is_clean()) == (8, True)
    (nightly.inputs / "d.parquet").write_text("cut short")
    assert skipped(nightly.run()) == [("d", None)]


def test_skipped_rows_are_found_again_whatever_the_path(nightly, tmp_path):
    (tmp_path / "link").symlink_to(nightly.inputs)
    watch.failing.add(2)
    for folder in ("link", "in", "in"):
        nightly.settings = {"on_error": "skip", "input.path": str(tmp_path / folder)}
        assert numbers(nightly.run()) == [0, 1]
    (tmp_path / "moved").mkdir()
    for name in ("in", "out"):
        (tmp_path / name).rename(tmp_path / "moved" / name)
    moved = Nightly(tmp_path / "moved")
    assert numbers(moved.run()) == moved.out.numbers() == [0, 1, 2, 3]


def test_what_a_report_of_release_0_3_has_skipped_is_added(nightly):
    nightly.settings = {"on_error": "skip"}
    nightly.add("c", 4, 6)
    watch.failing.update([2, 4])
    report = nightly.run("resume").report
    del report["fingerprint"]["gaps"]
    Path(nightly.out.path, "_report.json").write_text(json.dumps(report))
    watch.failing.clear()
    assert numbers(nightly.run()) == nightly.out.numbers() == list(range(6))


def test_a_failed_new_start_in_an_empty_folder_goes_on_too(nightly):
    watch.failing.add(2)
    with pytest.raises(tailrace.TailraceError, match="a bad value"):
        nightly.run(overwrite=True)
    watch.failing.clear()
    nightly.add("c", 4, 6)
    assert (numbers(nightly.run()), watch.seen()) == (list(range(6)), [2, 4])


def test_a_map_step_cannot_give_a_type_to_a_column_that_was_written_without(scan_on_cpu, tmp_path):
    def untyped(table):
        return {"x": [n or None for n in table["n"].to_arrow().to_pylist()]}

    def add(n):
        numbered(tmp_path / f"in/{n}.parquet", n, n + 1)
        scan_on_cpu(tmp_path / "in").map(untyped).write(tmp_path / "out", incremental=True)

    add(0)
    with pytest.raises(tailrace.TailraceError, match="make column 'x' int64; it was null"):
        add(1)
    assert pq.read_table(tmp_path / "out").to_pylist() == [{"x": None}]


def test_statuses_are_summed_and_a_file_that_is_ruled_out_is_covered(scan_on_cpu, tmp_path):
    def add(name, left):
        cells = subject_cells(1).to_pydict()
        cells["left"][0] = left
        table = pa.table({**cells, "day": [name] * len(cells["left"])})
        pq.write_table(table, tmp_path / f"{name}.parquet")
        rows = scan_on_cpu(tmp_path / "*.parquet", filter="day <> 'c'").moments(0)
        return rows.write(tmp_path / "out", incremental=True).report

    add("a", 99.0)
    add("b", 99.0)
    report = add("c", 99.0)
    assert report["status_counts"] == {"steps.1.moments": {"0": 38, "1": 2}}
    assert (len(report["parts"]), len(report["fingerprint"]["job"]["files"])) == (2, 3)


def test_an_output_of_format_1_is_extended_by_the_command(tmp_path, monkeypatch):
    with tarfile.open(STORED / "output-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    vortex.io.write(pa.table({"n": [4], "s": ["b"]}), str(tmp_path / "a.vortex"))
    for step in ("before_imports", "before_planning", "exit"):  # they are for a process of its own
        monkeypatch.setattr(startup.Startup, step, lambda *_: None)

    def command(*flags):
        job = [str(tmp_path / "job.yaml"), "--local", "--set", "input.path=*.vortex"]
        found = CliRunner().invoke(commands, ["run", *job, "--incremental", *flags])
        assert found.exit_code == 0, found.exception
        return found.output

    assert "1 partition in 1 task" in command("--dry-run")
    assert "Added 1 file; the output has 4 rows" in command()
    assert "there is nothing to do" in command()
    expected = {"n": [1, 2, 3, 4], "s": ["a", None, "é", "b"], "y": [2, 4, 6, 8]}
    assert pq.read_table(tmp_path / "out").to_pydict() == expected
    assert json.loads((tmp_path / "out/_report.json").read_text())["rows"] == 4
