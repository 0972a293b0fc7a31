"""The report, the dashboard's metrics, progress and dry runs."""

import json
import os
import pty
import re

import numpy as np
import pyarrow as pa
import pytest
from support.jobs import Job, started, wait_until

import tailrace
from tailrace.pipeline.cli.example_data import subject_cells


@pytest.mark.internals
def test_the_report_and_the_dashboard_say_where_the_time_went(write, tmp_path, client, backend):
    cells = subject_cells(100).to_pydict()
    cells["c1"][3:1500:100], cells["right"][7] = [np.nan] * 15, -99.0
    write(cells)
    settings = {
        "input": {"path": "table.vortex", "partition_rows": 700},
        "steps": ["moments"],
        "output": {"path": "out"},
        "cluster": {"backend": backend},
    }
    (tmp_path / f"watched-{backend}.yaml").write_text(json.dumps(settings))
    report = tailrace.run(tmp_path / f"watched-{backend}.yaml", client).report
    assert report["status_counts"] == {"steps.0.moments": {"0": 1984, "1": 1, "3": 15}}
    assert (report["input_rows"], report["tasks"], report["skipped"]) == (2000, 3, [])
    assert report["bytes_written"] == sum(p.stat().st_size for p in tmp_path.glob("out/part-*"))
    assert report["versions"]["pyarrow"] == pa.__version__
    assert report["config"]["steps"] == [{"moments": {"max_degree": 9, "value": False}}]
    stages = {
        "read",
        "decode",
        "moments",
        "encode",
        "write",
        *["upload", "download"] * (backend != "cpu"),
    }
    assert all(report["stage_seconds"][stage] > 0 for stage in stages)
    kernels = {(kernel["stage"], kernel["name"]): kernel for kernel in report["kernels"]}
    if backend != "cpu":
        assert kernels["decode", "decode"]["launches"] == report["decode_launches"]
        assert kernels["moments", "easy_cells"]["length"] >= 2000
        assert 0 < kernels["moments", "easy_cells"]["seconds"] < report["stage_seconds"]["moments"]

    spans = client.cluster.scheduler.extensions["spans"].spans_search_by_name
    (span,) = spans["tailrace", f"watched-{backend}"]
    due = {(stage, "seconds") for stage in stages}
    due |= {(f"{stage}: {name}", "kernel seconds") for stage, name in kernels}
    prefix = "execute", "decode-moments-write"
    wait_until(lambda: {(*prefix, *key) for key in due} <= span.cumulative_worker_metrics.keys())


def test_tracing_can_be_turned_off(write, cluster_clients):
    job = {
        "input": {"path": write({"n": [1, 5]})},
        "cluster": {"backend": "emulate", "trace": False},
    }
    report = tailrace.run(job, cluster_clients(False)).report
    assert (report["kernels"], report["decode_launches"]) == ([], 1)


@pytest.mark.internals
def test_a_terminal_gets_a_bar_and_a_summary_and_dask_writes_its_report(tmp_path):
    pytest.importorskip("bokeh")
    job, (ours, theirs), shown = Job(tmp_path), pty.openpty(), b""
    arguments = (
        "-m",
        "tailrace",
        "run",
        job.path,
        "--set",
        "cluster.performance_report=in/dask.html",
    )
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with (
        started(*arguments, stderr=theirs, env=environment) as process,
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        try:
            while True:
                shown += screen.read(4096)
        except OSError:
            assert process.wait() == 0
    assert re.search(
        r"━.*1,200 of 1,200 rows, [\d,]+ rows/s, [\d.]+ GB/s, 0:00:00 left", shown.decode()
    )
    assert re.search(
        r"Done in .*\n  Read 1,200 rows .*\n  Seconds on the workers: ", shown.decode()
    )
    assert "decode-map-write" in (tmp_path / "in/dask.html").read_text()


def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path):
    job = Job(tmp_path, 3)
    result = job.run("--dry-run", "--set", "steps=[{filter: n > 5}, {derive: {y: x * 2}}]")
    assert (result.returncode, result.stderr, job.out.exists()) == (0, "", False)
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert {'filter "n > 5"', f"write parquet to {job.out}", "y double"} <= set(lines)
    assert "3 partitions in 3 tasks, for 1 worker on the cpu backend" in lines
    assert lines[-4].endswith(f"rows 200 to 300 of {tmp_path}/in.vortex")
