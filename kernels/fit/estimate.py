"""A whole fit, as the driver sees it: a series of visits to rows that stay where they are.

1. A survey finds the columns' ranges and levels, and a second visit encodes the rows.
2. The rigid model, which has no splines and so needs no moments, gives the start, shows any
   separation, and places the link deviation's knots.
3. The whole model is fitted from there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

import tailrace
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import DataError, UsageError
from tailrace.kernels.fit import bases, diagnosis, newton, survey
from tailrace.kernels.fit.evaluate import fit_pass
from tailrace.kernels.fit.fitted import Curve, Fitted, Smoothing, Structure, Term
from tailrace.kernels.fit.formula import Covariate, Formula
from tailrace.kernels.fit.limits import MAX_COLUMNS, Kind, Total
from tailrace.kernels.fit.newton import Minimiser, Optimum, Pass
from tailrace.kernels.fit.parameters import Parameters
from tailrace.kernels.fit.point import Floats

# The link deviation's knots stay apart even if the rigid index hardly varies.
_LEAST_SPREAD = 1e-3


class Rows(Protocol):
    """Partitions on workers, and the person who waits for them."""

    @property
    def schema(self) -> pa.Schema: ...

    def visit(self, function: Callable[[Table], tuple[Table, Any]]) -> Any:
        """Replaces each partition with its function's table, and merges their findings."""

    def show(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...


class Estimation:
    """Making one surveys and encodes the rows. `fit` does the rest."""

    def __init__(self, rows: Rows, formula: Formula) -> None:
        self._rows, self._formula, self._passes = rows, formula, 0
        found = rows.visit(functools.partial(survey.survey, formula))
        self._blocks = marginal, slope = formula.covariates(rows.schema)
        self._survey = found = diagnosis.require_sound(formula, [*marginal, *slope], found)
        self._levels = levels = survey.ordered_levels(found, [*marginal, *slope])
        self._require_fitting_size()
        # A power of two changes no digit of the weights, and brings them below 1.
        heaviest = None if formula.weights is None else found.ranges[formula.weights][1]
        self._weight_scale = math.ldexp(1, min(math.frexp(heaviest)[1], 1023)) if heaviest else 1.0
        smooth = [c.name for c in (*marginal, *slope) if c.kind is Kind.SMOOTH]
        sources = formula.sources(rows.schema)
        encode = functools.partial(
            survey.encode, sources, found, levels, self._weight_scale, smooth
        )
        self._moments: survey.Moments = rows.visit(encode)
        self._weight = float(self._moments.of("weight")[0])
        diagnosis.require_both_outcomes(marginal, levels, self._moments)
        # Light weights make the loss small, and the tolerances follow it.
        self._unit = min(self._weight * self._weight_scale / found.used, 1.0)

    def fit(self) -> Fitted:
        formula, parameters = self._formula, Parameters(self.rigid_structure())
        optimum = self._fit_rigid(parameters)
        if formula.score_warp or formula.link_deviation or formula.is_empirical:
            parameters = Parameters(
                self.whole_structure(parameters.structure, *optimum.last.spread)
            )
            start = np.pad(optimum.last.free, (0, parameters.size - len(optimum.last.free)))
            smoothing = np.append(
                optimum.smoothing, [newton.FIRST_SMOOTHING] * len(parameters.curves)
            )
            minimiser = Minimiser(
                parameters, functools.partial(self.evaluate, parameters), self._unit
            )
            optimum = minimiser.minimise(self._first_pass(parameters, start), smoothing)
        if not optimum.has_settled:
            self._rows.warn(
                f"the fit did not converge: its smoothing parameters were still moving after "
                f"{newton.MAX_SCORING_STEPS} steps. The estimates are those for their last values; "
                "fewer knots may help"
            )
        return self._fitted(parameters, optimum)

    def rigid_structure(self) -> Structure:
        score, (middle, half) = self._formula.score, self._survey.span(self._formula.score)
        centre = self._mean(score)
        square = float(self._moments.of("square", score)[0]) / self._weight
        scale = half * math.sqrt(max(square - ((centre - middle) / half) ** 2, 1e-12))
        if not self._formula.is_empirical:
            if doubt := diagnosis.doubt_of_score(score, self._moments, centre, scale):
                self._rows.warn(doubt)
            centre, scale = 0.0, 1.0
        marginal, slope = ([Term(kind="intercept"), *map(self._term, own)] for own in self._blocks)
        return Structure(
            score=score, marginal=marginal, slope=slope, score_centre=centre, score_scale=scale
        )

    def whole_structure(self, rigid: Structure, centre: float, spread: float) -> Structure:
        """`centre` and `spread` are the mean and the standard deviation of the rigid index."""
        formula, added = self._formula, dict[str, Any]()
        if formula.score_warp:
            added["score_warp"] = Curve(knots=formula.score_warp)
        if formula.link_deviation:
            scale = max(spread, _LEAST_SPREAD)
            added["link_deviation"] = Curve(
                knots=formula.link_deviation, centre=centre, scale=scale
            )
        if formula.is_empirical:
            added["grid"] = self._grid(rigid.score_centre, rigid.score_scale)
        return rigid.model_copy(update=added)

    def evaluate(self, parameters: Parameters, free: Floats, is_exact: bool) -> Pass:
        scale = self._weight_scale
        visit = functools.partial(fit_pass, parameters.point(free), is_exact, scale)
        sums = self._rows.visit(visit).values
        mean, square = sums[[Total.INDEX, Total.INDEX_SQUARED]] / self._weight
        index = float(mean), math.sqrt(max(square - mean * mean, 0))
        loss, failure = float(sums[Total.LOSS] * scale), diagnosis.failure(sums)
        self._passes += 1
        stage = "whole" if parameters.curves or parameters.structure.grid else "rigid"
        outcome = "the step was too long" if failure else f"log-likelihood {-loss:,.3f}"
        self._rows.show(f"Pass {self._passes}, of the {stage} model: {outcome}")
        return Pass(free, loss, *parameters.derivatives(sums * scale), index, failure)

    def _fit_rigid(self, parameters: Parameters) -> Optimum:
        start, smoothing = (
            np.zeros(parameters.size),
            np.full(len(parameters.penalised), newton.FIRST_SMOOTHING),
        )
        start[0] = ndtri(np.clip(self._mean(self._formula.outcome), 1e-9, 1 - 1e-9))
        for first, block in zip(
            (0, parameters.labels.index(("slope", "(intercept)"))), self._blocks, strict=True
        ):
            start[first] -= sum(self._mean(c.name) for c in block if c.kind is Kind.OFFSET)
        at = self._first_pass(parameters, start)
        # The penalty counts as one row, so that neither it nor the data drown the other.
        row = self._weight * self._weight_scale / self._survey.used
        information = at.matrix + newton.penalty_matrix(parameters, smoothing * row)
        diagnosis.require_independent(parameters, information)
        weights = self._formula.weights
        lightest = 1.0 if weights is None else self._survey.ranges[weights][0]
        watch = diagnosis.SeparationWatch(parameters, at.matrix, self._unit, lightest)
        evaluate = functools.partial(self.evaluate, parameters)
        return Minimiser(parameters, evaluate, self._unit, watch).minimise(at, smoothing)

    def _first_pass(self, parameters: Parameters, start: Floats) -> Pass:
        at = self.evaluate(parameters, start, False)
        if at.failure:
            raise DataError(f"the fit cannot start: {at.failure}")
        return at

    def _require_fitting_size(self) -> None:
        levels, width = self._survey.levels, 2
        for kind, name, knots, _ in (covariate for block in self._blocks for covariate in block):
            if kind is not Kind.OFFSET:
                width += (
                    len(levels[name]) - 1 if kind is Kind.CATEGORY else knots + 4 if knots else 1
                )
        if width > MAX_COLUMNS:
            raise UsageError(
                f"the two blocks have {width:,} columns, and the limit is {MAX_COLUMNS}"
            )
        if self._survey.used <= width:
            raise DataError(f"{self._survey.used:,} rows are too few for {width} coefficients")

    def _mean(self, name: str) -> float:
        middle, half = self._survey.span(name)
        return middle + half * float(self._moments.of("mean", name)[0]) / self._weight

    def _term(self, covariate: Covariate) -> Term:
        """No column of the design exceeds 1 in size, which the exact sums rely on."""
        kind, name, knots, _ = covariate
        if kind is Kind.CATEGORY:
            return Term(kind="category", column=name, levels=self._levels[name])
        if kind is Kind.OFFSET:
            return Term(kind="offset", column=name)
        middle, half = self._survey.span(name)
        if kind is Kind.LINEAR:
            centre = self._mean(name)
            return Term(
                kind="linear", column=name, centre=centre, scale=half + abs(centre - middle)
            )
        shares = self._moments.of("histogram", name) / self._weight
        x = bases.REACH * ((2 * np.arange(len(shares)) + 1) / len(shares) - 1)
        means = (shares @ bases.b_splines(knots)(x)).tolist()
        return Term(
            kind="smooth", column=name, centre=middle, scale=half / bases.REACH, means=means
        )

    def _grid(self, centre: float, scale: float) -> Sequence[tuple[float, float]]:
        """Each bin's scores, at their mean."""
        reach = max(abs(end - centre) for end in self._survey.ranges[self._formula.score]) / scale
        bins = functools.partial(survey.bin_scores, centre, scale, reach, self._weight_scale)
        found = self._rows.visit(bins)
        weights, sums = found.of("weight"), found.of("mean")
        nodes = zip(sums[weights > 0], weights[weights > 0], strict=True)
        return sorted((float(reach * s / w), float(w / weights.sum())) for s, w in nodes)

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
            rows=self._survey.used,
            dropped_rows=self._survey.rows - self._survey.complete,
            passes=self._passes,
            converged=has_settled,
            log_likelihood=-last.loss,
            smoothing=terms,
            structure=parameters.structure,
            parameters=last.free.tolist(),
            covariance=covariance.tolist(),
        )
