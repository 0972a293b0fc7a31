"""Jobs with joins and sorts: their YAML, their outputs, resuming them, and too little memory."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from support.jobs import Job
from support.sql import duck

import tailrace
from tailrace.kernels.errors import DeviceMemoryError, FileError, FunctionError, UsageError
from tailrace.pipeline import runner
from tailrace.pipeline.cli.dry_run import dry_run
from tailrace.pipeline.execute import execution
from tailrace.pipeline.execute.layout import RunOptions
from tailrace.pipeline.job import loading

LOCAL = {"cluster": {"executor": "local", "backend": "cpu"}}
NAMES = pa.table({"k": range(7), "name": list("abcdefg")})
JOIN = {"join": {"input": {"path": "names.parquet"}, "on": "k"}}
EVERY_STEP = """
input: {path: in.vortex}
steps:
  - join:
      input: {path: names.parquet}
      steps:
        - derive: {rate: 0.10, no: k + 1}
        - rename: {k: key}
      on: {k: key}
      how: left
      condition: n % 2 = 0
  - join: {input: {path: names.parquet}, steps: [{filter: k = 1}], on: [k], how: anti}
  - distinct: {by: [k, name], order: [n DESC]}
  - drop: [x, key]
  - distinct
  - sort: ["name DESC", n]
  - limit: 3
    offset: 1
  - limit: {count: 2}
