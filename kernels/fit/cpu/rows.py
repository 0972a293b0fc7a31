"""The loops over a batch of rows. `index.cuh` and `fit.cu` explain the same steps."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from tailrace.kernels.fit.cpu.cells import (
    Scratch,
    about,
    add_cell,
    cell_at,
    differentiate,
    piece_of,
)
from tailrace.kernels.fit.limits import COARSE_ROUNDER, FINE_ROUNDER, LARGEST_TERM, Kind, Total
from tailrace.kernels.fit.point import (
    CENTRE,
    COLUMN,
    CUBICS,
    FIRST,
    FIRST_PIECE,
    IS_SLOPE,
    KIND,
    ORIGIN,
    SCALE,
    WIDTH,
    Floats,
    Point,
)
from tailrace.kernels.moments.model.limits import MAX_B, MAX_ITERATIONS, MAX_Q, Outcome
from tailrace.kernels.runtime import jit
from tailrace.kernels.runtime.jit import shared_subroutine

entry_point = jit.entry_point(Path(__file__).parent.parent)
_ROOT_TOLERANCE = 1e-8  # of Newton's last step, which squares the error


@entry_point
def expand(point: Point, columns: Floats, design: Floats, indices: Floats) -> None:
    """Fills each row's design, which starts as zeros, and adds its q and b to `indices`."""
    terms, bases = point.terms, point.bases
    for i in range(len(design)):
        at = 0
        for term in terms:
            kind, width = int(term[KIND]), int(term[WIDTH])
            x = (columns[int(term[COLUMN]), i] - term[CENTRE]) / term[SCALE]
            if kind == Kind.INTERCEPT.value:
                x = 1.0
            if kind == Kind.SMOOTH.value:
                piece = piece_of(bases, int(term[FIRST_PIECE]), x)
                for j in range(4):
                    cubic = about(bases, piece, CUBICS + 4 * j, x - bases[piece, ORIGIN])
                    design[i, at + int(bases[piece, FIRST]) + j] = cubic[0]
            elif kind == Kind.CATEGORY.value:
                if x >= 1:
                    design[i, at + int(x) - 1] = 1.0
            elif width:
                design[i, at] = x
            total = x if kind == Kind.OFFSET.value or math.isnan(x) else 0.0
            for j in range(at, at + width):
                total += design[i, j] * point.coefficients[j]
            indices[int(term[IS_SLOPE]), i] += total
            at += width


@entry_point
def solve_on_grid(point: Point, q: Floats, b: Floats, a: Floats, statuses: Any) -> None:
    """Calibrates each row on the grid of scores, starting from `a` and updating it in place.

    It uses Newton's method on the smaller tail's logarithm, inside a shrinking bracket.
    """
    grid = point.grid
    for i in range(len(q)):
        is_near = abs(q[i]) <= MAX_Q and abs(b[i]) <= MAX_B
        statuses[i] = Outcome.NO_ROOT.value if is_near else Outcome.OUT_OF_RANGE.value
        side, target = -1.0 if q[i] > 0 else 1.0, math.erfc(abs(q[i]) / math.sqrt(2))
        leeway = 1 + abs(b[i]) * (max(-grid[0, 0], grid[-1, 0]) + point.warp.bound)
        low, high = q[i] - leeway - point.link.bound, q[i] + leeway + point.link.bound
        for _ in range(MAX_ITERATIONS if is_near else 0):
            if not low < a[i] < high:
                a[i] = 0.5 * (low + high)
            tail = by_a = 0.0
            for k in range(len(grid)):
                cell = cell_at(point, a[i], b[i], grid[k, 0])
                tail += grid[k, 1] * math.erfc(-side * cell.eta[0] / math.sqrt(2))
                by_a += grid[k, 1] * math.exp(-0.5 * cell.eta[0] ** 2) * (1 + cell.w[1])
            gap = side * np.log(tail / target)
            low, high = (a[i], high) if gap < 0 else (low, a[i])
            step = -gap * tail / (by_a * math.sqrt(2 / math.pi))
            a[i] += step
            if abs(step) <= _ROOT_TOLERANCE:
                statuses[i] = Outcome.SOLVED.value
                break


