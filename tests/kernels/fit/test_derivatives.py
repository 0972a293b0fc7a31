"""A pass's sums, against differences of a loss that SciPy integrates and calibrates."""

import functools

import numpy as np
import pyarrow as pa
import pytest
from scipy.interpolate import BSpline, PPoly
from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr
from support import model

from tailrace.kernels.columns.table import Table
from tailrace.kernels.fit import launch
from tailrace.kernels.fit.fitted import Curve, Structure, Term
from tailrace.kernels.fit.limits import Total
from tailrace.kernels.fit.parameters import Parameters
from tailrace.kernels.fit.passes import fit_pass
from tailrace.kernels.runtime.backends import device_for

SCORES = np.sort(np.random.default_rng(1).gamma(4, 0.5, 20) - 2)
GRID = list(zip(SCORES.tolist(), [1 / 20] * 20, strict=True))
WARP, LINK = Curve(knots=8), Curve(knots=8, centre=-0.8, scale=1.3)
VARIANTS = {
    "both": {"score_warp": WARP, "link_deviation": LINK},
    "warp": {"score_warp": Curve(knots=3)},
    "link": {"link_deviation": LINK.model_copy(update={"knots": 6})},
    "rigid": {},
    "grid": {"score_warp": WARP, "link_deviation": LINK, "grid": GRID},
}
# Each is q, b and the outcome.
ROWS = [
    (-0.7, 0, 1),
    (0.4, 1e-3, 0),
    (-1.5, 0.7, 1),
    (1, -3, 0),
    (-6, 1, 1),
    (-0.5, 30, 0),
    (1, -30, 1),
]
CASES = [("both", row) for row in ROWS] + [(name, ROWS[3]) for name in list(VARIANTS)[1:]]
X, G, WEIGHT = 0.6, -0.8, 0.75
# Central differences of the eighth order.
FIRST = np.array([3, -32, 168, -672, 0, 672, -168, 32, -3]) / 840
SECOND = np.array([-9, 128, -1008, 8064, -14350, 8064, -1008, 128, -9]) / 5040


@functools.cache
def parameters_of(variant):
    marginal, slope = ([Term(kind="intercept"), Term(kind="linear", column=name)] for name in "xg")
    return Parameters(Structure(score="z", marginal=marginal, slope=slope, **VARIANTS[variant]))


def free_at(parameters, q, b):
    splines = np.random.default_rng(0).normal(0, 0.1, parameters.size - 4)
    return np.array([q - 0.3 * X, 0.3, b + 0.2 * G, -0.2, *splines])


def splines_of(parameters, free):
    found = dict.fromkeys(["score_warp", "link_deviation"])
    for block, (_, _, places, _, basis) in parameters.curves.items():
        coefficients = basis.raw.c @ basis.free @ free[places]
        found[block] = PPoly.from_spline(BSpline(basis.raw.t, coefficients, 3))
    return list(found.values())


def intercept(parameters, free):
    q, b, splines = free[0] + X * free[1], free[2] + G * free[3], splines_of(parameters, free)
    if not parameters.structure.grid:
        return model.intercept(q, b, *splines), b, splines

    def gap(a):
        return ndtr(model.eta(SCORES, a, b, *splines)).mean() - ndtr(q)

    return brentq(gap, -50, 50, xtol=1e-15, rtol=1e-15), b, splines


@functools.cache
def differences(variant, row):
    """A score near the steep part, and the loss with two derivatives along random directions."""
    parameters, (q, b, outcome) = parameters_of(variant), row
    free, rng, found = free_at(parameters, q, b), np.random.default_rng(2), []
    a = intercept(parameters, free)[0]
    z = (-0.8 - a) / b if abs(b) > 2 else 0.9  # midway between two knots of the link deviation
    step = 0.02 if abs(b) > 10 else 0.004  # a steep row's loss has more rounding in it
    for direction in rng.normal(size=(2, parameters.size)) / (1 + abs(b)):
        steps = (free + k * step * direction for k in range(-4, 5))
        e = np.array(
            [
                model.eta(z, a, b, *own)
                for a, b, own in map(functools.partial(intercept, parameters), steps)
            ]
        )
        loss = -WEIGHT * log_ndtr((2 * outcome - 1) * e)
        found.append((direction, loss[4], FIRST @ loss / step, SECOND @ loss / step**2))
    return z, found


