"""Scores that are not as calibration takes them to be."""

import numpy as np
import pytest
from support.cohort import RIGID, cohort, fit, predicted

from tailrace.kernels.fit import grid

ROWS = 3000
DATA = cohort(ROWS)
EMPIRICAL = {"score_distribution": "empirical", **RIGID}


def with_outlier(value):
    return DATA | {"z": np.where(np.arange(ROWS) == DATA["y"].argmax(), value, DATA["z"])}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "data",
    [
        with_outlier(999),
        with_outlier(3000),
        cohort(ROWS, z=np.exp(2 * DATA["z"]) - 2),
        cohort(ROWS, z=1.0 * (DATA["z"] > 1)),
    ],
    ids=["outlier", "far outlier", "lognormal", "binary"],
)
def test_the_marginal_risk_is_the_mean_risk(data):
    model = fit(data, ["x"], [], **EMPIRICAL)
    risk, _, _, marginal = predicted(model, {"z": data["z"], "x": np.full(ROWS, -2.0)})
    assert risk.mean() == pytest.approx(marginal[0], rel=3e-4)


def test_a_grid_that_is_too_coarse_is_reported(monkeypatch):
    monkeypatch.setattr(grid, "GRID_NODES", 3)
    with pytest.warns(RuntimeWarning, match="grid of the score 'z' is too coarse"):
        fit(DATA, **EMPIRICAL)


@pytest.mark.parametrize("distribution", ["normal", "empirical"])
@pytest.mark.parametrize(
    ("cause", "words"),
    [
        (DATA["x"], r"'x' \(correlation 0.[45]\d\)\. "),
        (abs(DATA["age"] - 60), r"'age' \(correlation 0.[45]\d\)\. "),
        (DATA["site"] == "east", r"'site' \(\+[01].\d\d standard deviations at 'east'\)"),
    ],
    ids=["line", "curve", "level"],
)
def test_a_score_that_depends_on_a_covariate_is_reported(distribution, cause, words):
    z = 0.5 * (cause - cause.mean()) / cause.std() + 0.866 * DATA["z"]
    with pytest.warns(RuntimeWarning, match=f"mean of the score 'z' depends on {words}"):
        fit(cohort(ROWS, z=z), ["site", "s(age)"], ["x"], score_distribution=distribution, **RIGID)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(5))
def test_chance_is_not_reported(seed):
    assert fit(cohort(300, seed), ["x", "site", "s(age)"], **RIGID).converged
