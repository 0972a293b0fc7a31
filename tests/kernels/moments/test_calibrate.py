import functools

import numpy as np
import pyarrow as pa
import pytest
from scipy.interpolate import PPoly
from scipy.special import ndtr
from support import model

import tailrace

WARP, LINK = model.smooth_spline(1), model.smooth_spline(2)
SPLINES = {
    "both": (WARP, LINK),
    "no warp": (None, LINK),
    "no link": (WARP, None),
    "wild warp": (model.smooth_spline(3, size=1), LINK),
    "many knots": (model.smooth_spline(4, 0.02, 25), model.smooth_spline(5, 0.02, 25)),
    "jumps": (PPoly([[0.2, -0.3]], [-1, 0.2, 1]), PPoly([[0.1, 0.2], [-0.3, 0.4]], [-2, 0.1, 2])),
}
ROWS = [
    *((q, b) for q in (-8, -1.3, 0.6, 8) for b in (-2.5, 0, 0.04, 0.7)),
    *((0, 0.5), (-5, 30), (3, -200), (-30, 0.6), (36.9, -1), (-2, 1e-300)),
]


def on_host(q, b, *splines, backend):
    return tailrace.calibrate(q, b, *splines, backend=backend).to_host()


@functools.cache
def expected(splines):
    warp, link = SPLINES[splines]
    rows = [
        (model.intercept(*row, warp, link), *model.derivatives(*row, warp, link)) for row in ROWS
    ]
    return np.array(rows).T


@pytest.mark.parametrize("splines", SPLINES)
def test_against_independent_quadrature_and_root_finding(backend, splines):
    found = on_host(*np.array(ROWS).T, *SPLINES[splines], backend=backend)
    intercept, da_dq, da_db = expected(splines)
    assert not found.status.any()
    np.testing.assert_allclose(found.intercept, intercept, rtol=0, atol=1e-10)
    # The expected derivatives are differences.
    np.testing.assert_allclose(found.da_dq, da_dq, rtol=1e-7)
    np.testing.assert_allclose(found.da_db, da_db, rtol=1e-7, atol=1e-7)


@pytest.mark.internals
def test_without_splines_there_is_a_closed_form(backend):
    rng = np.random.default_rng(0)
    q, b = rng.uniform(-37, 37, 300), rng.normal(size=300) * 10 ** rng.uniform(-3, 2, 300)
    found, scale = on_host(q, b, backend=backend), np.hypot(1, b)
    np.testing.assert_allclose(found.intercept, q * scale, rtol=1e-14, atol=1e-14)
    np.testing.assert_allclose(found.da_dq, scale, rtol=1e-11)
    # F_b is an odd moment, which passes through 0 with q or b.
    np.testing.assert_allclose(found.da_db, q * b / scale, rtol=1e-11, atol=1e-13)


def test_a_link_that_turns_back_still_gives_a_root_where_f_rises(backend):
    link, rng = model.smooth_spline(6, size=1.5), np.random.default_rng(1)
    q, b = rng.uniform(-4, 4, 40), rng.normal(0, 0.3, 40)
    found = on_host(q, b, WARP, link, backend=backend)
    assert not found.status.any()
    assert (found.da_dq > 0).all()
    reached = [model.tail(*row, WARP, link, 1) for row in zip(found.intercept, b, strict=True)]
    np.testing.assert_allclose(reached, ndtr(q), rtol=1e-10)


def test_rows_without_an_answer_get_a_status_and_no_number(backend):
    # a + w(a) stays at -2 from -2 to -1, and jumps from -1 to 1 at 0.
    link = PPoly([[-1, 0, 0], [0, -1, 1]], [-2, -1, 0, 1])
    cases = [
        *(((q, b), 1) for q, b in ((np.nan, 1), (None, 1), (np.inf, 1), (0, -np.inf), (0, None))),
        *(((38, 1), 2), ((-1e300, 1), 2), ((0, 2e6), 2), ((0.5, 0), 3), ((-2, 0), 4)),
    ]
    q, b = zip(*(row for case, _ in cases for row in (case, (2.5, 0))), strict=True)
    found = on_host(pa.array(q), pa.array(b), None, link, backend=backend)
    assert found.status.tolist() == [s for _, status in cases for s in (status, 0)]
    assert np.isnan([found.intercept[::2], found.da_dq[::2], found.da_db[::2]]).all()
    np.testing.assert_allclose(found.intercept[1::2], 1.5, rtol=1e-14)


def test_a_rows_bits_depend_on_neither_its_neighbours_nor_its_type(backend):
    q = np.random.default_rng(2).integers(-8, 9, 300).astype(np.int8)
    whole = on_host(q.astype(float), np.full(300, 0.5), WARP, LINK, backend=backend)
    part = on_host(q[::-7], np.float32(0.5), WARP, LINK, backend=backend)
    for name in ("intercept", "da_dq", "da_db", "status"):
        assert getattr(part, name).tobytes() == getattr(whole, name)[::-7].tobytes()
    assert on_host(int(q[0]), 0.5, WARP, LINK, backend=backend).intercept == whole.intercept[:1]
    assert on_host([], [], WARP, LINK, backend=backend).intercept.shape == (0,)


@pytest.mark.parametrize(
    ("q", "message"),
    [([0, 1, 2], "q has 3 and b has 2"), ([[0, 1]], "one dimension"), (["a", "b"], "q must hold")],
)
def test_bad_columns_are_explained(backend, q, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        tailrace.calibrate(q, [1, 1], backend=backend)