def one_pass(backend, parameters, free, columns, is_exact):
    table = Table.from_arrow(device_for(backend), pa.table(columns, list("012345")))
    sums = fit_pass(parameters.point(free), is_exact, 1.0, table)[1].values
    assert not sums[Total.FAR_ROWS : Total.FIRST_DERIVATIVE].any()
    return sums[Total.LOSS], *parameters.derivatives(sums)


@pytest.mark.parametrize(("variant", "row"), CASES)
def test_gradient_and_hessian_equal_differences(backend, variant, row):
    parameters, (z, expected) = parameters_of(variant), differences(variant, row)
    columns = [[float(x)] for x in (z, row[2], WEIGHT, 0, X, G)]
    free = free_at(parameters, *row[:2])
    loss, gradient, hessian = one_pass(backend, parameters, free, columns, True)
    directions, values, slopes, bends = map(np.array, zip(*expected, strict=True))
    assert loss == pytest.approx(values[0], rel=1e-10)
    assert abs(directions @ gradient - slopes).max() <= 1e-8 * abs(slopes).max()
    assert (
        abs(np.diag(directions @ hessian @ directions.T) - bends).max() <= 1e-8 * abs(bends).max()
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_information_is_the_hessian_averaged_over_outcomes(backend, variant):
    parameters = parameters_of(variant)
    free = free_at(parameters, -0.5, 1.2)

    def of(outcome, is_exact):
        columns = [[x] for x in (0.4, outcome, 1.0, 0.0, X, G)]
        return one_pass(backend, parameters, free, columns, is_exact)

    mean = sum(np.exp(-loss) * hessian for loss, _, hessian in (of(0.0, True), of(1.0, True)))
    np.testing.assert_allclose(of(1.0, False)[2], mean, atol=1e-12, rtol=0)


@pytest.mark.parametrize("variant", ["both", "grid"])
@pytest.mark.parametrize("is_exact", [False, True])
def test_sums_ignore_the_order_of_rows_and_agree_with_the_cpu(
    kernel_backend, variant, is_exact, monkeypatch
):
    monkeypatch.setattr(launch, "_LAUNCH_ROWS", 170)
    parameters, rng = parameters_of(variant), np.random.default_rng(0)
    free, rows = free_at(parameters, -0.5, 0.3), 300
    columns = np.array([rng.normal(size=rows), rng.random(rows) < 0.3, *rng.random((4, rows))])
    found, shuffled, expected = (
        one_pass(backend, parameters, free, list(own), is_exact)
        for backend, own in [
            (kernel_backend, columns),
            (kernel_backend, rng.permutation(columns, axis=1)),
            ("cpu", columns),
        ]
    )
    for ours, again, theirs in zip(found, shuffled, expected, strict=True):
        np.testing.assert_array_equal(ours, again)
        np.testing.assert_allclose(ours, theirs, atol=1e-9, rtol=0)


@pytest.mark.parametrize("knots", [3, 8, 20])
def test_the_splines_have_smooth_ends_and_no_line_in_them(knots):
    structure = parameters_of("rigid").structure
    curve = LINK.model_copy(update={"knots": knots})
    parameters = Parameters(structure.model_copy(update={"link_deviation": curve}))
    free = free_at(parameters, 0, 0)
    assert len(free) == 4 + knots - 2
    link, z = splines_of(parameters, free)[1], np.linspace(-9, 9, 20_001)
    ends = link.x[[0, -1]]
    np.testing.assert_allclose(ends, [-0.8 - 3.5 * 1.3, -0.8 + 3.5 * 1.3])
    inside = ends + np.array([1e-12, -1e-12])
    np.testing.assert_allclose([link(inside, 1), link(inside, 2)], 0, atol=1e-9)
    weighted = model.held(link, -0.8 + 1.3 * z) * np.exp(-z * z / 2)
    np.testing.assert_allclose([weighted.mean(), (z * weighted).mean()], 0, atol=1e-12)
    x, penalty = np.linspace(*ends, 200_001), parameters.penalised[0][1].penalty
    assert free[4:] @ penalty @ free[4:] == pytest.approx(np.trapezoid(link(x, 2) ** 2, x))