"""


def job_with(folder, *steps, partitions=6):
    """Its first step is the hook, which can make a partition fail."""
    job = Job(folder, partitions)
    pq.write_table(NAMES, folder / "names.parquet")
    settings = json.loads(job.path.read_text())
    job.path.write_text(json.dumps({**settings, "steps": [*settings["steps"], *steps], **LOCAL}))
    return job


def test_every_step_has_a_yaml_form(tmp_path):
    job = job_with(tmp_path, partitions=1)
    job.path.write_text(EVERY_STEP)
    found = tailrace.run(job.path, overrides={**LOCAL, "steps.1.join.on.0": "k"})
    assert [tuple(map(str, row.values())) for row in found.to_arrow().to_pylist()] == [
        ("96", "5", "f", "0.10", "6"),
        ("88", "4", "e", "0.10", "5"),
    ]
    again = found.report["config"] | {"input": {"path": str(tmp_path / "in.vortex")}}
    assert loading.load_job(again)[0].steps == loading.load_job(job.path)[0].steps
    shown, _ = dry_run(runner.prepare(*loading.load_job(job.path, LOCAL)))
    assert '"path": ["names.parquet"]' in shown
    assert loading.load_job(yaml.safe_load(EVERY_STEP.replace("no:", "m:")))[0].steps[0].join.on


@pytest.mark.parametrize(
    ("join", "error", "message"),
    [
        ({"on": "k"}, UsageError, "steps.1.join.input: this key is required"),
        ({**JOIN["join"], "steps": [{"filtre": "k"}]}, UsageError, "did you mean filter"),
        ({**JOIN["join"], "steps": [{"filter": "j"}]}, UsageError, "steps.1.join: steps.0.filter"),
        ({"input": {"path": "gone.csv"}, "on": "k"}, UsageError, "steps.1.join: .*gone.csv"),
        ({"input": {"path": "bad.parquet"}, "on": "k"}, FileError, "bad.parquet"),
    ],
)
def test_a_fault_on_the_other_side_is_named_and_never_skipped(tmp_path, join, error, message):
    job = job_with(tmp_path, {"join": join})
    (tmp_path / "bad.parquet").write_bytes(b"PAR1" * 9)
    with pytest.raises(error, match=message):
        tailrace.run(job.path, overrides={"on_error": "skip"})


def test_a_resume_notices_a_change_on_the_other_side(tmp_path):
    job = job_with(tmp_path, JOIN)
    job.order(4, "raise")
    with pytest.raises(FunctionError):
        tailrace.run(job.path)
    job.order(4, None)
    with pytest.raises(UsageError, match=r"steps.1.join.input.columns has changed"):
        tailrace.run(job.path, overrides={"steps.1.join.input.columns": ["k"]}, resume=True)
    names = tmp_path / "names.parquet"
    before = names.stat()
    os.utime(names, ns=(0, 0))
    with pytest.raises(UsageError, match=r"names.parquet has changed"):
        tailrace.run(job.path, resume=True)
    os.utime(names, ns=(before.st_atime_ns, before.st_mtime_ns))
    job.forget_calls()
    tailrace.run(job.path, resume=True)
    assert [number for number, _ in job.calls()] == [4, 5]
    assert job.written()["name"] == ["abcdefg"[n % 7] for n in range(600)]


@pytest.mark.parametrize(
    ("steps", "query", "saves"),
    [
        ([{"distinct": "k"}], "from t where n < 7", True),
        ([{"sort": "k"}, {"limit": 300}], "from t order by k, n limit 300", True),
        ([{"sort": "k"}], "from t order by k, n", False),
    ],
)
def test_ties_are_the_same_after_a_resume(tmp_path, steps, query, saves):
    job = job_with(tmp_path, *steps, partitions=20)
    job.order(1, "raise")
    job.order(11, "raise")
    tailrace.run(job.path, overrides={"on_error": "skip"})
    job.order(1, None)
    job.order(11, None)
    job.forget_calls()
    tailrace.run(job.path, resume=True)
    assert len(job.calls()) == (2 if saves else 20)
    assert job.written() == duck(query, t=job.table).to_pydict()


def test_no_input_of_a_job_can_be_overwritten(tmp_path, scan_on_cpu):
    scan_on_cpu(NAMES).write(tmp_path / "names")
    rows = scan_on_cpu({"k": [1]})
    for path, message in [
        ("names", "is inside the input"),
        ("names/part-00000.parquet", "its own"),
    ]:
        deep = rows.join(rows.join(tmp_path / path, "k"), "k")
        with pytest.raises(UsageError, match=message):
            deep.write(tmp_path / "names", overwrite=True)
    assert pq.read_table(tmp_path / "names") == NAMES


def test_an_incremental_run_needs_the_same_other_side(tmp_path, scan_on_cpu):
    (tmp_path / "in").mkdir()
    pq.write_table(NAMES, tmp_path / "names.parquet")

    def add(k, other=tmp_path / "names.parquet"):
        pq.write_table(pa.table({"k": [k]}), tmp_path / f"in/{k}.parquet")
        return (
            scan_on_cpu(tmp_path / "in").join(other, "k").write(tmp_path / "out", incremental=True)
        )

    add(1)
    assert add(2).to_arrow()["name"].to_pylist() == ["b", "c"]
    pq.write_table(NAMES[:5], tmp_path / "names.parquet")
    with pytest.raises(UsageError, match=r"names.parquet has changed"):
        add(3)
    with pytest.raises(UsageError, match="needs a job that reads files"):
        add(4, NAMES)


@pytest.mark.parametrize("partition_by", [None, "k"])
def test_a_long_table_is_written_as_several_parts_in_order(tmp_path, monkeypatch, partition_by):
    monkeypatch.setattr(RunOptions, "piece_bytes", lambda *_: 4000)
    twice = {"join": {"input": {"path": "in.vortex", "columns": ["k", "n"]}, "on": "k"}}
    job, keys = job_with(tmp_path, twice, partitions=2), {"output.partition_by": partition_by}
    job.order(1, "raise")
    tailrace.run(job.path, overrides={**keys, "on_error": "skip"})
    job.order(1, None)
    result = tailrace.run(job.path, overrides=keys, resume=True)
    assert result.report["resumed"]["partitions"] == 1
    assert any(name.endswith("part-00001_00002.parquet") for name in result.report["parts"])
    expected = duck("select t.n, o.n from t join t o using (k) order by 1, 2", t=job.table)
    again = tailrace.scan(job.out, backend="cpu", executor="local")
    for found in (result.to_arrow(), again.to_arrow(), pq.read_table(job.out)):
        found = found.sort_by("n") if partition_by else found
        assert found.select(["n", "n_right"]).columns == expected.columns
    tailrace.run(job.path, overrides={**keys, "steps.1": {"limit": 0}}, overwrite=True)
    assert len(list(job.out.rglob("*.parquet"))) == (0 if partition_by else 1)


def test_a_sorted_result_is_cut_into_parts(tmp_path, monkeypatch, scan_here):
    monkeypatch.setattr(execution, "LONG_PART_BYTES", 8000)
    table = pa.table({"n": range(1000), "s": [f"é{n}" if n % 9 else None for n in range(1000)]})
    report = scan_here(table).sort("n DESC").write(tmp_path).report
    assert len(report["parts"]) > 1
    assert pq.read_table(tmp_path) == table[::-1]


@pytest.fixture
def small(kernel_backend):
    """`scan` on a device that has 8 MiB."""
    device, nbytes = tailrace.device(kernel_backend), 8 << 20
    device.release_memory()
    if kernel_backend == "cuda":
        pool = pytest.importorskip("cupy").get_default_memory_pool()
        pool.set_limit(pool.total_bytes() + nbytes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "total_memory", nbytes)
        yield lambda *given, **options: tailrace.scan(
            *given, backend=kernel_backend, executor="local", **options
        )
    if kernel_backend == "cuda":
        pool.set_limit(0)


def test_a_join_that_multiplies_rows_needs_little_memory(small):
    table = pa.table({"k": [1] * 140, "text": [f"{n:01000}" for n in range(140)]})
    pairs = small(table).join(table, "k")  # 39 MB of them
    found = pairs.filter("text < text_right").aggregate(n="count(*)")
    assert found.to_arrow()[0].to_pylist() == [140 * 139 // 2]
    assert found.report["retries"]["splits"] == 0
    assert pairs.to_arrow()["text_right"] == pa.chunked_array([table["text"].chunk(0)] * 140)
    assert pairs.report["retries"]["splits"] == 0


def test_a_piece_of_unusually_long_rows_is_halved(small):
    other = pa.table({"k": range(400), "text": ["x" * 20_000, *[""] * 399]})
    rows = small({"k": [0] * 600, "n": range(600)}).sort("n").join(other, "k")
    assert rows.to_arrow()["n"].to_pylist() == list(range(600))


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda rows: rows.sort("n"), "steps.0.sort: .*\nA sort's rows must fit on one device"),
        (lambda rows: rows.limit(1).join(rows, "n"), "steps.1.join: .*\nA join's other side must"),
        (lambda rows: rows.distinct("n"), "\nThe distinct rows must fit on one device"),
        (lambda rows: rows.aggregate("text"), "\nAn aggregate's groups"),
    ],
)
def test_what_does_not_fit_on_one_device_gets_advice(small, make, advice):
    table = pa.table({"n": range(3000), "text": [f"{n:04000}" for n in range(3000)]})
    with pytest.raises(DeviceMemoryError, match=advice):
        make(small(table, partition_rows=100)).to_arrow()
