import math

import mpmath
import numpy as np
import pytest
from support.cells import FAMILIES, INF, random_cells, reference
from support.integration import integrated

import tailrace
from tailrace.kernels.moments import rule

UNDERFLOW = 1e-322


def on_host(cells, backend, max_degree=24, **options):
    found = tailrace.moments(cells, max_degree, backend=backend, **options).to_host()
    assert not found.status.any()
    return found


def assert_accurate(cells, backend):
    exact, scale, value = map(np.array, zip(*(integrated(tuple(c)) for c in cells), strict=True))
    for count in (1, 10, 25):
        error = abs(on_host(cells, backend, count - 1).values - exact[:, :count])
        assert (error <= 1e-12 * scale[:, :count] + UNDERFLOW).all()
    error = abs(on_host(cells, backend, 0, value=True).value - value)
    assert (error <= 1e-12 * value + UNDERFLOW).all()


@pytest.mark.parametrize("max_degree", [0, 1, 9, 15, 21, 24])
def test_every_reference_family(backend, max_degree):
    cells, exact, scale = reference()
    found = on_host(cells, backend, max_degree)
    assert found.values.shape == (600, max_degree + 1)
    assert (found.values.dtype, found.status.dtype, found.value) == (np.float64, np.uint8, None)
    error = abs(found.values - exact[:, : max_degree + 1])
    assert (error <= 1e-12 * scale[:, : max_degree + 1]).all()


def test_values_of_the_reference_families(backend):
    assert_accurate(reference()[0][::10].tolist(), backend)


def test_the_tests_own_integration_agrees_with_the_reference():
    for cell, exact, scale in zip(*(table[::10] for table in reference()), strict=True):
        assert (abs(integrated(tuple(cell))[0] - exact) <= 1e-15 * scale).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_random_cells(backend, family):
    assert_accurate(random_cells(family, 12).tolist(), backend)


@pytest.mark.parametrize(
    "cell",
    [
        (-1e100, 1e100, 0.3, 0.7, 0, 0),
        (38, INF, 0, 0, 0, 0),  # exp(-q) underflows, and M_24 does not
        (50, 60, 0, 1, 1, 1),
        (0, 1e-9, 987654321.123, 1e-3, 0, 0),  # q's rounding error alone would overflow exp
        (1e-310, 3e-310, 0.5, 1, 1, 1),
        (1, math.nextafter(1, 2), -1e17, 1e17, 0, 0),
        (-1, 2, 0, 1e40, 0, 0),
        (1e-300, 1e-200, 0, 1e300, 0, 0),
        (-INF, INF, 1e300, 3e300, 0, 0),
        (0, 1, 2.0**200, -6 * 2.0**200, 9 * 2.0**200, 0),  # a double root at 1/3
        (0, 1, 0.5, 0, -1e308, 1e308),
        (0, 2, 0, 0, -1.6e308, 0.8e308),  # eta overflows between the bounds
    ],
)
def test_cells_at_the_ends_of_float64(backend, cell):
    assert_accurate([cell], backend)


def test_known_answers(backend):
    found = on_host([(9, INF, 0, 0.3, 0, 0), (-0.3, 0.2, 0.4, -0.7, 0, 0)], backend, 21).values
    np.testing.assert_allclose(found[0, 0], 6.78600551039899e-21, rtol=2e-14)
    np.testing.assert_allclose(found[1, 21], -1.14251396403123e-13, rtol=2e-14)


def test_whole_line_values_have_a_closed_form(backend):
    lines = [(c0, c1) for c0 in (-36, -8, 0, 0.5, 12) for c1 in (0, -0.4, 3, 1e6)]
    found = on_host([(-INF, INF, *line, 0, 0) for line in lines], backend, 0, value=True).value
    with mpmath.workdps(30):
        exact = [float(mpmath.ncdf(c0 / mpmath.hypot(1, c1))) for c0, c1 in lines]
    np.testing.assert_allclose(found, exact, rtol=1e-12)


def test_the_interpolants_are_as_good_as_stated():
    with mpmath.workdps(30):
        for x in mpmath.linspace(-0.5, 0.5, 101):
            assert abs(sum(c * x**k for k, c in enumerate(rule.EXP2_TERMS[::-1])) - 2**x) < 4e-16
        for x in mpmath.linspace(0, 60, 601):
            t = (x - rule.TAIL_PIVOT) / (x + rule.TAIL_PIVOT)
            exact = (x + rule.TAIL_PIVOT) * mpmath.exp(x * x / 2) * mpmath.ncdf(-x)
            assert abs(sum(c * t**k for k, c in enumerate(rule.TAIL_TERMS[::-1])) - exact) < 5e-16


def test_each_rule_integrates_its_polynomials():
    for pairs in range(1, rule.MAX_PAIRS + 1):
        nodes, log_weights = rule.gauss_legendre(pairs).T
        powers = np.arange(0, 4 * pairs, 2)
        found = 2 * np.exp2(log_weights) @ nodes[:, None] ** powers
        np.testing.assert_allclose(found, 1 / (powers + 1), rtol=5e-15)
