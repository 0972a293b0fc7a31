"""Each workflow on a cluster of its own, against an independent answer or the cpu backend's."""

import json

import numpy as np
from scipy.interpolate import PPoly
from support import model
from support.compare import assert_same, read_with_vortex
from support.workflows import load_workflow

import tailrace


def test_flights(tmp_path, backend):
    workflow = load_workflow("flights")
    assert_same(workflow.main(tmp_path, backend), workflow.load_flights())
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
