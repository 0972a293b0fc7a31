"""What a fit finds, against statsmodels, SciPy's quadrature, and what must not change it."""

import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.interpolate import PPoly
from scipy.special import log_ndtr, ndtr, ndtri
from support import model as reference
from support.cohort import RIGID, age_effect, cohort, estimates, fit, predicted

import tailrace
from tailrace.kernels.fit.estimate import Estimation


def test_the_rigid_model_is_statsmodels_probit(backend):
    import statsmodels.api as sm

    survey = sm.datasets.anes96.load_pandas().data
    survey = survey.assign(
        z=(survey.selfLR - survey.selfLR.mean()) / survey.selfLR.std(),
        news=np.select([survey.TVnews < 2, survey.TVnews < 6], ["a little", "some"], "daily"),
        w=1 + survey.educ / 3,
    )
    with pytest.warns(RuntimeWarning, match="far from N"):  # it has seven values
        model = tailrace.fit(
            survey, "vote", "z", ["age", "news"], weights="w", backend=backend, **RIGID
        )
    design = np.c_[
        np.ones(len(survey)), survey.age, survey.news == "daily", survey.news == "some", survey.z
    ]
    probit = sm.families.Binomial(sm.families.links.Probit())
    theirs = sm.GLM(survey.vote.to_numpy(), design, probit, freq_weights=survey.w).fit(
        atol=1e-13, tol_criterion="params"
    )
    assert model.coefficients.select(["block", "term"]).to_pydict() == {
        "block": ["marginal"] * 4 + ["slope"],
        "term": ["(intercept)", "age", "news[daily]", "news[some]", "(intercept)"],
    }
    # A probit's coefficients are the marginal ones times sqrt(1 + b^2), and then b.
    *marginal, b = ours = estimates(model)
    change = np.diag([np.hypot(1, b)] * 4 + [1])
    np.testing.assert_allclose(change @ ours, theirs.params, rtol=1e-8)
    change[:4, 4] = np.array(marginal) * b / np.hypot(1, b)
    np.testing.assert_allclose(change @ model.covariance @ change.T, theirs.cov_params(), rtol=1e-7)
    np.testing.assert_allclose(model.coefficients["std_error"], np.sqrt(np.diag(model.covariance)))
    assert model.log_likelihood == pytest.approx(theirs.llf, rel=1e-12)
    frame = theirs.get_prediction(design).summary_frame()
    expected = frame[["mean", "mean_ci_lower", "mean_ci_upper"]].T
    np.testing.assert_allclose(predicted(model, survey)[:3], expected, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"score_distribution": "empirical", "score_warp": 3}])
def test_the_kernels_agree_with_the_cpu(kernel_backend, options):
    data, terms = cohort(300), ["x", "site", "s(age)"]
    ours, theirs = (fit(data, terms, backend=name, **options) for name in (kernel_backend, "cpu"))
    np.testing.assert_allclose(estimates(ours), estimates(theirs), atol=1e-8, rtol=0)
    np.testing.assert_allclose(ours.covariance, theirs.covariance, atol=1e-9, rtol=0)
    new = cohort(70, 1, age=np.linspace(20, 100, 70))
    np.testing.assert_allclose(predicted(ours, new), predicted(theirs, new), atol=1e-8, rtol=0)


@pytest.mark.gpu
def test_the_largest_model_agrees_with_the_cpu():
    data = cohort(20_000, group=np.arange(20_000) % 200)
    options = {"marginal": ["c(group)", "s(age, knots=20)"], "score_warp": 20, "link_deviation": 20}
    ours, theirs = (fit(data, backend=name, **options) for name in ("cuda", "cpu"))
    np.testing.assert_allclose(estimates(ours), estimates(theirs), atol=1e-7, rtol=0)


def test_risk_follows_the_coefficients_and_the_splines():
    data = cohort(800)
    model = fit(data, ["x"])
    beta, gamma, design = (
        estimates(model)[:2],
        estimates(model)[2:4],
        np.c_[np.ones(800), data["x"]],
    )
    q, b = design @ beta, design @ gamma
    splines = [PPoly.from_spline(own) for own in (model.score_warp, model.link_deviation)]
    risk, lower, upper, marginal = predicted(model, data)
    for i in range(3):
        a = reference.intercept(q[i], b[i], *splines)
        assert risk[i] == pytest.approx(ndtr(reference.eta(data["z"][i], a, b[i], *splines)), 1e-10)
    np.testing.assert_allclose(marginal, ndtr(q), rtol=1e-12)
    assert ((lower < risk) & (risk < upper)).all()
    signs = np.where(data["y"], 1, -1)
    assert model.log_likelihood == pytest.approx(log_ndtr(signs * ndtri(risk)).sum(), 1e-12)
    assert model.log_likelihood > fit(data, ["x"], **RIGID).log_likelihood
    assert model.converged


