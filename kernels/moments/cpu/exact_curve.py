"""A cell's eta, however large its terms, carried along in long fixed-point numbers.

The curve's state is its cubic and `new_terms()`, which holds eta about z and the length left.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.moments.cpu.lanes import fma
from tailrace.kernels.moments.cpu.march import Curve
from tailrace.kernels.moments.cpu.panel import (
    Cubic,
    Panel,
    Precise,
    exact_sum,
    make_panel,
    stretched,
    times,
)
from tailrace.kernels.moments.cpu.special import lesser
from tailrace.kernels.moments.rule import DIGIT_BITS, DIGITS, FRACTION_DIGITS
from tailrace.kernels.runtime.jit import subroutine

Terms: TypeAlias = NDArray[np.int64]
Position: TypeAlias = tuple[Precise, Cubic, float]  # z, eta about it over 2^64, the length left

_LENGTH, _ONE = 4, 5
_MAGNIFIED = 2.0**1000


def new_terms() -> Terms:
    terms = np.zeros((_ONE + 1, DIGITS), np.int64)
    terms[_ONE, FRACTION_DIGITS] = 1
    return terms


@subroutine
def _add_product(terms: Terms, target: int, source: int, factor: float) -> None:
    while factor != 0:
        place = (math.frexp(factor)[1] - 1) // DIGIT_BITS
        digit = int(math.ldexp(factor, -place * DIGIT_BITS))
        factor -= math.ldexp(float(digit), place * DIGIT_BITS)
        carry = 0
        for i in range(max(place, 0), DIGITS):
            product = digit * terms[source, i - place] if i - place < DIGITS else 0
            exact = terms[target, i] + carry + product
            carry = (exact + (1 << DIGIT_BITS - 1)) >> DIGIT_BITS
            terms[target, i] = exact - (carry << DIGIT_BITS)


@subroutine
def _reduced(terms: Terms, row: int) -> float:
    value, place = 0.0, 2.0 ** (-64 - FRACTION_DIGITS * DIGIT_BITS)
    for i in range(DIGITS):
        value, place = fma(terms[row, i], place, value), place * (1 << DIGIT_BITS)
    return value


@subroutine
def _move(terms: Terms, z: Precise, step: float) -> Position:
    for lowest in range(3):
        for j in range(2, lowest - 1, -1):
            _add_product(terms, j, j + 1, step)
    _add_product(terms, _LENGTH, _ONE, -step * _MAGNIFIED)
    high, low = exact_sum(z[0], step)
    reduced = _reduced(terms, 0), _reduced(terms, 1), _reduced(terms, 2), _reduced(terms, 3)
    return exact_sum(high, low + z[1]), reduced, _reduced(terms, _LENGTH) * (2.0**64 / _MAGNIFIED)


@subroutine
def _begin(eta: tuple[Cubic, Terms], start: float, end: float) -> Position:
    cubic, terms = eta
    for row in range(_ONE):
        for i in range(DIGITS):
            terms[row, i] = 0
        _add_product(terms, row, _ONE, end * _MAGNIFIED if row == _LENGTH else cubic[row])
    return _move(terms, (0.0, 0.0), start)


@subroutine
def _ahead(eta: Any, position: Position, stride: float) -> Panel:
    z, reduced, left_over = position
    step = math.copysign(lesser(stride, abs(left_over)), left_over)
    by = 2.0**64 if abs(reduced[0]) < 2.0**200 else 1.0
    return make_panel(z, step, times(stretched(reduced, step), by), 0.0)


@subroutine
def _advance(eta: tuple[Cubic, Terms], position: Position, panel: Panel) -> tuple[Position, bool]:
    return _move(eta[1], position[0], panel.step), panel.step != position[2]


EXACT = Curve(_begin, _ahead, _advance)
