"""Exact sums on the CPU. It mirrors `sums.cu`: the states can differ, but never the results."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from tailrace.kernels.compute.aggregate.state import (
    COUNT,
    DIGIT_BITS,
    DIGITS,
    FIRST_DIGIT,
    FLAGS,
    HAS_INFINITY,
    HAS_NAN,
    HAS_NEGATIVE_INFINITY,
    LOWEST_EXPONENT,
    TOP,
)
from tailrace.kernels.compute.intrinsics import leading_zeros, prefetch_group
from tailrace.kernels.runtime import jit
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import subroutine

PLACES = DIGITS + 2
_MASK = (1 << DIGIT_BITS) - 1
_entry_point = jit.entry_point(Path(__file__).parent)


@_entry_point
def add_exact(groups: Ints, low: Ints, high: Ints, states: Ints) -> None:
    """Adds two's complement values of 128 bits or, if `high` is empty, of 64."""
    for i in range(len(groups)):
        prefetch_group(states, groups, i)
        x, upper, group = low[i], high[i] if len(high) else low[i] >> 63, groups[i]
        states[group, COUNT] += 1
        states[group, FIRST_DIGIT] += x & _MASK
        states[group, FIRST_DIGIT + 1] += x >> 26 & _MASK
        states[group, FIRST_DIGIT + 2] += (x >> 52 & 0xFFF | upper << 12) & _MASK
        states[group, FIRST_DIGIT + 3] += upper >> 14 & _MASK
        states[group, FIRST_DIGIT + 4] += upper >> 40


@subroutine
def lift(states: Ints, group: int, top: int) -> int:
    """Makes room for digits up to `top`. Returns how many low digits such a term must drop.

    Call it before the term is added to the state's count.
    """
    rise: int = top - states[group, TOP]
    states[group, TOP] += max(rise, 0)
    # A state without values has nothing to move. One test for both is seldom mispredicted.
    if rise * states[group, COUNT] > 0:
        words = states.shape[1]
        for word in range(FIRST_DIGIT, words):
            states[group, word] = states[group, word + rise] if word + rise < words else 0
    return max(-rise, 0)


@_entry_point
def add_floats(groups: Ints, bits: Ints, states: Ints) -> None:
    for i in range(len(groups)):
        prefetch_group(states, groups, i)
        group, biased, fraction = groups[i], bits[i] >> 52 & 0x7FF, bits[i] & (1 << 52) - 1
        if biased == 0x7FF:
            infinity = HAS_NEGATIVE_INFINITY if bits[i] < 0 else HAS_INFINITY
            states[group, FLAGS] |= HAS_NAN if fraction else infinity
        elif biased or fraction:
            exponent = max(biased - 1, 0)
            place, shift = exponent // DIGIT_BITS, exponent % DIGIT_BITS
            size, sign = fraction | (biased != 0) << 52, -1 if bits[i] < 0 else 1
            first = DIGITS - 3 - lift(states, group, place + DIGITS - 1)
            digits = size << shift, size >> DIGIT_BITS - shift, size >> 2 * DIGIT_BITS - shift
            for j in range(3):
                if first + j >= 0:
                    states[group, FIRST_DIGIT + first + j] += sign * (digits[j] & _MASK)
        else:
            states[group, TOP] = max(states[group, TOP], DIGITS - 1)
        states[group, COUNT] += 1


@_entry_point
def add_states(groups: Ints, terms: Ints, states: Ints) -> None:
    for i in range(len(groups)):
        prefetch_group(states, groups, i)
        group = groups[i]
        if terms.shape[1] > 1:
            states[group, FLAGS] |= terms[i, FLAGS]
            dropped = lift(states, group, terms[i, TOP])
            for j in range(dropped, terms.shape[1] - FIRST_DIGIT):
                states[group, FIRST_DIGIT + j - dropped] += terms[i, FIRST_DIGIT + j]
        states[group, COUNT] += terms[i, COUNT]


@subroutine
def _carry(states: Ints, i: int, sign: int, digits: Ints) -> int:
    carry = 0
    for j in range(len(digits)):
        carry += sign * states[i, FIRST_DIGIT + j] if j < len(digits) - 2 else 0
        digits[j], carry = carry & _MASK, carry >> DIGIT_BITS
    return carry


@subroutine
def total(states: Ints, i: int, digits: Ints) -> int:
    """Carries a state into `digits`, which has two more places, and returns its sign."""
    if _carry(states, i, 1, digits) >= 0:
        return 1
    _carry(states, i, -1, digits)
    return -1


@subroutine
def rounded(digits: Ints) -> tuple[float, int]:
    """Returns the digits' value as a double, rounded once, and a power of 2 to scale it by."""
    bits = rest = exponent = 0
    for j in range(len(digits) - 1, -1, -1):
        room = min(leading_zeros(bits) - 1, DIGIT_BITS)
        left_out = DIGIT_BITS - room
        bits = bits << room | digits[j] >> left_out
        rest |= digits[j] & (1 << left_out) - 1
        exponent += left_out
    return float(bits | (rest != 0)), exponent


@_entry_point
def as_doubles(states: Ints, are_floats: bool, divisor: float, digits: Ints, out: Any) -> None:
    for i in range(len(states)):
        sign, flags = total(states, i, digits), states[i, FLAGS]
        x, exponent = rounded(digits)
        x *= sign
        if are_floats:
            exponent += (states[i, TOP] - (DIGITS - 1)) * DIGIT_BITS + LOWEST_EXPONENT
        if divisor and states[i, COUNT]:
            x /= states[i, COUNT] * divisor
        if flags in (HAS_INFINITY, HAS_NEGATIVE_INFINITY):
            out[i] = math.inf if flags == HAS_INFINITY else -math.inf
        else:
            out[i] = math.nan if flags else math.ldexp(x, exponent)


@_entry_point
def as_wide(states: Ints, digits: Ints, out: Ints) -> bool:
    """Writes each sum as a low and a high word. Returns False if one needs over 128 bits."""
    for i in range(len(states)):
        sign = total(states, i, digits)
        if digits[6] or digits[5] or digits[4] >> 23:
            return False
        low = digits[0] | digits[1] << 26 | digits[2] << 52
        high = digits[2] >> 12 | digits[3] << 14 | digits[4] << 40
        out[i, 0], out[i, 1] = (low, high) if sign > 0 else (-low, ~high + (low == 0))
    return True
