"""A whole fit, as the driver sees it: a series of visits to rows that stay where they are.

1. A survey finds the columns' ranges and levels, and a second visit encodes the rows.
2. The rigid model, which has no splines and so needs no moments, gives the start, shows any
   separation, and places the link deviation's knots.
3. The whole model is fitted from there.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy.special import ndtri

import tailrace
from tailrace.kernels.errors import DataError
from tailrace.kernels.fit import diagnosis, newton
from tailrace.kernels.fit.fitted import Fitted, Smoothing
from tailrace.kernels.fit.formula import Formula
from tailrace.kernels.fit.limits import MAX_PASSES, Total
from tailrace.kernels.fit.newton import FIRST_SMOOTHING, Minimiser, Optimum, Pass
from tailrace.kernels.fit.parameters import Parameters
from tailrace.kernels.fit.passes import fit_pass
from tailrace.kernels.fit.point import Floats
from tailrace.kernels.fit.sample import Rows, Sample


class Estimation:
    """One fit of a formula to some rows."""

    def __init__(self, rows: Rows, formula: Formula) -> None:
        self._rows, self._formula, self._passes = rows, formula, 0
        self._sample = Sample(rows, formula)
        # Light weights make the loss small, and the tolerances follow it.
        self._unit = min(self._sample.mean_weight, 1.0)

    def fit(self) -> Fitted:
        try:
            return self._fit_from(Parameters(self._sample.rigid_structure()))
        except DataError as error:
            if not self._sample.suspicions:
                raise
            raise DataError(". ".join([str(error), *self._sample.suspicions])) from None

    def _fit_from(self, parameters: Parameters) -> Fitted:
        formula = self._formula
        optimum = self._fit_rigid(parameters)
        if formula.score_warp or formula.link_deviation or formula.is_empirical:
            slope = optimum.last.free[parameters.labels.index(("slope", "(intercept)"))]
            whole = self._sample.whole_structure(parameters.structure, slope, *optimum.last.spread)
            parameters = Parameters(whole)
            optimum = self._fit_whole(parameters, optimum)
        if not optimum.has_settled:
            self._rows.warn(
                "the fit did not converge: its smoothing parameters were still moving after "
                f"{newton.MAX_SCORING_STEPS} steps. The estimates are those for their last values; "
                "fewer knots may help"
            )
        return self._fitted(parameters, optimum)

    def evaluate(self, parameters: Parameters, free: Floats, is_exact: bool) -> Pass:
        if self._passes >= MAX_PASSES:
            raise DataError(f"the fit did not converge in {MAX_PASSES} passes; look for outliers")
        scale = self._sample.weight_scale
        visit = functools.partial(fit_pass, parameters.point(free), is_exact, scale)
        sums = self._rows.visit(visit).values
        mean, square = sums[[Total.INDEX, Total.INDEX_SQUARED]] / self._sample.scaled_weight
        spread = float(mean), math.sqrt(max(square - mean * mean, 0))
        loss, failure = float(sums[Total.LOSS] * scale), diagnosis.failure(sums)
        self._passes += 1
        stage = "whole" if parameters.curves or parameters.structure.grid else "rigid"
        outcome = "some rows failed" if failure else f"log-likelihood {-loss:,.3f}"
        self._rows.show(f"Pass {self._passes}, of the {stage} model: {outcome}")
        return Pass(free, loss, *parameters.derivatives(sums * scale), spread, failure)

    def _fit_rigid(self, parameters: Parameters) -> Optimum:
        sample, start = self._sample, np.zeros(parameters.size)
        start[0] = ndtri(np.clip(sample.mean(self._formula.outcome), 1e-9, 1 - 1e-9))
        for block, _, _, term, _ in parameters.groups:
            if term and term.kind == "offset":
                start[parameters.labels.index((block, "(intercept)"))] -= sample.mean(term.column)
        at = self._first_pass(parameters, start)
        smoothing = np.full(len(parameters.penalised), FIRST_SMOOTHING)
        # The penalty goes by the weights here, so that neither it nor the data drown the other.
        penalty = newton.penalty_matrix(parameters, smoothing * sample.mean_weight)
        diagnosis.require_independent(parameters, at.matrix + penalty)
        watch = diagnosis.SeparationWatch(parameters, at.matrix, self._unit, sample.lightest)
        evaluate = functools.partial(self.evaluate, parameters)
        return Minimiser(parameters, evaluate, self._unit, watch).minimise(at, smoothing)

    def _fit_whole(self, parameters: Parameters, rigid: Optimum) -> Optimum:
        start = np.pad(rigid.last.free, (0, parameters.size - len(rigid.last.free)))
        smoothing = np.append(rigid.smoothing, [FIRST_SMOOTHING] * len(parameters.curves))
        minimiser = Minimiser(parameters, functools.partial(self.evaluate, parameters), self._unit)
        return minimiser.minimise(self._first_pass(parameters, start), smoothing)

    def _first_pass(self, parameters: Parameters, start: Floats) -> Pass:
        at = self.evaluate(parameters, start, False)
        if at.failure:
            raise DataError(f"the fit cannot start: {at.failure}")
        return at

    def _fitted(self, parameters: Parameters, optimum: Optimum) -> Fitted:
        last, smoothing, covariance, has_settled = optimum
        lost = newton.lost_freedom(parameters, smoothing, covariance)
        terms = [
            Smoothing(
                block=group.block,
                term=group.name,
                parameter=float(smoothing[k]),
                freedom=float(group.size - lost[k]),
                bounds_reached=0 if group.term else basis.bounds_reached(last.free[group.places]),
            )
            for k, (group, basis) in enumerate(parameters.penalised)
        ]
        return Fitted(
            tailrace_version=tailrace.__version__,
            outcome=self._formula.outcome,
            weights=self._formula.weights,
            rows=self._sample.survey.used,
            dropped_rows=self._sample.survey.rows - self._sample.survey.complete,
            passes=self._passes,
            converged=has_settled,
            log_likelihood=-last.loss,
            smoothing=terms,
            structure=parameters.structure,
            parameters=last.free.tolist(),
            covariance=covariance.tolist(),
        )
