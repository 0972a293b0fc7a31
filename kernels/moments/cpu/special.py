"""The exponential and the normal tail, for floats and for lanes."""

from __future__ import annotations

from typing import Any

from tailrace.kernels.moments.cpu.lanes import Lanes, add_to_exponent, bits_of, fma, if_above
from tailrace.kernels.moments.rule import EXP2_TERMS, LOG_2, SCALE_BITS, TAIL_PIVOT, TAIL_TERMS
from tailrace.kernels.runtime.jit import subroutine

_ROUNDER = 1.5 * 2.0**52


@subroutine
def lesser(a: float, b: float) -> float:
    """Returns the lesser, or `b` if either is NaN."""
    return a if a < b else b


@subroutine
def greater(a: float, b: float) -> float:
    return a if a > b else b


@subroutine
def _horner(terms: tuple[float, ...], x: Lanes) -> Lanes:
    value = fma(terms[0], x, terms[1])
    for term in terms[2:]:
        value = fma(value, x, term)
    return value


@subroutine
def two_to(x: Lanes, shift: float) -> Lanes:
    """2^(x + shift), for a whole `shift` and x + shift within [-1021, 1023]."""
    rounded = x + (_ROUNDER + shift)
    return add_to_exponent(_horner(EXP2_TERMS, x - (rounded - (_ROUNDER + shift))), rounded)


@subroutine
def scaled_two_to(x: Lanes) -> Lanes:
    floor = -1000.0 - SCALE_BITS
    return two_to(if_above(x, floor, x, floor), float(SCALE_BITS))


@subroutine
def scaled_tail(x: Lanes) -> Lanes:
    """exp(x^2 / 2) Phi(-x), for x >= 0."""
    inverse = 1.0 / (x + TAIL_PIVOT)
    return _horner(TAIL_TERMS, fma(-2 * TAIL_PIVOT, inverse, 1.0)) * inverse


@subroutine
def rough_log(x: float) -> Any:
    """log(x) to within 0.006, for x >= 0. It is -709 for anything that has underflowed."""
    bits = bits_of(x)
    fraction = (bits & (1 << 52) - 1) * 2.0**-52
    return fma((bits >> 52) - 1023, LOG_2, fraction * fma(fraction, -0.2402, LOG_2 + 0.2402))
