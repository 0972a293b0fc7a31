from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy.interpolate import BPoly, BSpline, PPoly, make_interp_spline
from support import model
from support.cells import NAMES

import tailrace

WARP, LINK = model.smooth_spline(1), model.smooth_spline(2)
B_SPLINE = make_interp_spline(np.linspace(-2, 2, 7), [0.1, -0.1, 0, 0.2, 0.1, 0, -0.1])
JUMPY = np.random.default_rng(3).normal(0, 0.2, (4, 3))
SPLINES = {
    "both": (WARP, LINK),
    "no warp": (None, LINK),
    "no link": (WARP, None),
    "neither": (None, None),
    "shared knots": (WARP, WARP),
    "repeated knots": (PPoly.from_spline(B_SPLINE), PPoly.from_spline(B_SPLINE)),
    "falling knots": (PPoly(JUMPY, [2, 1, 0, -1.5]), PPoly(JUMPY, [1, 0.5, -1, -2])),
    "linear": (PPoly(JUMPY[:2], [-1, 0, 1, 2]), PPoly(JUMPY[:1], [-1, 0, 1, 2])),
}
A = np.array([0.3, -1.2, 0, 0, 0.7, 9, -9, 0.4, 0.4, 0.4, 2])
B = np.array([0.8, -0.5, 1, -1, 0, 0, -0.0, 1e-3, -1e-200, 1e-320, 6])


@pytest.mark.parametrize("splines", SPLINES)
def test_cells_tile_the_line_and_follow_eta(backend, splines):
    warp, link = SPLINES[splines]
    table = tailrace.cells(A, B, warp, link, backend=backend)
    assert (table.backend, table.column_names) == (backend, ["row", *NAMES])
    row, left, right, *cubic = (column.to_numpy() for column in table.to_arrow().columns)
    moments = tailrace.moments(table, 0, backend=backend, value=True).to_host()
    assert not moments.status.any()
    assert (np.diff(row) >= 0).all()
    z = np.random.default_rng(0).uniform(-7, 7, 400)
    for i, (a, b) in enumerate(zip(A, B, strict=True)):
        (mine,) = np.nonzero(row == i)
        assert [*left[mine], np.inf] == [-np.inf, *right[mine]]
        holder = mine[np.searchsorted(right[mine], z, "right")]
        found = sum(c[holder] * z**k for k, c in enumerate(cubic))
        np.testing.assert_allclose(found, model.eta(z, a, b, warp, link), atol=1e-12, rtol=0)
        total = moments.value[mine].sum()
        np.testing.assert_allclose(total, model.tail(a, b, warp, link, 1), rtol=1e-12)


@pytest.mark.parametrize("degree", [1, 3])
def test_a_b_spline_is_held_constant_outside_its_base_interval(degree):
    knots = np.arange(-4.0, 5)  # not clamped, so its outer spans are no part of it
    given = BSpline(knots, np.random.default_rng(0).normal(0, 0.1, 8 - degree), degree)
    table = tailrace.cells([0.3], [0.8], given, given, backend="cpu").to_arrow()
    _, _, right, *cubic = (column.to_numpy() for column in table.columns)
    z, end = np.linspace(-6, 6, 100), 4 - degree
    found = sum(c[np.searchsorted(right, z, "right")] * z**k for k, c in enumerate(cubic))
    u = 0.3 + 0.8 * z
    expected = u + 0.8 * given(z.clip(-end, end)) + given(u.clip(-end, end))
    np.testing.assert_allclose(found, expected, atol=1e-13, rtol=0)
    rows = tailrace.scan({"q": [0.3], "b": [0.8]}, backend="cpu", executor="local")
    direct = tailrace.calibrate([0.3], [0.8], given, backend="cpu").intercept
    assert rows.calibrate(score_warp=given).to_arrow()["intercept"].to_pylist() == list(direct)


def test_the_boundary_term_of_the_manual():
    link = PPoly([[0.5], [0]], [0, 1])
    table = tailrace.cells([0.0], [1.0], None, link, backend="cpu")
    c0, c1 = (np.asarray(table[name]) for name in ("c0", "c1"))  # at b = 1, eta_a is c1
    of_cells = tailrace.moments(table, backend="cpu").expect(-np.c_[c0 * c1**2, c1**3]).sum()
    of_knots = sum(
        jump * np.exp(-(z**2 + model.eta(z, 0, 1, None, link) ** 2) / 2) / (2 * np.pi)
        for z, jump in ((0, 0.5), (1, -0.5))
    )
    below, at, above = (model.tail(a, 1, None, link, 1) for a in (-1e-3, 0, 1e-3))
    assert of_cells + of_knots == pytest.approx((below - 2 * at + above) / 1e-6, abs=1e-7)
    assert (round(of_cells, 5), round(of_knots, 5)) == (-0.07138, 0.06391)


def test_knots_that_coincide_make_one_edge(backend):
    rows = tailrace.cells([0.3, 0], [0.8, 1], WARP, WARP, backend=backend)["row"].to_arrow()
    assert np.bincount(rows).tolist() == [21, 11]


def test_rows_that_are_not_finite_get_a_cell_with_a_status(backend):
    a, b = pa.array([0, None, np.inf, 0, 0]), [1, 1, 1, np.nan, 1]
    table = tailrace.cells(a, b, backend=backend)
    assert table["row"].to_arrow().to_pylist() == [0, 1, 2, 3, 4]
    assert tailrace.moments(table, backend=backend).to_host().status.tolist() == [0, 3, 3, 3, 0]


def test_many_rows_equal_their_parts(backend):
    a, b = np.random.default_rng(0).normal(size=(2, 5000))
    whole = tailrace.cells(a, b, WARP, LINK, backend=backend).to_arrow()
    last = tailrace.cells(a[-3:], b[-3:], WARP, LINK, backend=backend).to_arrow()
    assert whole["row"].to_pylist() == np.repeat(np.arange(5000), 21).tolist()
    assert whole[-63:].drop_columns("row") == last.drop_columns("row")
    assert tailrace.cells([], [], WARP, LINK, backend=backend).to_arrow() == whole[:0]


def spline(x, c):
    return SimpleNamespace(x=x, c=c)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (make_interp_spline(range(7), [0, 1, 0, 2, 0, 3, 0], k=5), "at most cubic"),
        (B_SPLINE.tck, "BSpline or PPoly"),
        (BPoly(JUMPY, [0, 1, 2, 3]), "Bernstein"),
        ({"knots": [0, 1], "coeffs": [[1]]}, "knots and coefficients; got a dict"),
        (spline([0, 2, 1], np.ones((4, 2))), "in order"),
        (spline([1, 1], np.ones((4, 1))), "two different numbers"),
        (spline([0, np.inf], np.ones((4, 1))), "knots must be finite"),
        (spline([0, 1], [[1j]]), "coefficients must be finite real"),
        (spline([0, 1, 2], [[1, 2], [1]]), "rectangular"),
        (spline([0, 1, 2], np.ones((2, 4))), r"each of its 2 intervals; got the shape \[2, 4\]"),
        (spline([0, 1], np.ones((5, 1))), "at most cubic"),
        (spline([0, 1e200], np.ones((4, 1))), "overflows"),
    ],
)
def test_bad_splines_are_explained(given, message):
    with pytest.raises(tailrace.TailraceError, match=f"link_deviation.*{message}"):
        tailrace.cells([0.0], [1.0], None, given, backend="cpu")
