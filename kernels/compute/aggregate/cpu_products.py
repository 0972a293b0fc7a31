"""Sums of products, for variances and correlations, on the CPU. It mirrors `products.cu`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels.compute.aggregate import state
from tailrace.kernels.compute.aggregate.cpu_sums import add_exact, add_floats, lift, rounded, total
from tailrace.kernels.compute.aggregate.state import (
    COUNT,
    DIGIT_BITS,
    DIGITS,
    FIRST_DIGIT,
    FLAGS,
    NUMERATOR_DIGITS,
    PRODUCT_DIGITS,
    TOP,
)
from tailrace.kernels.compute.expressions import vectors
from tailrace.kernels.runtime import jit
from tailrace.kernels.runtime.device import Ints

_PLACES = PRODUCT_DIGITS + 2
_MASK = (1 << DIGIT_BITS) - 1
_BATCH_ROWS = 1 << 14
_entry_point = jit.entry_point(Path(__file__).parent)


def add_products(groups: Ints, first: pa.Array, second: pa.Array | None, states: Ints) -> None:
    """Adds the products of two arrays without nulls to the states. A missing `second` means 1."""
    digits = np.empty(PRODUCT_DIGITS, np.int64)
    for start in range(0, len(groups), _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        x = _factors(first[rows])
        y = _factors(pa.array(np.ones(len(x), np.int64)) if second is None else second[rows])
        _add(groups[rows], x, y, digits, states)


def _factors(values: pa.Array) -> Ints:
    """Turns each value into the state of a sum of it alone, whose digits all have one sign."""
    states = np.zeros((len(values), state.WORDS), np.int64)
    if pa.types.is_floating(values.type):
        bits = vectors.raw(values, "f").astype("f8").view("i8")
        add_floats(np.arange(len(values)), bits, states)
        states[:, TOP] = np.maximum(states[:, TOP] - (DIGITS - 1), 0)
    else:
        low, high = vectors.words(values)
        upper = np.array([] if high is None else high, "i8")
        add_exact(np.arange(len(values)), np.array(low), upper, states)
        _with_one_sign(states, np.empty(DIGITS + 2, np.int64))
    return states


@_entry_point
def _with_one_sign(states: Ints, digits: Ints) -> None:
    for i in range(len(states)):
        sign = total(states, i, digits)
        for j in range(DIGITS):
            states[i, FIRST_DIGIT + j] = sign * digits[j]


@_entry_point
def _add(groups: Ints, x: Ints, y: Ints, digits: Ints, states: Ints) -> None:
    """Adds each product to its group. Here, a factor's TOP is the place of its lowest digit."""
    for i in range(len(groups)):
        group, carry, highest = groups[i], 0, -1
        if x[i, FLAGS] or y[i, FLAGS]:
            states[group, FLAGS] = state.HAS_NAN
        for k in range(PRODUCT_DIGITS):
            for j in range(max(k - DIGITS + 1, 0), min(k + 1, DIGITS)):
                carry += x[i, FIRST_DIGIT + j] * y[i, FIRST_DIGIT + k - j]
            sign, size = -1 if carry < 0 else 1, abs(carry)
            digits[k], carry = sign * (size & _MASK), sign * (size >> DIGIT_BITS)
            if digits[k]:
                highest = k
        if highest >= 0:
            dropped = lift(states, group, x[i, TOP] + y[i, TOP] + highest)
            first = PRODUCT_DIGITS - 1 - highest - dropped
            for k in range(max(-first, 0), highest + 1):
                states[group, FIRST_DIGIT + first + k] += digits[k]
        states[group, COUNT] += 1


def finished(sums: list[Ints], form: int, is_sample: bool, exponent: int, divisor: float) -> Any:
    """Computes results from the states of x, y and xy and, for a correlation, of xx and yy."""
    x, y, xy, *squares = sums
    counts = xy[:, COUNT]
    found, exponents = _numerators(x, y, xy)
    with np.errstate(all="ignore"):
        if form == state.AS_CORRELATION:
            (a, of_a), (b, of_b) = _numerators(x, x, squares[0]), _numerators(y, y, squares[1])
            spread, of_spread = _root(a * b, of_a + of_b)
            ratio = np.clip(np.ldexp(found / spread, exponents - of_spread), -1, 1)
            out = np.where(spread > 0, ratio, math.nan)
        else:
            found /= counts.astype("f8") * (counts - is_sample) * divisor
            exponents += exponent
            is_root = form == state.AS_DEVIATION
            out = np.ldexp(*(_root(found, exponents) if is_root else (found, exponents)))
    out[xy[:, FLAGS] != 0] = math.nan
    if form in (state.AS_VARIANCE, state.AS_DEVIATION):
        out[counts == 1] = 0
    return out


def _root(x: Any, exponents: Any) -> tuple[Any, Any]:
    return np.sqrt(np.where(exponents & 1, 2 * x, x)), exponents >> 1


def _numerators(x: Ints, y: Ints, xy: Ints) -> tuple[Any, Any]:
    """Returns n sum(xy) - sum(x) sum(y) as a rounded double, and a power of 2 to scale it by."""
    found, exponents = np.empty(len(x)), np.empty(len(x), np.int32)
    a, b, c = np.empty((3, _PLACES), np.int64)
    places = np.empty((1, FIRST_DIGIT + NUMERATOR_DIGITS), np.int64)
    _subtract(x, y, xy, a, b, c, places, np.empty(NUMERATOR_DIGITS + 2, np.int64), found, exponents)
    return found, exponents


@_entry_point
def _subtract(
    x: Ints,
    y: Ints,
    xy: Ints,
    a: Ints,
    b: Ints,
    c: Ints,
    places: Ints,
    digits: Ints,
    found: Any,
    exponents: Any,
) -> None:
    for i in range(len(x)):
        sign_of_sums, sign = total(x, i, a) * total(y, i, b), total(xy, i, c)
        of_sums = x[i, TOP] + y[i, TOP] - 2 * (PRODUCT_DIGITS - 1)
        of_products = xy[i, TOP] - (PRODUCT_DIGITS - 1)
        lowest = max(of_sums, of_products + _PLACES + 2 - NUMERATOR_DIGITS)
        places.fill(0)
        for j in range(_PLACES):
            for k in range(2):
                place = of_products + j + k - lowest
                if place >= 0:
                    part = xy[i, COUNT] >> k * DIGIT_BITS & _MASK
                    places[0, FIRST_DIGIT + place] += sign * c[j] * part
            for k in range(_PLACES if a[j] else 0):
                place = of_sums + j + k - lowest
                if place >= 0:
                    places[0, FIRST_DIGIT + place] -= sign_of_sums * a[j] * b[k]
        sign = total(places, 0, digits)
        size, exponent = rounded(digits)
        found[i], exponents[i] = sign * size, exponent + lowest * DIGIT_BITS
