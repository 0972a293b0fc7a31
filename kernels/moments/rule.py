"""The quadrature rules and the constants of their error bound, for the CUDA and the CPU code alike.

docs/moments.md derives the bound.
"""

from __future__ import annotations

import enum
import functools
import math
from decimal import Context, Decimal, localcontext

import numpy as np
from numpy.typing import NDArray

MAX_DEGREE = 24

# Beyond this, z^24 exp(-z^2 / 2) is below the smallest float64.
REACH = 42.0
# Sums are kept at 2^SCALE_BITS times their value, so that a density does not underflow before z^k
# multiplies it.
SCALE_BITS = 600
UNSCALE = 2.0**-SCALE_BITS
LOG_2, LOG_2_LOW = math.log(2), 2.3190468138462996e-17
LOG2_E = 1 / LOG_2
LOG_SCALE = SCALE_BITS * LOG_2
LARGEST_Q = 1100.0  # exp(-q) underflows soon after this, even scaled

# A rule has an even number of nodes. A cell that needs at most EASY_PAIRS pairs is one panel.
EASY_PAIRS = 10
MAX_PAIRS = 24

# A panel's error may be this share of its own A_k, or that share of the A_k found so far.
LOG_OWN_TOLERANCE = math.log(1e-13)
LOG_SHARED_TOLERANCE = math.log(1e-15)
LOG_UNDERFLOW = -760.0

# The Bernstein ellipses on which the bound is tried. N nodes err by at most
# exp(LOG_GAUSS_FACTOR - 2 (N - 1) LOG_RHO) times the integrand's largest modulus there.
_RHOS = (3.0, 8.0)
SEMI_AXES = tuple((rho + 1 / rho) / 2 for rho in _RHOS)
LOG_GAUSS_FACTORS = tuple(math.log(64 / 15 / (rho**2 - 1)) for rho in _RHOS)
PAIRS_PER_LOG = tuple(1 / (4 * math.log(rho)) for rho in _RHOS)

# The first panel of a march is sized for q to rise by about this much.
FIRST_RISE = 16.0
OUTSET_ROUNDS = 6
# With terms of eta up to this size, twice float64's precision is enough to recentre it.
COMPENSATED_SIZE = 2.0**40
# From here up, Phi(eta) is 1 to within 1.2e-19.
SATURATED_ETA = 9.0

# The integer format of `exact_curve.cuh`: it spans 2^-120 to 2^1049.
DIGIT_BITS = 30
DIGITS = 39
FRACTION_DIGITS = 4

# Interpolants at Chebyshev points, highest power first, both good to 5e-16:
# 2^x on [-1/2, 1/2], and (x + 5) exp(x^2 / 2) Phi(-x) on [0, 60] in (x - 5) / (x + 5).
EXP2_TERMS = (
    *(7.072585949269223e-09, 1.0208690299958306e-07, 1.321544258792169e-06),
    *(1.5252657260200837e-05, 0.0001540353044173605, 0.0013333558230164974),
    *(0.009618129107606888, 0.05550410866444772, 0.24022650695910097, 0.69314718055995, 1.0),
)
TAIL_PIVOT = 5.0
TAIL_TERMS = (
    *(3.7699927001939045e-09, -4.096842731461861e-09, -5.3209459153383606e-08),
    *(3.609736472330413e-08, 4.1424171914451666e-07, -3.3309102582775526e-07),
    *(-2.7533491616192653e-06, 3.98011418140727e-06, 1.6672982164014783e-05),
    *(-4.9762954744021766e-05, -5.937305937604935e-05, 0.0005448991878932599),
    *(-0.0007978699311726628, -0.0029933767987634498, 0.02079506686159244),
    *(-0.0691186387034412, 0.16502036616672094, -0.3135331566714233),
    *(0.49530561597006145, -0.6653825028900554, 0.7691930497500626),
)
OVER_TWO_PI = 1 / (2 * math.pi)
PHI_AT_0 = math.sqrt(OVER_TWO_PI)


class Status(enum.IntEnum):
    """The status of one cell's moments. docs/moments.md explains each."""

    OK = 0
    INVALID_INTERVAL = 1
    NON_AFFINE_INFINITE_INTERVAL = 2
    NON_FINITE_COEFFICIENT = 3
    NON_FINITE_EVALUATION = 4


class Branch(enum.IntEnum):
    AFFINE = 0
    NON_AFFINE_FINITE = 1
    AFFINE_TAIL = 2


@functools.cache
def gauss_legendre(pairs: int) -> NDArray[np.float64]:
    """Returns the positive nodes, each with log2 of its weight on an interval of length 1."""
    count, rows = 2 * pairs, []
    # NumPy's weights are off by up to 1e-13, so its nodes only start Newton's method.
    with localcontext(Context(prec=30)):
        for start in np.polynomial.legendre.leggauss(count)[0][pairs:]:
            node = Decimal(start)
            for _ in range(2):
                before, value = Decimal(1), node
                for n in range(2, count + 1):
                    before, value = value, ((2 * n - 1) * node * value - (n - 1) * before) / n
                slope = count * (before - node * value) / (1 - node * node)
                node -= value / slope
            rows.append((float(node), -math.log2((1 - node * node) * slope * slope)))
    return np.array(rows)