def test_risk_stays_monotone_where_the_truth_is_not():
    data = cohort(1000)
    dipping = data["z"] - 1.2 * np.sin(2 * data["z"])
    data["y"] = np.random.default_rng(1).random(1000) < ndtr(dipping - 0.3)
    model = fit(data, ["x"], [])
    assert "bounds that keep the risk monotone" in model.summary()
    for x in (-3.0, 0.0, 3.0):
        risk = predicted(model, {"z": np.linspace(-5, 5, 500), "x": np.full(500, x)})[0]
        assert (np.diff(risk) > 0).all()


@pytest.mark.parametrize("seed", range(4))
def test_small_samples_converge(seed):
    noise = np.random.default_rng(seed + 9).normal(size=(10, 200))
    data = cohort(200, seed) | {f"n{k}": values for k, values in enumerate(noise)}
    assert fit(data, ["x", *list(data)[5:]], list(data)[5:11]).converged


def test_a_smooth_term_finds_a_curve_and_leaves_a_line_straight():
    model = fit(cohort(20_000), ["s(x, knots=5)", "site", "s(age)"], **RIGID)
    ages = np.linspace(42, 78, 30)
    new = {"z": np.zeros(30), "x": np.zeros(30), "site": ["east"] * 30, "age": ages}
    q, true = ndtri(predicted(model, new)[3]), age_effect(ages) / np.hypot(1, 0.7)
    np.testing.assert_allclose(q - q.mean(), true - true.mean(), atol=0.06)
    line, curve = (own.freedom for own in model._fitted.smoothing)
    assert line < 3 < 4 < curve
    beyond = ndtri(predicted(model, new | {"age": ages + 40})[3])
    np.testing.assert_allclose(np.diff(beyond, 2), 0, atol=1e-9)


def test_empirical_scores_keep_the_marginal_risk():
    scores = np.random.default_rng(3).exponential(size=1000)
    data = cohort(1000, z=scores - 1) | {"z": 100 + 15 * scores}
    rows = {"z": data["z"], "x": np.full(1000, 0.5), "site": ["west"] * 1000}
    for options in (RIGID, {}):
        model = fit(data, score_distribution="empirical", **options)
        risk, _, _, marginal = predicted(model, rows)
        assert risk.mean() == pytest.approx(marginal[0], abs=5e-5)
    with pytest.warns(RuntimeWarning, match=r"'z' is far from N\(0, 1\).*empirical") as caught:
        model = fit(data | {"z": scores - 1})
    assert caught[0].filename.endswith("cohort.py")
    risk, _, _, marginal = predicted(model, rows | {"z": scores - 1})
    assert abs(risk.mean() - marginal[0]) > 5e-3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("distribution", ["normal", "empirical"])
def test_weights_count_as_copies(distribution):
    data, counts = cohort(250), np.random.default_rng(1).integers(0, 3, 250)
    counts[[data[name].argsort()[k] for name in ("age", "z") for k in (0, -1)]] = 1
    options = {"marginal": ["site", "s(age)"], "score_distribution": distribution}
    weighted = fit(data | {"n": counts}, weights="n", **options)
    copied = fit({name: np.repeat(values, counts) for name, values in data.items()}, **options)
    np.testing.assert_allclose(estimates(weighted), estimates(copied), atol=1e-7, rtol=0)
    np.testing.assert_allclose(weighted.covariance, copied.covariance, atol=1e-8, rtol=0)
    assert weighted.log_likelihood == pytest.approx(copied.log_likelihood)
    assert (weighted.rows, weighted.dropped_rows) == (np.count_nonzero(counts), 0)


def test_offsets_shift_the_coefficients(backend):
    data = cohort(200)
    data |= {"on_q": 2 + 0.5 * data["x"], "on_b": -0.25 * data["x"]}
    plain = fit(data, ["x"], ["x"])
    moved = fit(data, ["offset(on_q)", "x"], ["x", "offset(on_b)"], backend)
    shifts = np.pad([2, 0.5, 0, -0.25], (0, 12))
    np.testing.assert_allclose(estimates(moved) + shifts, estimates(plain), atol=1e-7, rtol=0)
    np.testing.assert_allclose(predicted(moved, data), predicted(plain, data), atol=1e-7, rtol=0)