@entry_point
def index_rows(
    point: Point, inputs: Floats, order: int, own: Scratch, e: Floats, first: Floats, second: Floats
) -> None:
    """Finds the index and its derivatives up to `order`, for each (q, b, z, a) in `inputs`."""
    size = len(own.first)
    for i in range(len(e)):
        q, b, z, a = inputs[0, i], inputs[1, i], inputs[2, i], inputs[3, i]
        if size == 2 and not len(point.grid):
            scale = math.sqrt(1 + b * b)
            e[i], first[i, 0], first[i, 1] = a + b * z, scale, z + q * b / scale
            if order == 2:
                second[i, 0, 0], second[i, 1, 0], second[i, 1, 1] = 0.0, b / scale, q / scale**3
            continue
        own.first[:], own.second[:] = 0.0, 0.0
        differentiate(point, q, a, b, order, own)
        cell, a_by, per_a = cell_at(point, a, b, z), first[i], 1 / own.first[0]
        e[i], kappa = cell.eta[0], (1 + cell.w[1]) * per_a
        for r in range(size):
            a_by[r] = -own.first[r] * per_a if r else per_a
            own.first[r] *= -kappa
            for s in range(r + 1):
                own.second[r, s] *= -kappa
        own.moments[:] = 0.0
        own.moments[0] = 1.0
        add_cell(point, cell, b, 0.0, order, own)
        if order == 2:
            _eliminate_intercept(own.second, a_by, second[i])
            second[i, 0, 0] -= kappa * q
        for r in range(size):
            first[i, r] = own.first[r] if r else kappa


@shared_subroutine
def _eliminate_intercept(given: Floats, a_by: Floats, result: Floats) -> None:
    half = 0.5 * given[0, 0]
    for r in range(len(a_by)):
        given[r, 0] = half * a_by[r] + (given[r, 0] if r else 0.0)
        for s in range(r + 1):
            through_a = a_by[r] * given[s, 0] + given[r, 0] * a_by[s]
            result[r, s] = through_a + (given[r, s] if s else 0.0)


@shared_subroutine
def _probit_loss(e: float, sign: float) -> tuple[float, float, float, float]:
    """Returns -log Phi(sign e), its two derivatives in e, and the second's mean over outcomes."""
    x = sign * e
    density, smaller = math.exp(-0.5 * x * x), 0.5 * math.erfc(abs(x) / math.sqrt(2))
    mills = density / (math.sqrt(2 * math.pi) * smaller)
    if abs(x) > 20:  # both would soon underflow, and Laplace's continued fraction is quick here
        mills = abs(x)
        for k in range(12, 0, -1):
            mills = abs(x) + k / mills
    ratio = mills if x < 0 else mills * smaller / (1 - smaller)
    value = 0.5 * x * x + np.log(mills * math.sqrt(2 * math.pi)) if x < 0 else -math.log1p(-smaller)
    return value, -sign * ratio, ratio * (ratio + x), mills * mills * smaller / (1 - smaller)


@entry_point
def add_rows(
    marginal_width: int,
    design: Floats,
    inputs: Floats,
    first: Floats,
    second: Floats,
    terms: Floats,
    sums: Floats,
) -> None:
    """Adds each row's terms to `sums`. `inputs` has a column (e, u, outcome, weight) for each row.

    If `second` is empty, the matrix is the Fisher information and not the Hessian. `sums` has a row
    of coarse parts and a row of fine ones. `terms` is scratch space for one row.
    """
    width, size, is_exact = design.shape[1], first.shape[1], len(second) > 0
    for i in range(len(design)):
        u, weight, t = inputs[1, i], inputs[3, i], first[i]
        value, slope, bend, information = _probit_loss(inputs[0, i], 2 * inputs[2, i] - 1)
        slope, bend = weight * slope, weight * (bend if is_exact else information)
        terms[0], terms[1], terms[2] = weight * value, weight * u, weight * u * u
        at = Total.FIRST_DERIVATIVE.value
        for j in range(width + size - 2):
            r = 0 if j < marginal_width else 1 if j < width else 2 + j - width
            factor = design[i, j] if j < width else 1.0
            terms[at] = slope * t[r] * factor
            at += 1
            for s in range(r + 1):
                entry = (bend * t[r] * t[s] + (slope * second[i, r, s] if is_exact else 0)) * factor
                if s >= 2:
                    terms[at] = entry
                    at += 1
                    continue
                stop = min(width if s else marginal_width, j + 1)
                for k in range(marginal_width if s else 0, stop):
                    terms[at] = entry * design[i, k]
                    at += 1
        fits = True
        for k in range(len(terms)):
            fits &= abs(terms[k]) < LARGEST_TERM
        sums[0, Total.HUGE_ROWS.value] += not fits
        for k in range(len(terms) if fits else 0):
            rounded = (terms[k] + COARSE_ROUNDER) - COARSE_ROUNDER
            sums[0, k] += rounded
            sums[1, k] += ((terms[k] - rounded) + FINE_ROUNDER) - FINE_ROUNDER


@entry_point
def quadratic_forms(matrix: Floats, vectors: Floats, results: Floats) -> None:
    """Computes v' M v for each vector. With BLAS, a row's bits would depend on its place."""
    for i in range(len(vectors)):
        results[i] = 0.0
        for j in range(len(matrix)):
            total = 0.5 * matrix[j, j] * vectors[i, j]
            for k in range(j):
                total += matrix[j, k] * vectors[i, k]
            results[i] += 2 * total * vectors[i, j]
