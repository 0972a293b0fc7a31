"""Splines as tables of pieces that cover the whole line."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.errors import UsageError

# The columns of a table, as in `Piece` of `row.cuh`. A piece is the cubic in x - origin whose
# coefficients start at CUBIC, lowest power first. JUMP is how far it starts above the one before.
LOWER, UPPER, ORIGIN, JUMP, CUBIC = range(5)
# A smaller jump, beside the spline's size, is the rounding of a continuous spline's coefficients.
_ROUNDING = 1e-14


class Spline(NamedTuple):
    """A piecewise cubic, with a row of `pieces` for each interval and for both tails."""

    pieces: NDArray[np.float64]
    bound: float  # an upper bound on its absolute value

    @property
    def has_jumps(self) -> bool:
        return bool(self.pieces[:, JUMP].any())


def as_spline(given: Any, name: str) -> Spline:
    """Converts a BSpline, anything with a PPoly's `x` and `c`, a mapping of those two, or None."""
    if given is None:
        return Spline(np.array([[-np.inf, np.inf, 0, 0, 0, 0, 0, 0]]), 0.0)
    knots, cubics = _checked(*spline_parts(given, name), name)
    origins, ends = knots[:-1], knots[1:]
    lower, upper = np.minimum(origins, ends), np.maximum(origins, ends)
    kept = np.flatnonzero(lower < upper)[:: 1 if knots[0] < knots[-1] else -1]
    lower, upper, origins, cubics = lower[kept], upper[kept], origins[kept], cubics[:, kept]
    value = np.polynomial.polynomial.polyval
    with np.errstate(all="ignore"):
        first, last = (value(x - origins, cubics, tensor=False) for x in (lower, upper))
        bound = float(value(upper - lower, abs(cubics), tensor=False).max())
    if not np.isfinite(bound):
        raise UsageError(f"{name} overflows between its knots")
    jumps = np.append(0, first[1:] - last[:-1])
    jumps[abs(jumps) <= _ROUNDING * bound] = 0
    pieces = np.vstack(
        [
            (-np.inf, lower[0], 0, 0, first[0], 0, 0, 0),
            np.column_stack([lower, upper, origins, jumps, cubics.T]),
            (upper[-1], np.inf, 0, 0, last[-1], 0, 0, 0),
        ]
    )
    return Spline(np.ascontiguousarray(pieces), bound)


def spline_parts(given: Any, name: str) -> tuple[Any, Any]:
    if isinstance(given, Mapping) and set(given) == {"knots", "coefficients"}:
        return given["knots"], given["coefficients"]
    if is_a(given, "BSpline"):
        return _base_pieces(given)
    if is_a(given, "BPoly"):
        raise UsageError(f"{name} is in the Bernstein basis; use PPoly.from_bernstein_basis")
    if not (hasattr(given, "x") and hasattr(given, "c")):
        raise UsageError(
            f"{name} must be a BSpline or PPoly of scipy.interpolate, have a PPoly's x and c, or "
            f"be a mapping of just knots and coefficients; got a {type(given).__name__}"
        )
    return given.x, given.c


def is_a(given: Any, name: str) -> bool:
    """Tests an object's class by its name, which spares importing SciPy."""
    return any(kind.__name__ == name for kind in type(given).__mro__)


def _base_pieces(spline: Any) -> tuple[Any, Any]:
    """Returns a B-spline's pieces between its knots k and n, the only place where it is defined.

    `PPoly.from_spline` would keep the pieces outside too.
    """
    degree = spline.k
    knots = np.unique(spline.t[degree : len(spline.t) - degree])
    terms = [spline(knots[:-1], power) / math.factorial(power) for power in range(degree + 1)]
    return knots, np.array(terms[::-1])


def _checked(x: Any, c: Any, name: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns the knots, and the coefficients as [4, piece] with the lowest power first."""
    knots, terms = _reals(x, f"{name}'s knots"), _reals(c, f"{name}'s coefficients")
    if knots.ndim != 1 or len(knots) < 2 or knots[0] == knots[-1]:
        raise UsageError(f"{name}'s knots must be a list of at least two different numbers")
    if (knots[1:] < knots[:-1]).any() and (knots[1:] > knots[:-1]).any():
        raise UsageError(f"{name}'s knots must be in order")
    if terms.ndim != 2 or terms.shape[1] != len(knots) - 1 or not len(terms):
        raise UsageError(
            f"{name}'s coefficients must have a row for each power, highest first, and a column "
            f"for each of its {len(knots) - 1} intervals; got the shape {list(terms.shape)}"
        )
    if terms[:-4].any():
        raise UsageError(f"{name} must be at most cubic; it has degree {len(terms) - 1}")
    return knots, np.pad(terms[::-1][:4], ((0, max(4 - len(terms), 0)), (0, 0)))


def _reals(values: Any, name: str) -> NDArray[np.float64]:
    try:
        array = np.asarray(values)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"{name} must be a rectangular array on the host: {error}") from None
    if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise UsageError(f"{name} must be finite real numbers")
    return array.astype(np.float64)