def test_units_and_origins_do_not_matter():
    data = cohort(400)
    model = fit(data, ["x", "site", "s(age)"])
    moved = data | {"x": 1e9 + 1e3 * data["x"], "age": 1e-12 * data["age"]}
    other = fit(moved, ["x", "site", "s(age)"])
    np.testing.assert_allclose(predicted(other, moved), predicted(model, data), atol=1e-7, rtol=0)
    assert estimates(other)[1] * 1e3 == pytest.approx(estimates(model)[1])


@pytest.mark.parametrize("unit", [1e170, 1e-170])
def test_standard_errors_follow_extreme_units(unit):
    data = cohort(300)
    plain, scaled = (fit(data | {"x": data["x"] * k}, ["x"], [], **RIGID) for k in (1, unit))
    errors = scaled.coefficients["std_error"].to_numpy() * [1, unit, 1]
    np.testing.assert_allclose(errors, plain.coefficients["std_error"], rtol=1e-9)


def test_nulls_are_dropped_and_counted(backend):
    data, place = cohort(300), np.arange(300)
    gaps = {"y": place % 31 == 0, "z": place % 37 == 1, "site": place % 41 == 2, "x": place == 5}
    holed = {
        name: pa.array(values, mask=gaps.get(name, place == 9)) for name, values in data.items()
    }
    holed["x"] = np.where(gaps["x"], np.nan, data["x"])
    is_kept = ~np.any(list(gaps.values()), axis=0)
    model = fit(holed, backend=backend, **RIGID)
    expected = fit({name: own[is_kept] for name, own in data.items()}, backend=backend, **RIGID)
    assert model.coefficients == expected.coefficients
    assert (model.rows, model.dropped_rows) == (is_kept.sum(), 300 - is_kept.sum())
    assert f"{model.dropped_rows} dropped" in model.summary()
    found = model.predict(holed).to_arrow()
    assert found.column_names == [*data, "risk", "lower", "upper", "marginal_risk"]
    lacks = gaps["site"] | gaps["x"]
    assert found["marginal_risk"].is_null().to_pylist() == list(lacks)
    for name in ("risk", "lower", "upper"):
        assert found[name].is_null().to_pylist() == list(lacks | gaps["z"])
    assert len(model.predict(pa.table(data)[:0]).to_arrow()) == 0


def test_the_reference_level_can_be_chosen():
    data = cohort(300)
    intercept, north, west, _ = estimates(fit(data, ["site"], [], **RIGID))
    frame = pd.DataFrame(
        data | {"site": pd.Categorical(data["site"], ["?", "west", "east", "north"])}
    )
    for given, term in ((data, "c(site, reference=west)"), (frame, "site")):
        model = fit(given, [term], [], **RIGID)
        np.testing.assert_allclose(estimates(model)[:3], [intercept + west, -west, north - west])


def test_a_step_whose_rows_fail_is_halved(monkeypatch):
    expected, evaluate, failed = fit(cohort(300)), Estimation.evaluate, []

    def failing_once(self, parameters, free, is_exact):
        found = evaluate(self, parameters, free, is_exact)
        if free[6:].any() and not failed:
            failed.append(free)
            return found._replace(loss=0.0, failure="it lacks its rows")
        return found

    monkeypatch.setattr(Estimation, "evaluate", failing_once)
    model = fit(cohort(300))
    assert failed
    assert model.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.2)


def test_columns_of_every_type(backend):
    data = cohort(300)
    codes, cents = np.unique(data["site"], return_inverse=True)[1], (100 * data["x"]).astype(int)
    plain = data | {"x": cents / 100, "old": 1.0 * (data["age"] > 60), "age": data["age"].round()}
    expected = estimates(fit(plain, ["x", "site", "old", "age"], **RIGID))
    typed = data | {
        "y": data["y"].astype(np.uint8),
        "x": pa.array([decimal.Decimal(int(cent)) / 100 for cent in cents], pa.decimal128(5, 2)),
        "old": data["age"] > 60,
        "age": plain["age"].astype(np.float16),
    }
    for site, term in ((codes, "c(site)"), (codes * 1.0, "c(site)")):
        model = fit(typed | {"site": site}, ["x", term, "old", "age"], backend=backend, **RIGID)
        np.testing.assert_allclose(estimates(model), expected, rtol=1e-9)
        assert model.coefficients["term"].to_pylist()[2:5] == ["site[1]", "site[2]", "old[True]"]
    frame = pd.DataFrame(plain | {"site": pd.Categorical(codes)})
    model = fit(frame, ["x", "site", "old", "age"], backend=backend, **RIGID)
    np.testing.assert_allclose(estimates(model), expected, rtol=1e-9)
