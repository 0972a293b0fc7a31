"""Cubic B-splines on evenly spaced knots, with their constraints and penalties."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import ndtr

from tailrace.kernels.fit.point import CUBICS, FIRST, ORIGIN, PIECE_COLUMNS, UPPER, Floats
from tailrace.kernels.moments.model.splines import Spline

# The end knots lie this many scales from the centre.
REACH = 3.5
# With h' and w' both above this, eta rises or falls with the score throughout.
LEAST_SLOPE = -0.49
AT_BOUND = 1e-8  # a slope this near it has reached it


class Basis(NamedTuple):
    """The raw functions of a spline, which workers evaluate, and the free ones that are fitted."""

    raw: BSpline  # its value is a vector
    free: Floats  # [raw, free]: the combinations that meet the constraints
    pieces: Floats  # the raw functions' cubics, laid out as in `Point.bases`
    penalty: Floats  # the integrals of products of the free functions' second derivatives
    slopes: Floats  # the spline's slope lies between the least and the largest of slopes @ free

    def values(self, x: Floats) -> Floats:
        """Evaluates the free functions at points between the end knots."""
        return np.asarray(self.raw(x) @ self.free)

    def bounds_reached(self, free: Floats) -> int:
        return int((self.slopes @ free < LEAST_SLOPE + AT_BOUND).sum())

    def spline(self, free: Floats) -> Spline:
        """Returns the spline with those coefficients, in the form that calibration takes."""
        raw, pieces = self.free @ free, self.pieces
        active = raw[pieces[:, FIRST, None].astype(int) + np.arange(4)]
        cubics = (active[:, :, None] * pieces[:, CUBICS:].reshape(-1, 4, 4)).sum(axis=1)
        lower, jumps = np.append(-np.inf, pieces[:-1, UPPER]), np.zeros(len(pieces))
        table = np.column_stack([lower, pieces[:, UPPER], pieces[:, ORIGIN], jumps, cubics])
        return Spline(table, float(abs(raw).max()))


NO_PIECES = np.pad([[np.inf]], ((0, 0), (0, PIECE_COLUMNS - 1)))


@functools.lru_cache(16)
def curve_basis(interior: int, centre: float, scale: float) -> Basis:
    """Returns the basis of the score warp or of the link deviation.

    The first three coefficients are equal, and the last three, so that it joins the constants
    outside with two continuous derivatives. A constant or a line would only re-express a and b, so
    it is held uncorrelated with both, under a normal distribution of that centre and scale.
    """
    # The kernels take four functions on each piece, so the fourth of three knots is one that is 0.
    tied = np.eye(max(interior, 4))[np.clip(np.arange(interior + 4) - 2, 0, interior - 1)]
    standard = _splines(interior, tied)
    z, weights = _quadrature(standard, 12)
    density, ends = weights * np.exp(-z * z / 2), standard(np.array([-REACH, REACH]))
    tail = math.sqrt(2 * math.pi) * ndtr(-REACH)
    mean = density @ standard(z) + tail * (ends[0] + ends[1])
    trend = (density * z) @ standard(z) + math.exp(-(REACH**2) / 2) * (ends[1] - ends[0])
    free = np.zeros((tied.shape[1], interior - 2))
    free[:interior] = _orthogonal_to(np.column_stack([mean, trend])[:interior])
    return _basis(BSpline(centre + scale * standard.t, tied, 3), free, tail_degree=0)


def smooth_basis(means: Floats) -> Basis:
    """Returns a smooth term's basis. Its covariate is scaled to REACH; beyond that it is a line."""
    return _basis(b_splines(len(means) - 4), _orthogonal_to(means[:, None]), tail_degree=1)


def b_splines(interior: int) -> BSpline:
    return _splines(interior, np.eye(interior + 4))


def _splines(interior: int, coefficients: Floats) -> BSpline:
    return BSpline(np.pad(np.linspace(-REACH, REACH, interior + 2), 3, "edge"), coefficients, 3)


def _orthogonal_to(columns: Floats) -> Floats:
    """Returns a basis of the vectors orthogonal to the columns.

    Householder's method fixes its signs, so that a saved model keeps its meaning.
    """
    return np.linalg.qr(columns, "complete").Q[:, columns.shape[1] :]


def _quadrature(spline: BSpline, count: int) -> tuple[Floats, Floats]:
    knots, (nodes, weights) = spline.t[3:-3], np.polynomial.legendre.leggauss(count)
    radii = np.diff(knots)[:, None] / 2
    return (knots[:-1, None] + radii * (nodes + 1)).ravel(), (radii * weights).ravel()


def _basis(raw: BSpline, free: Floats, tail_degree: int) -> Basis:
    knots, count = raw.t[3:-3], raw.c.shape[1]
    origins = np.append(knots[0], knots)
    cubics = np.stack([raw(origins, power) / math.factorial(power) for power in range(4)], axis=-1)
    cubics[[0, -1], :, tail_degree + 1 :] = 0
    spans = np.clip(np.arange(len(origins)) - 1, 0, len(knots) - 2)
    first = np.minimum(raw.c[spans].argmax(axis=1), count - 4)
    active = np.take_along_axis(cubics, (first[:, None] + np.arange(4))[:, :, None], axis=1)
    pieces = np.column_stack([np.append(knots, np.inf), origins, first, active.reshape(-1, 16)])
    x, weights = _quadrature(raw, 2)
    bends = raw(x, 2) @ free
    rises = np.diff(raw.c, axis=0)
    slopes = (3 * rises / (raw.t[4:-1] - raw.t[1:-4])[:, None])[rises.any(axis=1)] @ free
    return Basis(raw, free, pieces, bends.T @ (weights[:, None] * bends), slopes)
