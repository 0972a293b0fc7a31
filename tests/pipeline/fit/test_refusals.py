"""Data that no model fits, and the message that says why."""

import numpy as np
import pyarrow as pa
import pytest
from support.cohort import RIGID, cohort, fit

import tailrace
from tailrace.kernels.fit import estimate, newton

DATA, PLACE = cohort(400), np.arange(400)
X, Y, Z = (DATA[name] for name in "xyz")


@pytest.fixture(scope="module")
def model():
    return fit(DATA)


def but(values, place, value):
    return np.where(place == PLACE, value, values)


@pytest.mark.parametrize(
    ("changed", "options", "message"),
    [
        ({"y": but(Y, 7, 2)}, {}, "outcome 'y' must be 0 or 1; it has 2"),
        ({"y": but(Y, 7, 0.5)}, {}, "outcome 'y' must be 0 or 1; it has 0.5"),
        ({"y": DATA["site"]}, {}, "outcome 'y' must be 0 or 1, or boolean; it is text"),
        ({"y": 0 * X}, {}, "outcome 'y' is constant"),
        ({"z": 0 * X}, {}, "score 'z' is constant"),
        ({"z": DATA["site"]}, {}, "score 'z' must hold numbers, not string"),
        ({"x": 0 * X + 3}, {}, "covariate 'x' is constant: it is 3"),
        ({"site": ["a"] * 400}, {}, "covariate 'site' is constant: it is 'a'"),
        ({"x": but(X, 3, np.inf)}, {}, "'x' has an infinite value"),
        ({"x": pa.nulls(400)}, {}, "every row has a missing value; column 'x' lacks 400 of 400"),
        ({"x": PLACE.astype("datetime64[D]")}, {}, "'x' must hold numbers, not date32"),
        ({"w": but(1, 3, -2)}, {"weights": "w"}, "weights 'w' must not be negative; they have -2"),
        ({"w": 0 * X}, {"weights": "w"}, "weights 'w' are 0 in every"),
        ({"w": 0 * X + 1e20}, {"weights": "w"}, r"weights 'w' add up to 4e\+22, and the limit"),
        ({"w": but(1, 3, 1e14)}, {"weights": "w"}, r"weights 'w' .* the largest is 1e\+14"),
        ({"w": but(1e-14, 3, 1)}, {"weights": "w"}, "weights 'w', which range from 1e-14 to 1,"),
        ({"w": 0 * X + 1e-300}, {"weights": "w"}, "weights 'w' add up to 4e-298, and the limit"),
        ({"w": but(1, 3, 1e10)}, {"weights": "w"}, "weights 'w', which range from 1 to 1e"),
        ({"z": Z / 1000}, {}, "score 'z' .* deviation is only 0.00.*empirical"),
        ({"v": but(PLACE % 2, 3, np.inf)}, {"marginal": ["c(v)"]}, "'v' has an infinite value"),
        (
            {"v": 1 - 2 * X},
            {"marginal": ["x", "age", "v"]},
            r"collinear.*'v' \(marginal\) can be.* 'x' ",
        ),
        (
            {"v": DATA["site"] == "west"},
            {"slope": ["site", "v"]},
            r"collinear.*'site\[west\]' \(slope\)",
        ),
        ({}, {"marginal": ["age", "s(age)"]}, r"collinear.*'s\(age\)' .*'age'"),
        (
            {"y": Y & (DATA["site"] != "west")},
            {},
            "separation: the outcome is 0 .*'site' is 'west'",
        ),
        ({"y": X > 0.2}, {"slope": []}, r"separation: .*'x' \(marginal\)"),
        ({"y": abs(DATA["age"] - 60) < 8}, {"marginal": ["s(age)"]}, r"separation: .*s\(age"),
        ({}, {"marginal": ["c(site, reference=south)"]}, "'site' has no level 'south'"),
        (
            {},
            {"marginal": ["c(site, reference=west)"], "slope": ["c(site, reference=east)"]},
            "two reference levels",
        ),
        ({"y": Z > 0.2}, {"slope": []}, "separation: .*the score's slope"),
        (
            {"v": but(0, Y.argmax(), 1)},
            {"marginal": ["x", "v"]},
            r"separation: the estimates of 'v' \S+ grow",
        ),
        (
            {"x": but(X, Y.argmax(), 500)},
            {"slope": []},
            "marginal index is past ±37 .* in 1 of the rows",
        ),
        ({"v": PLACE.astype(str)}, {"marginal": ["v"]}, "'v' has more than 200 levels"),
        (
            {"v": PLACE % 150},
            {"marginal": ["c(v)"], "slope": ["c(v)"]},
            "300 columns, and the limit is 256",
        ),
        ({name: own[:5] for name, own in DATA.items()}, {}, "5 rows are too few"),
        ({name: own[:0] for name, own in DATA.items()}, {}, "no rows"),
        ({}, {"marginal": ["aeg"]}, "no column 'aeg'; did you mean 'age'"),
        ({}, {"marginal": ["s(age", "knots=3)"]}, "quote a term that has a comma"),
        ({}, {"marginal": ["x", "x"]}, "'x' is listed twice"),
        ({}, {"marginal": ["s(site)"]}, "'site' must hold numbers"),
        ({}, {"marginal": ["s(age, knots=21)"]}, "from 1 to 20 knots"),
        ({}, {"slope": ["z"]}, "score 'z' cannot also be a covariate"),
        ({}, {"score_warp": 2}, "score_warp: it counts interior knots, from 3 to 20"),
        ({}, {"link_deviation": 10**9}, "link_deviation: it counts interior knots"),
        ({}, {"score_distribution": "t"}, "'normal' or 'empirical'"),
    ],
)
def test_the_cause_is_named(changed, options, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        fit(DATA | changed, **options)


def test_rows_that_fail_in_a_pass_are_counted(backend):
    with pytest.raises(tailrace.TailraceError, match="too large to add up in 2 of"):
        fit(DATA | {"z": np.where(PLACE < 2, 1e9, Z)}, backend=backend)
    with pytest.raises(tailrace.TailraceError, match=r"index is past .* in 1 of the rows"):
        fit(DATA | {"x": but(X, Y.argmax(), 500)}, slope=[], backend=backend)


def test_the_passes_are_bounded(monkeypatch):
    monkeypatch.setattr(estimate, "MAX_PASSES", 5)
    message = r"in 5 passes.*score 'z', .* deviation 0.1.*empirical"
    with pytest.warns(RuntimeWarning), pytest.raises(tailrace.TailraceError, match=message):
        fit(DATA | {"z": Z / 8})


def test_a_fit_that_does_not_converge(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(newton, "MAX_SCORING_STEPS", 1)
        with pytest.warns(RuntimeWarning, match="did not converge: its smoothing parameters"):
            model = fit(cohort(1000))
    assert not model.converged
    assert "DID NOT SETTLE" in model.summary()
    monkeypatch.setattr(newton, "MAX_NEWTON_STEPS", 1)
    with pytest.raises(
        tailrace.TailraceError, match="did not converge: the loss was still falling"
    ):
        fit(DATA)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"site": but(DATA["site"], 5, "south")}, "'site' has the category 'south', which the fit"),
        ({"site": PLACE}, r"category \d+, which the fit did not see; it saw 'east', 'north'"),
        ({"x": DATA["site"]}, "'x' must hold numbers"),
        ({"z": but(Z, 1, -np.inf)}, "'z' has an infinite value"),
        ({"x": but(X, 123, 1e4)}, "1 of the rows cannot be .* row 123 .* 10000 in column 'x'"),
        ({"risk": X}, "already has a column 'risk'"),
    ],
)
def test_rows_that_cannot_be_predicted(model, backend, changed, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        model.predict(DATA | changed, backend)


def test_what_is_no_data(scan_on_cpu):
    with pytest.raises(tailrace.TailraceError, match=r"data must be a table.*got ndarray"):
        fit(np.zeros((5, 6)))
    with pytest.raises(tailrace.TailraceError, match="has the backend cpu"):
        fit(scan_on_cpu(DATA), backend="emulate")
    with pytest.raises(tailrace.TailraceError, match="no spline or smooth term"):
        fit(DATA, **RIGID).plot()
