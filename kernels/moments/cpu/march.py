"""Covers an interval with panels, each as wide as the error bound lets it be."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tailrace.kernels.moments.cpu.panel import Panel
from tailrace.kernels.moments.cpu.special import greater, lesser
from tailrace.kernels.moments.rule import MAX_PAIRS
from tailrace.kernels.runtime.jit import subroutine


class Curve(NamedTuple):
    """How a march moves along eta. `march.cuh` explains the three functions.

    Each first takes what defines eta. A position is whatever the curve makes it.
    """

    begin: Callable[[Any, float, float], Any]
    ahead: Callable[[Any, Any, float], Panel]
    advance: Callable[[Any, Any, Panel], tuple[Any, bool]]


def marcher(
    curve: Curve, pairs_for: Callable[..., int], add: Callable[..., None]
) -> Callable[..., bool]:
    begin, ahead, advance = curve

    @subroutine
    def march(eta: Any, sums: Any, left: float, right: float, outset: tuple[float, float]) -> bool:
        """Adds the interval's panels to `sums`. Returns False if the curve cannot be resolved."""
        start = outset[0]
        for end in (right, left):
            if end == start:
                continue
            position, stride, goes_on = begin(eta, start, end), outset[1], True
            while goes_on:
                panel = ahead(eta, position, stride)
                pairs, width = pairs_for(eta, sums, panel), abs(panel.step)
                if not width > 0:
                    return False
                if pairs > MAX_PAIRS:
                    stride = 0.5 * lesser(stride, width)
                    continue
                if pairs:
                    add(eta, position, sums, panel, pairs)
                position, goes_on = advance(eta, position, panel)
                growth = 1.25 if pairs > MAX_PAIRS // 2 else 2.0 if pairs else 16.0
                stride = greater(stride, width * growth)
        return True

    return march
