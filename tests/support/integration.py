"""Moments and values by brute force, sharing nothing with the product's method.

A cell is halved in exact integer arithmetic until q varies by less than 6 on each piece, and every
piece gets the same 32 nodes in extended precision.
"""

import functools
import math
from fractions import Fraction

import mpmath
import numpy as np
from scipy.special import erfcx

LONG = np.longdouble
ETA_BITS, Z_BITS = 200, 2400
FAR = 46


@functools.cache
def rule():
    """Nodes and weights on [0, 1]."""
    with mpmath.workdps(30):
        nodes, weights = mpmath.gauss_quadrature(32, "legendre01")
        return [np.array([LONG(str(x)) for x in column]) for column in (nodes, weights)]


def extended(integer, fraction_bits):
    dropped = max(integer.bit_length() - 62, 0)
    return np.ldexp(LONG(np.int64(integer >> dropped)), dropped - fraction_bits)


def pieces(start, end, coefficients):
    """Rows of z, width and eta's cubic in a t from 0 to 1, where the integrands are not nothing."""
    z, width = Fraction(start), Fraction(end) - Fraction(start)
    local = (
        sum(math.comb(k, j) * Fraction(coefficients[k]) * z ** (k - j) for k in range(j, 4))
        for j in range(4)
    )
    cubic = [int(term * width**j * 2**ETA_BITS) for j, term in enumerate(local)]
    stack, one = [(int(z * 2**Z_BITS), int(width * 2**Z_BITS), *cubic)], 1 << ETA_BITS
    while stack:
        z, width, e0, e1, e2, e3 = stack.pop()
        swing = abs(e1) + abs(e2) + abs(e3)
        if abs(e0) - swing > FAR * one:
            if e0 < 0:
                continue
            e0, e1, e2, e3, swing = FAR * one, 0, 0, 0, 0
        z_rise = width * (abs(z) + width + (1 << Z_BITS)) >> 2 * Z_BITS - ETA_BITS
        if (swing * (abs(e0) + swing + 4 * one) >> ETA_BITS) + z_rise < 6 * one:
            terms = (extended(term, ETA_BITS) for term in (e0, e1, e2, e3))
            yield extended(z, Z_BITS), extended(width, Z_BITS), *terms
            continue
        width, e1, e2, e3 = width >> 1, e1 >> 1, e2 >> 2, e3 >> 3
        stack.append((z, width, e0, e1, e2, e3))
        stack.append((z + width, width, e0 + e1 + e2 + e3, e1 + 2 * e2 + 3 * e3, e2 + 3 * e3, e3))


@functools.cache
def integrated(cell):
    """M_0 to M_24, A_0 to A_24, and V."""
    left, right = max(cell[0], -FAR), min(cell[1], FAR)
    halves = [(left, min(right, 0)), (max(left, 0), right)]
    rows = [row for start, end in halves if start < end for row in pieces(start, end, cell[2:])]
    start, width, e0, e1, e2, e3 = np.array(rows, LONG).reshape(-1, 6).T[:, :, None]
    t, weights = rule()
    z, eta = start + width * t, e0 + t * (e1 + t * (e2 + t * e3))
    normal, damping = width * weights * np.exp(-z * z / 2), np.exp(-eta * eta / 2)
    tail = damping * erfcx(abs(eta).astype(float) / math.sqrt(2)) / 2
    value = (normal * np.where(eta > 0, 1 - tail, tail)).sum() / np.sqrt(2 * LONG(np.pi))
    term, moments, scales = normal * damping, [], []
    for _ in range(25):
        moments.append(term.sum())
        scales.append(abs(term).sum())
        term = term * z
    return np.array(moments), np.array(scales), value
