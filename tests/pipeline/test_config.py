"""Whatever is wrong with a job is said before a cluster starts."""

import pytest
from support.sql import duck

import tailrace
from tailrace.pipeline.cli.example_data import subject_cells
from tailrace.pipeline.cluster import launch
from tailrace.pipeline.inputs.discovery import find_files
from tailrace.pipeline.job.config import Input
from tailrace.pipeline.job.loading import load_job

INPUT = "input: {path: cells.vortex}\n"
BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 8)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)
DEEP_ALIASES = "a0: &a0 1\n" + "".join(
    f"a{k + 1}: &a{k + 1} {'[' * 30}*a{k}{']' * 30}\n" for k in range(60)
)
MISTAKES = {
    "": "the top level: it should be a mapping with the keys input, tables, sql, steps, output",
    "steps: []": "it needs either `input` or `sql`",
    INPUT + "ouput: {}": r"ouput: unknown key \(did you mean output\?\); allowed: input, tables,",
    INPUT
    + "cluster: {backend: gpu}": "cluster.backend: .*'auto', 'cuda', 'cpu' or 'emulate'.*'gpu'",
    INPUT + "cluster: {workers: 0}": "cluster.workers: .*greater than or equal to 1; got 0",
    INPUT + "cluster: {workers: yes}": "cluster.workers: .*integer",
    INPUT + "cluster: {dashboard_address: ':80'}": "cluster.dashboard_address: .*host:port",
    INPUT + "output: {path: o, format: orc}": "output.format: .*'parquet'",
    INPUT + "output: {path: cells.vortex}": "output.path: .* is a file",
    INPUT + "steps: [{moments: {max_degree: 25}}]": "steps.0.moments.max_degree: .*24; got 25",
    INPUT + "steps: [{moments: {degree: 2}}]": "steps.0.moments.degree: .*allowed: max_degree",
    INPUT + "steps: [{order: a}]": "steps.0.order: unknown key; allowed: filter, derive, moments, ",
    INPUT + "steps: [{moments: {}, select: [a]}]": "steps.0: a step is exactly one of",
    INPUT + "steps: [{select: [c0, c0]}]": "steps.0.select: 'c0' is listed twice",
    INPUT + "steps: [moments, {select: [stauts]}]": "steps.1.select: .*did you mean 'status'",
    INPUT + "steps: [moments, moments]": "steps.1.moments: .*already has a column 'm0'",
    INPUT + "steps: [{select: [left]}, moments]": "steps.1.moments: .*no column 'right'",
    INPUT + "steps: [{calibrate: {q: c0, b: c11}}]": "steps.0.calibrate: .*did you mean 'c1'",
    INPUT + "steps: [{calibrate: {score_warp: {knots: [0, a]}}}]": "score_warp.knots.1: .*number",
    INPUT + "steps: [{calibrate: {score_warp: {knot: []}}}]": "did you mean knots",
    INPUT + "steps: [{calibrate: {score_warp: {knots: [0, 1, 2], coefficients: [[1]]}}}]": (
        "steps.0.calibrate: score_warp's coefficients must .* 2 intervals"
    ),
    "input: {path: cells.vortex, columns: [subjet]}": "did you mean 'subject'",
    "input: {path: absent/*.vortex}": r"input.path: there is no Vortex, .* file at .*absent/\*",
    "input: {path: 'nowhere://me:secret@host/key'}": r"nowhere://\*\*\*@host/key: Protocol not",
    INPUT + "output: {path: 'https://host/out'}": "output.path: HTTP cannot",
    INPUT + "steps: [{filter: 'c0 >'}]": "steps.0.filter: 'c0 >' is not a SQL expression",
    INPUT + "steps: [{filter: 'subjcet > 1'}]": "steps.0.filter: .*did you mean 'subject'",
    INPUT + "steps: [{derive: {x: c0 + true}}]": "steps.0.derive: x: in `c0 . true`, a number",
    INPUT + "steps: [{aggregate: {values: {x: mode(c0)}}}]": "mode is not supported",
    INPUT + "steps: [{aggregate: {by: sum(c0)}}]": "steps.0.aggregate: by: .* cannot be in a key",
    INPUT + "steps: [{aggregate: {}}]": "steps.0.aggregate: it needs `by`, `values` or both",
    INPUT + "steps: [{map: {function: absent:f}}]": "steps.0.map: there is no module absent",
    INPUT + "steps: [{map: {function: json:absent}}]": "steps.0.map: json has no function 'absent'",
    INPUT + "steps: [{map: {function: f}}]": "steps.0.map.function: .*module:function",
    INPUT + "steps: [{map: json:loads}, {filter: 'a b'}]": "steps.1.filter: 'a b' is not",
    "input: {path: '*.vortex'}": "'subject' is int64 in .*cells.* but string in .*other",
    "input: {path: job.yaml}": "not a Vortex file",
    INPUT + "\n" + INPUT: "line 3: the key 'input' appears twice",
    "input: [": "job.yaml, line 1",
    "input: !!python/name:os.getcwd": "line 1: could not determine a constructor",
    "[" * 1000: "nested more than 32 deep",
    DEEP_ALIASES: "nested more than 32 deep",
    "[" * 33 + "]" * 33: "nested more than 32 deep",
    "input: " + "[" * 31 + "x" + "]" * 31: "is not a valid job",
    BOMB: "expands to more than 100,000 values",
    "#" * (2**20 + 1): "larger than 1,048,576 bytes",
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_named(text, message, write, tmp_path, monkeypatch):
    monkeypatch.delattr(launch, "local_client")
    write(subject_cells(1), "cells.vortex")
    write({"subject": ["a"]}, "other.vortex")
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(tailrace.TailraceError, match=message):
        tailrace.run(tmp_path / "job.yaml")


def test_overrides_reach_any_place_and_leave_the_callers_dict_alone(tmp_path):
    given = {"input": {"path": tmp_path}, "steps": [{"moments": None}]}
    job, _ = load_job(given, {"steps.0.moments.max_degree": 3, "cluster.backend": "cpu"})
    assert (job.steps[0].moments.max_degree, job.cluster.backend) == (3, "cpu")
    assert given == {"input": {"path": tmp_path}, "steps": [{"moments": None}]}
    with pytest.raises(tailrace.TailraceError, match=r"cannot set steps\.4\.select"):
        load_job(given, {"steps.4.select": ["a"]})


def test_a_file_that_is_loaded_again_has_its_edits_and_no_earlier_override(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text(f"{INPUT}steps: [{{limit: 1}}]")
    assert load_job(path, {"steps.0.limit": 3})[0].steps[0].limit.count == 3
    assert load_job(path)[0].steps[0].limit.count == 1
    path.write_text(f"{INPUT}steps: [{{limit: 2}}]")
    assert load_job(path)[0].steps[0].limit.count == 2


def test_spline_numbers_may_be_written_as_python_writes_them(tmp_path):
    spline = "{knots: [-1e1, 2], coefficients: [[1e-05]]}"
    (tmp_path / "job.yaml").write_text(f"{INPUT}steps: [{{calibrate: {{score_warp: {spline}}}}}]")
    warp = load_job(tmp_path / "job.yaml")[0].steps[0].calibrate.score_warp
    assert (warp.knots, warp.coefficients) == ([-10, 2], [[0.00001]])


def test_files_folders_and_globs_keep_a_natural_order(tmp_path):
    folder = tmp_path / "my [data]"
    names = ["z[1].vortex", "in/part-2.vortex", "in/part-10.vortex", "in/sub/a.vortex", "in/x.txt"]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    paths = [str(folder / name) for name in names]
    assert list(find_files(Input(path=["z[1].vortex", "in"]), folder).files) == paths[:4]
    assert list(find_files(Input(path=["in/part-1*", "in/*.vortex"]), folder).files) == [
        paths[2],
        paths[1],
    ]


def derived_by(tmp_path, value):
    (tmp_path / "t.csv").write_text("no\n5\n")
    steps = f"steps:\n  - derive: {{a: {value}}}\n"
    settings = "input: {path: t.csv}\ncluster: {backend: cpu, executor: local}\n"
    (tmp_path / "job.yaml").write_text(settings + steps)
    return tailrace.run(tmp_path / "job.yaml").to_arrow()["a"][0].as_py()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "text", ["010", "-017", "1.10", "0.1234567890123456789012", "1_000", "True"]
)
def test_sql_in_yaml_is_taken_as_typed(tmp_path, text):
    assert (
        derived_by(tmp_path, text)
        == derived_by(tmp_path, f"'{text}'")
        == duck(f"select {text}")[0][0].as_py()
    )


def test_what_yaml_would_read_in_its_own_way_is_refused_or_named(tmp_path):
    with pytest.raises(tailrace.TailraceError, match=r"derive.*'12:30' is not"):
        derived_by(tmp_path, "12:30")
    with pytest.warns(UserWarning, match=r"line 4.*derive\.a: YAML reads no as false; quote it"):
        assert derived_by(tmp_path, "no") is False
    (tmp_path / "job.yaml").write_text("input: {path: t.csv, partition_rows: 0100, prune: off}")
    with pytest.warns(UserWarning, match="partition_rows: YAML reads 0100 as 64"):
        settings = load_job(tmp_path / "job.yaml")[0].input
    assert (settings.partition_rows, settings.prune) == (64, False)
