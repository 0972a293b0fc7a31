"""A model's file, summary and plot."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support.cohort import RIGID, cohort, estimates, fit, predicted

import tailrace

# A model of format_version 1, with rows and what it predicted for them. Neither is ever rewritten.
STORED = Path(__file__).parents[1] / "stored"
INTERCEPT = {"kind": "intercept", "column": "", "centre": 0, "scale": 1, "levels": [], "means": []}
OFFSET = INTERCEPT | {"kind": "offset", "column": "known"}


def test_a_stored_model_still_predicts_the_same(backend):
    model = tailrace.load_model(STORED / "model-1.json")
    expected = json.loads((STORED / "model-1-results.json").read_text())
    np.testing.assert_allclose(estimates(model), expected["estimates"], rtol=1e-12)
    found = predicted(model, expected["rows"], backend=backend)
    np.testing.assert_allclose(found, expected["predicted"], rtol=1e-9)


def test_saving_loses_nothing(tmp_path):
    data, path = cohort(300), tmp_path / "model.json"
    fit(data, **RIGID).save(path)
    model = fit(data, ["site", "s(age)"], score_distribution="empirical")
    model.save(str(path))
    assert json.loads(path.read_text())["format_version"] == 1
    assert [item.name for item in tmp_path.iterdir()] == ["model.json"]
    for again in (tailrace.load_model(path), pickle.loads(pickle.dumps(model))):
        assert (again.summary(), again.coefficients) == (model.summary(), model.coefficients)
        assert again.predict(data, "cpu").to_arrow() == model.predict(data).to_arrow()
    (other := tmp_path / "data.json").write_text("{}")
    with pytest.raises(tailrace.TailraceError, match="is no model, so it is not replaced"):
        model.save(other)
    assert other.read_text() == "{}"


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["format_version"], 2, "format_version 2, and this release reads 1"),
        (["format"], "other", "no model that Tailrace saved"),
        (["parameters"], [1.0], r"need \d+ parameters"),
        (["parameters", 0], float("nan"), "parameters.0.*finite"),
        (["covariance", 1], [], "and their covariance"),
        (["covariance", 1, 1], -1.0, "variance is not positive"),
        (["structure", "score_warp", "knots"], 10**9, "score_warp.knots"),
        (["structure", "link_deviation", "scale"], 1e-300, "knots cannot be told apart"),
        (["structure", "marginal", 1, "scale"], 0.0, "marginal.1.scale"),
        (["structure", "marginal", 2, "levels"], [], "lacks its levels"),
        (["structure", "grid", 0, 0], 99.0, "out of order"),
        (["structure", "grid", 60, 1], 0.5, "probabilities do not add up to 1"),
        (["structure", "grid"], [], "it has no grid"),
        (["structure", "marginal", 3, "means"], [0.0] * 6, "means are not shares"),
        (["structure", "marginal", 1], {"kind": "linear", "column": "x"}, "lacks the key 'centre'"),
        (["structure", "marginal", 1, "scale"], 1e-320, "too small to divide by"),
        (["structure", "marginal", 2, "levels", 1], "east", "a level twice"),
        (["structure", "slope"], [INTERCEPT] + [OFFSET] * 250, "more than 256 columns"),
        (["covariance", 0, 1], 1.0, "not symmetric and positive definite"),
        (["covariance"], (2 * np.eye(16) - 1).tolist(), "not symmetric and positive definite"),
        (["parameters", -1], 50.0, "link_deviation is past the bound"),
        (["parameters", -4], 1e300, "score_warp is past the bound"),
        (["rows"], -5, "rows.*greater than 0"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, place, value, message):
    inner = document = json.loads((STORED / "model-1.json").read_text())
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    (path := tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(tailrace.TailraceError, match=f"model.json.*{message}"):
        tailrace.load_model(path)


@pytest.mark.parametrize("text", [b"", b"\xff\xfe\0", b"[" * 100_000, b"[]"], ids=len)
def test_another_file_is_refused(tmp_path, text):
    (path := tmp_path / "model.json").write_bytes(text)
    with pytest.raises(tailrace.TailraceError, match="is no model"):
        tailrace.load_model(path)


def test_the_plot_has_each_spline_in_its_band(monkeypatch):
    model = fit(cohort(400), ["x", "s(age)"])
    warp, link, age = model.plot().axes
    for axes, spline in ((warp, model.score_warp), (link, model.link_deviation)):
        x, y = axes.lines[-1].get_data()
        np.testing.assert_allclose(y, spline(x), atol=1e-14)
        (band,) = axes.collections[0].get_paths()
        assert band.contains_points(np.c_[x, y][1:-1]).all()
    np.testing.assert_allclose(age.lines[-1].get_xdata()[[0, -1]], [40, 80], atol=0.5)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(tailrace.TailraceError, match=r"tailrace\[plot\]"):
        model.plot()


def test_names_and_levels_stay_text(backend, tmp_path):
    data = cohort(200)
    odd = {
        "y": "0",
        "z": '$\\frac{"; */',
        "x": "s(x)",
        "age": "a, knots=3\n{0}$^^$",
        "site": "x' or \x1b[2J",
    }
    table = pa.table(data | {"site": np.char.add(data["site"], "\x1b%s'")})
    table = table.rename_columns(odd)
    terms = [odd["x"], f"s({odd['age']})", odd["site"]]
    model = tailrace.fit(table, odd["y"], odd["z"], terms, backend=backend, link_deviation=0)
    plain = fit(data, ["x", "s(age)", "site"], [], backend, link_deviation=0)
    np.testing.assert_array_equal(predicted(model, table), predicted(plain, data))
    assert "\x1b" not in model.summary()
    if backend == "cpu":
        model.plot().savefig(tmp_path / "plot.png")
