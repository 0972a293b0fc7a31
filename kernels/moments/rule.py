"""The quadrature rule and the constants of its error bound, for the CUDA and the CPU code alike."""

from __future__ import annotations

import enum
import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_DEGREE = 24

# Beyond this, z^24 exp(-z^2 / 2) is below the smallest float64.
REACH = 42.0
# Sums are kept at this scale, so that exp(-q) does not underflow before z^k multiplies it.
SCALE = 2.0**200
# A cell is halved at most once per bit of a float64.
MAX_HALVINGS = 53

# The error bound looks at the integrand on the Bernstein ellipse with this sum of semi-axes.
_RHO = 6.0
SEMI_AXIS = (_RHO + 1 / _RHO) / 2
LOG_SEMI_AXIS = math.log(SEMI_AXIS)
_PANEL_TOLERANCE = 1e-13
# A panel is skipped if it is this small beside another one, or small enough to underflow.
LOG_NEGLIGIBLE = math.log(1e-16)
LOG_UNDERFLOW = -760.0


class Status(enum.IntEnum):
    OK = 0
    INVALID_INTERVAL = 1
    NON_AFFINE_INFINITE_INTERVAL = 2
    NON_FINITE_COEFFICIENT = 3
    NON_FINITE_EVALUATION = 4


class Branch(enum.IntEnum):
    AFFINE = 0
    NON_AFFINE_FINITE = 1
    AFFINE_TAIL = 2


class Rule(NamedTuple):
    """The positive half of a Gauss-Legendre rule, and how much variation it can take."""

    nodes: NDArray[np.float64]
    weights: NDArray[np.float64]
    budget: float


@functools.cache
def rule_for(max_degree: int) -> Rule:
    count = 16 if max_degree <= 12 else 20
    nodes, weights = np.polynomial.legendre.leggauss(count)
    gauss_error = 64 / 15 * _RHO ** (2 - 2 * count) / (_RHO**2 - 1)
    budget = math.log(_PANEL_TOLERANCE / (gauss_error * (max_degree + 1)))
    return Rule(nodes[count // 2 :].copy(), weights[count // 2 :].copy(), budget)
