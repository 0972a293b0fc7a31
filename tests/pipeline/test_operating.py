"""--quiet, --verbose, --dry-run over an earlier output, and `tailrace schema`."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import vortex
from support.command import command

ROWS = pa.table({"n": range(6), "text": list("123x56")})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    pq.write_table(ROWS, "in/a.parquet", row_group_size=2)
    job = {
        "input": {"path": "in", "partition_rows": 2},
        "output": {"path": "out"},
        "cluster": {"backend": "cpu", "executor": "local"},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    return tmp_path


def run(*flags):
    return command("run", "job.yaml", *flags)


FAILING = "--set", "steps=[derive: {x: 'text::INT'}]"


def test_quiet_prints_only_results_and_what_went_wrong():
    done = run("--quiet")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert run("-q", "--resume").stderr == ""
    shown = run("-q", "--set", "output=null")
    assert (len(shown.stdout.splitlines()), shown.stderr) == (7, "")
    assert command("convert", "-q", "in", "a.vortex", "--backend", "cpu").stderr == ""
    skipping = run("-q", "--overwrite", *FAILING, "--set", "on_error=skip")
    assert skipping.returncode == 3
    assert [line.split()[0] for line in skipping.stderr.splitlines()] == ["Skipped:", "SKIPPED:"]
    assert run("-q").stderr.startswith("error: output.path: ")
    assert run("-q", "-v").returncode == 2


def test_quiet_does_not_hide_that_there_was_no_gpu():
    result = run("-q", "--set", "cluster.backend=auto")
    with open("out/_report.json") as file:
        is_on_cpu = json.load(file)["backend"] == "cpu"
    assert result.stderr.startswith("warning: the job ran on the CPU (") == is_on_cpu


def test_verbose_adds_the_plan_each_task_and_tracebacks():
    usual, verbose = run().stderr, run("--verbose", "--overwrite").stderr
    for words in ("Plan\n  read 6 rows", "\nAfter partition", "  Versions: "):
        assert words in verbose
        assert words not in usual
    assert "Traceback" not in run("--overwrite", *FAILING).stderr
    failed = run("-v", "--overwrite", *FAILING)
    assert (failed.returncode, "Traceback" in failed.stderr) == (1, True)


def test_a_dry_run_says_what_would_become_of_the_output_and_changes_nothing(folder):
    def files():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}

    def verdict(*flags, status=0):
        before, result = files(), run("--dry-run", *flags)
        assert (result.returncode, files()) == (status, before)
        assert result.stdout.startswith("Plan\n  read ")
        return result.stdout.partition("\nOutput\n")[2]

    assert "would write a new output" in verdict()
    assert run(*FAILING, "--set", "on_error=skip").returncode == 3
    assert "which has 2 finished partitions" in verdict("--resume", *FAILING)
    assert run("--overwrite", "--incremental").returncode == 0
    assert "would stop with this error:\n  output.path: " in verdict()
    assert "would replace 3 files" in verdict("--overwrite")
    assert "there is nothing to do" in verdict("--resume")
    pq.write_table(ROWS, "in/b.parquet")
    assert "would add to the 6 rows" in verdict("--incremental")
    assert "b.parquet was added" in verdict("--resume", status=2)
    assert "number of steps has changed" in verdict("--incremental", *FAILING, status=2)


def test_schema_lists_the_columns_of_any_input(folder):
    def columns(*arguments):
        result = command("schema", *arguments)
        assert result.returncode == 0, result.stderr
        return [tuple(line.split(None, 1)) for line in result.stdout.splitlines()]

    nested = pa.table({"\x1b[2J": [[1.5]], "at": pa.array([1], pa.timestamp("ms", "UTC"))})
    os.makedirs("keyed/year=2026")
    pq.write_table(ROWS, "keyed/year=2026/a.parquet")
    vortex.io.write(nested, "a.vortex")
    (folder / "a.txt").write_text("zip|n\n007|1\n")
    stored = [(field.name, str(field.type)) for field in ROWS.schema]
    assert columns("in/*.parquet") == columns(f"file://{folder}/in", "in/a.parquet") == stored
    assert columns("keyed") == [*stored, ("year", "int64")]
    assert columns("a.vortex") == [("\\x1b[2J", "list<item: double>"), ("at", str(nested[1].type))]
    options = "--set", "input.csv={delimiter: '|', types: {zip: varchar}}"
    assert columns("a.txt", *options) == [("zip", "string"), ("n", "int64")]
    absent = command("schema", "absent.parquet")
    assert (absent.returncode, "absent.parquet" in absent.stderr) == (2, True)
