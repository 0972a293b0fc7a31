"""The probit model by SciPy: splines evaluated as they are given, a fixed rule, Brent's method."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from scipy.special import ndtr

NODES, WEIGHTS = np.polynomial.legendre.leggauss(20)


def smooth_spline(seed, size=0.1, knots=10):
    rng = np.random.default_rng(seed)
    x = np.linspace(-3, 3, knots) + rng.uniform(-0.1, 0.1, knots)
    return CubicSpline(x, rng.normal(0, size, knots))


def held(spline, x):
    return 0 if spline is None else spline(np.clip(x, spline.x.min(), spline.x.max()))


def eta(z, a, b, warp, link):
    return a + b * z + b * held(warp, z) + held(link, a + b * z)


def tail(a, b, warp, link, side):
    """F(a) if `side` is 1, and 1 - F(a) if it is -1."""
    edges = [np.linspace(-42, 42, 337), [] if warp is None else warp.x]
    if b and link is not None:
        edges.append(np.clip(link.x - a, -42 * abs(b), 42 * abs(b)) / b)
    edges = np.unique(np.concatenate(edges))
    for _ in range(10):  # halve wherever Phi(eta) changes quickly
        is_steep = abs(np.diff(np.clip(eta(edges, a, b, warp, link), -40, 40))) > 1
        edges = np.union1d(edges, (edges[:-1] + edges[1:])[is_steep] / 2)
    radius = np.diff(edges)[:, None] / 2
    z = edges[:-1, None] + radius * (NODES + 1)
    terms = radius * WEIGHTS * np.exp(-z * z / 2) * ndtr(side * eta(z, a, b, warp, link))
    return terms.sum() / np.sqrt(2 * np.pi)


def intercept(q, b, warp, link):
    side, scale = -1 if q > 0 else 1, np.hypot(1, b)

    def gap(a):
        return np.log(max(tail(a, b, warp, link, side), 1e-320) / ndtr(-abs(q)))

    return brentq(gap, (q - 6) * scale, (q + 6) * scale, xtol=1e-14, rtol=1e-15)


def derivatives(q, b, warp, link, step=1e-5):
    """da/dq and da/db, by differences of the fourth order."""
    stencil = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}
    return [
        sum(w * intercept(q + k * dq, b + k * db, warp, link) for k, w in stencil.items()) / step
        for dq, db in ((step, 0), (0, step))
    ]
