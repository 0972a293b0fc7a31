"""Minimising the penalised loss, and choosing its smoothing parameters on the way.

1. Each pass gives the Fisher information. The Fellner-Schall update chooses the smoothing
   parameters for that quadratic model of the loss, and a scoring step follows.
2. Once they have settled, Newton steps with the exact Hessian finish the fit.

A step keeps the splines' slopes above their bound. Its trial is the next pass, so that a step which
lowers the loss costs one pass in all.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky, solve_triangular
from scipy.optimize import nnls

from tailrace.kernels.errors import DataError
from tailrace.kernels.fit.bases import AT_BOUND, LEAST_SLOPE
from tailrace.kernels.fit.parameters import Parameters
from tailrace.kernels.fit.point import Floats

FIRST_SMOOTHING = 10.0
MAX_SCORING_STEPS = 30
MAX_NEWTON_STEPS = 60
_MAX_HALVINGS = 20
# These apply to the decrement, which is twice the fall in the loss that a step promises.
_ROUGH_TOLERANCE, _TOLERANCE = 1e-2, 1e-9
_LEAST_FALL, _ROUNDING = 1e-4, 1e-12
# A smaller change in degrees of freedom is ignored, or a flat criterion would never settle.
_DEAD_BAND = 0.05
_SMOOTHING_RANGE, _SMOOTHING_STRIDE = (1e-4, 1e8), 30
_MIXED_SHARES, _STIFFNESSES = (0, 0.03, 0.1, 0.3, 0.6), (0, 10, 1000)
_UPDATES, _UNDAMPED_STEPS = 100, 5


class Pass(NamedTuple):
    """The loss and its derivatives at some free parameters, without the penalty."""

    free: Floats
    loss: float
    gradient: Floats
    matrix: Floats  # the Hessian or the Fisher information
    spread: tuple[float, float]  # the mean and the standard deviation of a + b z over the rows
    failure: str  # why some rows are missing from it, if any are


class Step(NamedTuple):
    """A change of the free parameters, and twice the fall in the loss that it promises."""

    move: Floats
    decrement: float


class Optimum(NamedTuple):
    last: Pass  # the pass at the optimum, with the Fisher information
    smoothing: Floats
    covariance: Floats
    has_settled: bool  # whether the smoothing parameters converged


class Minimiser:
    """Finds the parameters with the least penalised loss, by the method at the top of this file.

    `evaluate(free, is_exact)` makes a pass. The tolerances are in units of `unit`. `watch(loss,
    move, curvature, is_last)` sees each step first, and may raise an error.
    """

    def __init__(
        self,
        parameters: Parameters,
        evaluate: Callable[[Floats, bool], Pass],
        unit: float,
        watch: Callable[[float, Floats, Floats, bool], None] = lambda *_: None,
    ) -> None:
        self._parameters, self._evaluate = parameters, evaluate
        self._unit, self._watch = unit, watch
        self._obstacle = ""  # the last failure that shortened a step

    def minimise(self, at: Pass, smoothing: Floats) -> Optimum:
        """Minimises from the pass `at`, whose matrix must be the Fisher information."""
        try:
            at, information, smoothing, has_settled = self._score(at, smoothing)
            penalty = penalty_matrix(self._parameters, smoothing)
            last = self._evaluate(self._finish(at, penalty, information), False)
            if last.failure:
                raise DataError(f"the fit did not converge: {last.failure}")
            return Optimum(last, smoothing, _inverse(last.matrix + penalty), has_settled)
        except LinAlgError:
            raise self._stuck("the data say nothing about some combination of the terms") from None

    def _score(self, at: Pass, smoothing: Floats) -> tuple[Pass, Floats, Floats, bool]:
        """Takes Fisher scoring steps, while it chooses the smoothing parameters.

        It returns the last pass and information, those parameters, and whether they settled.
        """
        change, damping = np.zeros(len(smoothing)), np.full(len(smoothing), 2)
        for number in range(MAX_SCORING_STEPS):
            wanted, freedom = self._fellner_schall(at, smoothing)
            before, change = change, np.log(wanted / smoothing)
            if number >= _UNDAMPED_STEPS:
                # On few rows the update can swing to and fro, so each turn shortens its steps.
                damping += change * before < 0
                change /= damping
            smoothing = smoothing * np.exp(change)
            penalty = penalty_matrix(self._parameters, smoothing)
            information = at.matrix
            step = self._step(at, penalty, information + penalty)
            self._watch(at.loss, step.move, information + penalty, False)
            is_still = (freedom * abs(change) < _DEAD_BAND).all()
            has_settled = bool(is_still and step.decrement < _ROUGH_TOLERANCE * self._unit)
            at = self._along(at, step, penalty, is_exact=has_settled)
            if has_settled:
                break
        return at, information, smoothing, bool(is_still)

    def _finish(self, at: Pass, penalty: Floats, information: Floats) -> Floats:
        for _ in range(MAX_NEWTON_STEPS):
            curvature = self._definite(at.free, at.matrix + penalty, information + penalty)
            step = self._step(at, penalty, curvature)
            is_last = step.decrement < _TOLERANCE * self._unit
            self._watch(at.loss, step.move, curvature, is_last)
            if is_last:
                return at.free + step.move
            at = self._along(at, step, penalty, is_exact=True)
        raise self._stuck(f"the loss was still falling after {MAX_NEWTON_STEPS} Newton steps")

    def _definite(self, free: Floats, hessian: Floats, information: Floats) -> Floats:
        """Returns the Hessian, changed as little as it takes to make it positive definite.

        At a bound it often bends the wrong way across that bound. Stiffening it there changes no
        step along the bound, and so keeps Newton's pace. Only then is the information mixed in.
        """
        slopes = self._parameters.slopes
        reached = slopes[slopes @ free < LEAST_SLOPE + AT_BOUND]
        variances = (reached @ _inverse(information) * reached).sum(axis=1)
        across = reached.T @ (reached / variances[:, None])
        for share, stiffness in itertools.product(_MIXED_SHARES, _STIFFNESSES):
            candidate: Floats = hessian + share * (information - hessian) + stiffness * across
            with contextlib.suppress(LinAlgError):
                cholesky(candidate)
                return candidate
        return information

    def _step(self, at: Pass, penalty: Floats, curvature: Floats) -> Step:
        """Returns the step to the quadratic model's bounded minimum, found through its dual."""
        slopes, gradient = self._parameters.slopes, at.gradient + penalty @ at.free
        factor = cholesky(curvature, lower=True)
        whitened = solve_triangular(factor, np.column_stack([gradient, slopes.T]), lower=True)
        downhill, normals = -whitened[:, 0], whitened[:, 1:]
        shortfall = LEAST_SLOPE - slopes @ at.free - downhill @ normals
        if (shortfall > 0).any():
            target = np.append(np.zeros(len(gradient)), 1)
            dual = nnls(np.vstack([normals, shortfall]), target, maxiter=100 * len(slopes))[0]
            if not (room := 1 - shortfall @ dual) > 0:
                raise self._stuck("rounding hides the step that keeps the risk monotone")
            downhill = downhill + normals @ dual / room
        move = solve_triangular(factor, downhill, lower=True, trans="T")
        return Step(move, float(-gradient @ move))

    def _along(self, at: Pass, step: Step, penalty: Floats, is_exact: bool) -> Pass:
        start = at.loss + at.free @ penalty @ at.free / 2
        for share in 0.5 ** np.arange(_MAX_HALVINGS):
            trial = self._evaluate(at.free + share * step.move, is_exact)
            self._obstacle = trial.failure or self._obstacle
            fall = start - trial.loss - trial.free @ penalty @ trial.free / 2
            if (
                not trial.failure
                and fall >= _LEAST_FALL * share * step.decrement - _ROUNDING * start
            ):
                return trial
        raise self._stuck("no step lowers the loss")

    def _fellner_schall(self, at: Pass, start: Floats) -> tuple[Floats, Floats]:
        """Returns new smoothing parameters, and the degrees of freedom that they leave."""
        penalised, smoothing, freedom = self._parameters.penalised, start, np.zeros(len(start))
        # A smooth term's penalty leaves its line alone.
        ranks = np.array([group.size - bool(group.term) for group, _ in penalised])
        for _ in range(_UPDATES if penalised else 0):
            covariance = _inverse(at.matrix + penalty_matrix(self._parameters, smoothing))
            best = covariance @ (at.matrix @ at.free - at.gradient)
            freedom = ranks - lost_freedom(self._parameters, smoothing, covariance)
            roughness = np.array(
                [best[g.places] @ b.penalty @ best[g.places] for g, b in penalised]
            )
            wanted = freedom / roughness.clip(1e-200)
            wanted = wanted.clip(start / _SMOOTHING_STRIDE, start * _SMOOTHING_STRIDE)
            moves = abs(smoothing * roughness - freedom) > _DEAD_BAND
            before = smoothing
            smoothing = np.where(moves, wanted.clip(*_SMOOTHING_RANGE), smoothing)
            if (before == smoothing).all():
                break
        return smoothing, freedom

    def _stuck(self, cause: str) -> DataError:
        obstacle = f"; on the way, {self._obstacle}" if self._obstacle else ""
        return DataError(f"the fit did not converge: {cause}{obstacle}")


def penalty_matrix(parameters: Parameters, smoothing: Floats) -> Floats:
    matrix = np.zeros((parameters.size, parameters.size))
    for (group, basis), weight in zip(parameters.penalised, smoothing, strict=True):
        matrix[group.places, group.places] = weight * basis.penalty
    return matrix


def lost_freedom(parameters: Parameters, smoothing: Floats, covariance: Floats) -> Floats:
    """Returns the degrees of freedom that each penalty takes away."""
    traces = [(covariance[g.places, g.places] * b.penalty).sum() for g, b in parameters.penalised]
    return np.asarray(smoothing * traces)


def _inverse(matrix: Floats) -> Floats:
    inverse: Floats = cho_solve((cholesky(matrix, lower=True), True), np.eye(len(matrix)))
    return (inverse + inverse.T) / 2
