"""Each workflow as a user runs it, against an independent answer or the cpu backend's."""

import ast
import importlib.util
import json
import math
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.interpolate import PPoly
from support import model
from support.compare import assert_same, read_with_vortex
from support.sql import assert_like_duckdb, duck
from support.workflows import FOLDER, load_workflow

import tailrace
from tailrace.pipeline.cli import example_data
from tailrace.pipeline.cli.example_data import install_example


@pytest.fixture(autouse=True)
def emulate_without_a_cluster(monkeypatch):
    """Starting one is slow, and the other two backends already run each workflow on one."""

    def run(job, *arguments, overrides=None, run=tailrace.run, **options):
        if overrides and overrides.get("cluster.backend") == "emulate":
            overrides = overrides | {"cluster.executor": "local"}
        return run(job, *arguments, overrides=overrides, **options)

    monkeypatch.setattr(tailrace, "run", run)


def test_workflows_use_the_public_interface_alone():
    used = set()
    for node in (n for path in FOLDER.glob("*.py") for n in ast.walk(ast.parse(path.read_text()))):
        match node:
            case ast.Import():
                used.update(alias.name for alias in node.names)
            case ast.ImportFrom():
                used.update(f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Attribute():
                used.add(ast.unparse(node))
    assert "tailrace.run" in used
    reached = {re.split(r"\W", name)[1] for name in used if name.startswith("tailrace.")}
    assert reached <= {*tailrace.__all__}
    assert [name for name in used if re.search(r"\._[a-z]", name)] == []


def test_flights(tmp_path, backend):
    workflow = load_workflow("flights")
    assert_same(workflow.main(tmp_path, backend), example_data.flights())
    report = json.loads((tmp_path / "out/flights/_report.json").read_text())
    assert (report["backend"], report["fallbacks"]) == (backend, [])


def test_cell_moments(tmp_path, backend):
    result = load_workflow("cell_moments").main(tmp_path, backend)
    second = read_with_vortex(tmp_path / "data/cells-1.vortex")
    assert_same(result[100_000:].select(second.column_names), second)
    assert not np.any(result["status"])
    values = np.column_stack([result[f"m{k}"] for k in range(22)])
    expected = tailrace.moments(result, 22, backend="cpu").values
    # A_k is M_k for an even k, and at most the geometric mean of its neighbours for an odd one.
    scale = expected[:, :22].copy()
    scale[:, 1::2] = np.sqrt(expected[:, 0:21:2]) * np.sqrt(expected[:, 2::2])
    assert (abs(values - expected[:, :22]) <= 1e-13 * scale).all()
    report = json.loads((tmp_path / "out/cell_moments/_report.json").read_text())
    assert (report["backend"], report["fallbacks"]) == (backend, [])


def test_calibrate(tmp_path, backend):
    size = {"subjects": 1000} if backend == "emulate" else {}
    result = load_workflow("calibrate").main(tmp_path, backend, **size)
    assert result["subject"].to_pylist() == list(range(size.get("subjects", 500_000)))
    assert not np.any(result["status"])
    report = json.loads((tmp_path / "out/calibrate/_report.json").read_text())
    assert (report["backend"], report["fallbacks"]) == (backend, [])
    step = report["config"]["steps"][0]["calibrate"]
    splines = [
        PPoly(step[name]["coefficients"], step[name]["knots"])
        for name in ("score_warp", "link_deviation")
    ]
    for row in result.take(np.arange(0, len(result), len(result) // 20)).to_pylist():
        assert abs(row["intercept"] - model.intercept(row["q"], row["b"], *splines)) <= 1e-10


@pytest.mark.parametrize(
    ("backend", "subjects"), [("cpu", 4000), pytest.param("cuda", 200_000, marks=pytest.mark.gpu)]
)
def test_fit(tmp_path, backend, subjects, capsys):
    predicted = load_workflow("fit").main(tmp_path, backend, subjects).drop_null()
    error = np.subtract(predicted["risk"], predicted["true_risk"])
    assert np.sqrt(np.mean(error**2)) < 2.5 / math.sqrt(subjects)
    report = json.loads((tmp_path / "out/coefficients/_report.json").read_text())
    assert (report["backend"], report["fit"]["converged"]) == (backend, True)
    assert f"{report['fit']['dropped_rows']:,} dropped" in capsys.readouterr().out
    saved = tailrace.load_model(tmp_path / "model.json").coefficients
    assert pq.read_table(tmp_path / "out/coefficients").to_pydict() == saved.to_pydict()
    assert (tmp_path / "splines.png").read_bytes().startswith(b"\x89PNG")


Q1 = """
select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
  sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
  avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
from t where l_shipdate <= date '1998-12-01' - interval 90 day group by 1, 2 order by 1, 2
"""
Q6 = """
select sum(l_extendedprice * l_discount) from t where year(l_shipdate) = 1994
  and l_discount between 0.06 - 0.01 and 0.06 + 0.01 and l_quantity < 24
"""
DELAYS = """
select carrier, count(*), count_if(arr_delay > 15), avg(arr_delay), max(arr_delay),
  round(100 * avg((arr_delay > 15)::int), 1)
from t where arr_delay is not null group by 1 order by 1
"""


def assert_answers(found, query, table, config_name, folder):
    """Where DuckDB is missing, the cpu backend stands in for it, and must give the same bits."""
    if importlib.util.find_spec("duckdb"):
        assert_like_duckdb(found, duck(query, t=table))
    else:
        overrides = {"cluster.backend": "cpu", "output": None}
        assert_same(found, tailrace.run(folder / config_name, overrides=overrides).to_arrow())


def test_tpch(tmp_path, backend, capsys):
    """tests/pipeline/query/test_tpch.py checks every query. The jobs use the same files."""
    workflow = load_workflow("tpch")
    only = ("q01", "q06") if backend == "emulate" else ()
    answers = workflow.main(tmp_path, backend, "0.01", *only)
    assert len(answers) == capsys.readouterr().out.count(" rows in ") == (len(only) or 22)
    lineitem = pq.read_table(tmp_path / "data/lineitem.parquet")
    for number, query in ((1, Q1), (6, Q6)):
        job = install_example(f"tpch_q{number}.yaml", tmp_path, {})
        cluster = {"backend": backend, "executor": "local"}
        assert_answers(answers[f"q{number:02}"], query, lineitem, job.name, tmp_path)
        found = tailrace.run(job, overrides={"cluster": cluster}).to_arrow()
        assert_answers(found, query, lineitem, job.name, tmp_path)
    if backend != "emulate":
        with pytest.raises(SystemExit, match=r"another scale than 0\.02"):
            workflow.main(tmp_path, backend, "0.02")


def test_flight_delays(tmp_path, backend):
    found = load_workflow("flight_delays").main(tmp_path, backend)
    assert_answers(found, DELAYS, example_data.flights(), "flight_delays.yaml", tmp_path)
    assert (tmp_path / "out/flight_delays/part-00000.csv").read_text().startswith('"carrier",')


NIGHTLY = """
with cleaned as (
  select *, upper(trim(tailnum)) as aircraft, origin || '-' || dest as route,
    time_hour + to_minutes(minute + dep_delay) as left_at, make_date(year, month, day) as date
  from t where tailnum is not null and arr_delay is not null
), joined as (
  select cleaned.*, seats, coalesce(lower(split_part(manufacturer, ' ', 1)), 'unknown') as maker,
    replace(split_part(tzone, '/', 2), '_', ' ') as zone
  from cleaned left join read_csv('{0}/planes.csv', nullstr = 'NA') p on aircraft = p.tailnum
  join read_csv('{0}/airports.csv', nullstr = 'NA') on dest = faa
  qualify row_number() over (partition by aircraft, date order by left_at desc, flight) = 1
)
select month, zone, count(*) as nights, count(distinct aircraft), count(distinct route),
  count(distinct maker), median(arr_delay), quantile_cont(arr_delay, 0.9),
  (count(*) filter (hour(left_at at time zone 'America/New_York') >= 21)) / count(*), sum(seats)
from joined group by all order by month, nights desc, zone
"""


def test_nightly(tmp_path, backend):
    # The clocks change in March and November, and month=11 is listed before month=2.
    months = {"emulate": (2, 3), "cpu": (2, 3, 11), "cuda": range(1, 13)}[backend]
    found = load_workflow("nightly").main(tmp_path, backend, months=months)
    flights = example_data.flights()
    flights = flights.filter(np.isin(flights["month"], months))
    assert_like_duckdb(found, duck(NIGHTLY.format(tmp_path / "data"), t=flights))
    report = json.loads((tmp_path / "out/nightly/_report.json").read_text())
    assert (report["backend"], report["fallbacks"]) == (backend, [])
    assert sorted(report["parts"]) == sorted(f"month={m}/part-00000.parquet" for m in months)


def test_subject_moments(tmp_path, backend):
    workflow = load_workflow("subject_moments")
    found = workflow.main(tmp_path, backend)
    cells = tailrace.moments(
        example_data.subject_cells(workflow.SUBJECTS), 2, backend=backend, value=True
    )
    columns = np.column_stack([cells.to_host().values, cells.to_host().value])
    assert found["subject"].to_pylist() == list(range(workflow.SUBJECTS))
    for name, column in zip(("m0", "m1", "m2", "value"), columns.T, strict=True):
        sums = [math.fsum(terms) for terms in column.reshape(workflow.SUBJECTS, -1)]
        np.testing.assert_array_equal(found[name], sums)


def test_wind_chill(tmp_path, backend):
    found = load_workflow("wind_chill").main(tmp_path, backend).to_pylist()
    hours = example_data.weather().select(["origin", "temp", "wind_speed"]).drop_null()
    origin, t, v = (np.asarray(column) for column in hours.columns)
    chill = 35.74 + 0.6215 * t + (0.4275 * t - 35.75) * v**0.16
    assert [row["origin"] for row in found] == ["EWR", "JFK", "LGA"]
    for row in found:
        own = (origin == row["origin"]) & (t <= 50) & (v > 3)
        assert row["hours"] == own.sum()
        expected = (t - chill)[own].mean(), chill[own].min()
        assert (row["mean_drop"], row["coldest"]) == pytest.approx(expected, 1e-12)


@pytest.mark.torch
def test_train_torch(tmp_path, backend):
    pytest.importorskip("torch")
    weights = load_workflow("train_torch").main(tmp_path, backend)
    rows = example_data.flights().select(["dep_delay", "distance", "arr_delay"]).drop_null()
    departed, distance, arrived = (column.to_numpy() for column in rows.columns)
    design = np.column_stack([np.ones(len(rows)), departed / 60, np.log(distance / 1000)])
    np.testing.assert_allclose(weights, np.linalg.lstsq(design, arrived / 60)[0], atol=0.02)
