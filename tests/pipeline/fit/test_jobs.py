"""A fit on a cluster and in a job."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from support.cohort import RIGID, cohort, fit

import tailrace
from tailrace.pipeline.execute import fitting

STEP = {"outcome": "y", "score": "z", "marginal": ["x", "site"], "slope": ["x"]}
LOCAL = {"executor": "local", "backend": "cpu"}


def transfers(client):
    # A lambda travels by value, and workers cannot import this module.
    return client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total)


@pytest.mark.parametrize("distribution", ["normal", "empirical"])
def test_the_same_bits_however_the_rows_are_divided(client, backend, write, distribution):
    table = pa.table(cohort(240, w=np.random.default_rng(1).uniform(0.1, 3, 240)))
    options = {"marginal": ["x", "site", "s(age)"], "weights": "w", "backend": backend}
    options["score_distribution"] = distribution
    expected = fit(table, **options)._fitted
    # In this order, some partitions lack a level, and the filter empties others.
    padded = pa.concat_tables([table, table.set_column(2, "x", [np.full(240, 99.0)])])
    path = write(padded.sort_by([("site", "ascending"), ("x", "ascending")]))
    rows = tailrace.scan(
        path, filter="x < 99", client=client, backend=backend, partition_rows=50, prune=False
    )
    held = rows.persist()
    before = transfers(client)
    assert fit(held, **options)._fitted == expected
    assert transfers(client) == before  # no worker fetched rows from another
    assert all(client.has_what().values())


def test_a_data_set_predicts_lazily(executor, executor_client, backend):
    data = cohort(200)
    model = fit(data)
    rows = tailrace.scan(
        data, client=executor_client, executor=executor, backend=backend, partition_rows=70
    )
    predicted = model.predict(rows)
    assert predicted.report is None
    assert predicted.to_arrow() == model.predict(data, backend).to_arrow()


def test_the_steps(write, tmp_path):
    data, saved = cohort(400), tmp_path / "models/a.json"
    job = {"input": {"path": write(data)}, "cluster": LOCAL}
    steps = [{"filter": "age < 75"}, {"fit": STEP | {"save": saved}}, {"filter": "block = 'slope'"}]
    result = tailrace.run(job | {"steps": steps})
    model = fit({name: own[data["age"] < 75] for name, own in data.items()})
    assert result.to_arrow().to_pydict() == model.coefficients[4:6].to_pydict()
    assert tailrace.load_model(saved).coefficients == model.coefficients
    report = result.report
    assert (report["input_rows"], report["rows"], report["fit"]["rows"]) == (400, 2, model.rows)
    assert report["bytes_read"] > 0

    job |= {"steps": [{"predict": saved}], "output": {"path": tmp_path / "out"}}
    assert tailrace.run(job).to_arrow()["risk"] == model.predict(data).to_arrow()["risk"]
    fit(data).save(saved)
    with pytest.raises(tailrace.TailraceError, match=r"steps\.0\.predict has changed"):
        tailrace.run(job, resume=True)


def test_a_fit_after_a_map_or_an_aggregate(scan_on_cpu):
    data = cohort(600, z=np.random.default_rng(1).integers(0, 3, 600))
    options = {"marginal": ["site"], "slope": [], "score_distribution": "empirical", **RIGID}
    rows, expected = scan_on_cpu(data, partition_rows=250), fit(data, **options)
    assert fit(rows.map(lambda table: {**table}), **options).coefficients == expected.coefficients
    counted = fit(rows.aggregate(["y", "z", "site"], n="count(*)"), weights="n", **options)
    assert counted.rows == 18
    np.testing.assert_allclose(counted.covariance, expected.covariance, atol=1e-10, rtol=0)


def test_jobs_that_are_refused(write, tmp_path):
    path, out = write(cohort(100)), tmp_path / "out"
    fit(cohort(200), **RIGID).save(model := tmp_path / "model.json")
    for steps, flags, message in [
        ([{"fit": STEP}, {"predict": model}], {}, "put this step in another job"),
        ([{"fit": STEP}], {"incremental": True}, "steps.0.fit spans partitions"),
        ([{"fit": STEP | {"save": path}}], {}, "is no model, so it is not replaced"),
        ([{"fit": STEP | {"save": out / "m.json"}}], {}, "outside the output's folder"),
        ([{"fit": STEP | {"save": "memory://m.json"}}], {}, "must be local"),
        ([{"predict": {"model": 3}}], {}, "the path of a saved model"),
        ([{"predict": tmp_path / "none.json"}], {}, "No such file"),
    ]:
        job = {"input": {"path": path}, "steps": steps, "output": {"path": out}, "cluster": LOCAL}
        with pytest.raises(tailrace.TailraceError, match=message):
            tailrace.run(job, **flags)


def test_only_a_long_fit_shows_its_passes(monkeypatch, capsys):
    monkeypatch.setattr(fitting, "QUIET_SECONDS", 1e9)
    fit(cohort(200))
    assert not capsys.readouterr().err
    monkeypatch.setattr(fitting, "QUIET_SECONDS", 0)
    model = fit(cohort(200))
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].startswith("Pass 1, of the rigid model")
    assert (
        lines[-1]
        == f"Pass {len(lines)}, of the whole model: log-likelihood {model.log_likelihood:.3f}"
    )


def test_the_command_fits_although_it_hides_scipy(write, tmp_path):
    job = {"input": {"path": str(write(cohort(200)))}, "steps": [{"fit": STEP | RIGID}]}
    (path := tmp_path / "job.yaml").write_text(
        json.dumps(job | {"cluster": {"backend": "emulate"}})
    )
    done = subprocess.run(
        [sys.executable, "-m", "tailrace", "run", path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "site[west]" in done.stdout


def test_other_jobs_do_not_import_the_fit():
    code = "import sys, tailrace; tailrace.scan, tailrace.run; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    found = {
        name
        for name in modules
        if name.startswith(("scipy.linalg", "tailrace.kernels.fit.", "tailrace.pipeline.fit"))
    }
    assert found == {"tailrace.kernels.fit.limits"}
