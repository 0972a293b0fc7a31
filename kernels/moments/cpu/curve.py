"""A cell's eta, recentred by Horner's rule with each rounding error carried along."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tailrace.kernels.moments.cpu.lanes import fma
from tailrace.kernels.moments.cpu.march import Curve
from tailrace.kernels.moments.cpu.panel import (
    Cubic,
    Panel,
    Precise,
    exact_sum,
    make_panel,
    slope_at,
    stretched,
    value_at,
)
from tailrace.kernels.moments.cpu.special import greater, lesser
from tailrace.kernels.moments.rule import COMPENSATED_SIZE, FIRST_RISE, OUTSET_ROUNDS
from tailrace.kernels.runtime.jit import subroutine


@subroutine
def can_follow(eta: Cubic, left: float, right: float) -> Any:
    sizes = abs(eta[0]), abs(eta[1]), abs(eta[2]), abs(eta[3])
    return value_at(sizes, greater(greater(-left, right), 1.0)) <= COMPENSATED_SIZE


@subroutine
def _multiply_add(a: Precise, z: float, c: Precise) -> Precise:
    product = a[0] * z
    high, low = exact_sum(product, c[0])
    return high, fma(a[1], z, fma(a[0], z, -product)) + (low + c[1])


@subroutine
def panel_over(eta: Cubic, z: float, step: float) -> Panel:
    c3 = eta[3], 0.0
    b2 = _multiply_add(c3, z, (eta[2], 0.0))
    a2, b1 = _multiply_add(c3, z, b2), _multiply_add(b2, z, (eta[1], 0.0))
    e1, b0 = _multiply_add(a2, z, b1), _multiply_add(b1, z, (eta[0], 0.0))
    e0, e0_low = exact_sum(b0[0], b0[1])
    entry = e0, e1[0] + e1[1], fma(eta[3], z, a2[0]) + a2[1], eta[3]
    return make_panel((z, 0.0), step, stretched(entry, step), e0_low)


@subroutine
def _begin(eta: Cubic, start: float, end: float) -> tuple[float, float]:
    return start, end


@subroutine
def _ahead(eta: Cubic, position: tuple[float, float], stride: float) -> Panel:
    z, end = position
    step = end - z if abs(end - z) <= stride else (z + math.copysign(stride, end - z)) - z
    return panel_over(eta, z, step)


@subroutine
def _advance(eta: Cubic, position: tuple[float, float], panel: Panel) -> tuple[Any, bool]:
    z, end = position
    return (z + panel.step, end), panel.step != end - z


COMPENSATED = Curve(_begin, _ahead, _advance)


def outset_finder(damping: Callable[[float], float]) -> Callable[..., tuple[float, float]]:
    @subroutine
    def find_outset(cubic: Cubic, left: float, right: float) -> tuple[float, float]:
        """Returns a start near the integrand's highest point, and a first stride."""
        z, gradient, curvature = lesser(greater(0.0, left), right), 0.0, 1.0
        for _ in range(OUTSET_ROUNDS):
            eta = value_at(cubic, z)
            slope = slope_at(cubic, z) if damping(eta) == eta else 0.0
            gradient, curvature = fma(eta, slope, z), fma(slope, slope, 1.0)
            before, z = z, lesser(greater(z - gradient / curvature, left), right)
            gradient = fma(curvature, z - before, gradient)
            if (z - before) ** 2 * curvature < 0.1:
                break
        spread = abs(gradient) + math.sqrt(fma(gradient, gradient, 2 * FIRST_RISE * curvature))
        return z, greater(2 * FIRST_RISE / spread, abs(z) * 2.0**-50)

    return find_outset
