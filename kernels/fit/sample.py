"""The rows of a fit as the driver knows them, and the model's structure that follows from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import DataError, UsageError
from tailrace.kernels.fit import bases, diagnosis, grid, score_checks, survey
from tailrace.kernels.fit.fitted import Curve, Structure, Term
from tailrace.kernels.fit.formula import Covariate, Formula, Source
from tailrace.kernels.fit.limits import MAX_COLUMNS, Kind
from tailrace.kernels.fit.parameters import Parameters
from tailrace.kernels.fit.passes import fit_pass

# The link deviation's knots stay apart even if the rigid index hardly varies.
_LEAST_SPREAD = 1e-3


class Rows(Protocol):
    """What a fit needs of its runner: visits to the partitions, and messages to the user."""

    @property
    def schema(self) -> pa.Schema: ...

    def visit(self, function: Callable[[Table], tuple[Table, Any]]) -> Any:
        """Replaces each partition by the table that `function` gives, and merges the findings."""

    def show(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...


class Sample:
    """What is known of a fit's rows. Making it surveys and checks them, and encodes them."""

    def __init__(self, rows: Rows, formula: Formula) -> None:
        self._rows, self._formula = rows, formula
        found = rows.visit(functools.partial(survey.survey, formula))
        self._blocks = marginal, slope = formula.covariates(rows.schema)
        covariates, sources = [*marginal, *slope], formula.sources(rows.schema)
        self.survey = found = diagnosis.require_sound(formula, covariates, found)
        self._levels = levels = survey.ordered_levels(found, covariates, formula.marks)
        self._require_fitting_size(2 + sum(map(self._width, covariates)))

        weights = formula.weights
        self.lightest, heaviest = (1.0, 1.0) if weights is None else found.ranges[weights]
        # Workers divide the weights by this power of two, which changes none of their digits.
        self.weight_scale = scale = 2.0 ** min(math.ceil(math.log2(heaviest)), 1023)
        smooth = [own.name for own in covariates if own.kind is Kind.SMOOTH]
        encode = functools.partial(survey.encode, sources, found, levels, scale, smooth)
        self._moments: survey.Moments = rows.visit(encode)
        self.scaled_weight = float(self._moments.of("weight")[0])  # the total over all rows
        self.mean_weight = self.scaled_weight / found.used * scale
        self.suspicions: list[str] = []  # what a failure of the fit should mention
        if weights is not None:
            total = self.scaled_weight * scale
            self.suspicions += diagnosis.checked_weights(weights, found, total)
        diagnosis.require_both_outcomes(marginal, levels, self._moments)

    def mean(self, name: str) -> float:
        middle, half = self.survey.span(name)
        return middle + half * float(self._moments.of("mean", name)[0]) / self.scaled_weight

    def rigid_structure(self) -> Structure:
        score, (middle, half) = self._formula.score, self.survey.span(self._formula.score)
        centre = self.mean(score)
        square = float(self._moments.of("square", score)[0]) / self.scaled_weight
        scale = half * math.sqrt(max(square - ((centre - middle) / half) ** 2, 1e-12))
        self._check_independence(centre, scale)
        if not self._formula.is_empirical:
            if doubt := score_checks.doubt_of_normality(score, self._moments, centre, scale):
                self._rows.warn(doubt)
                self.suspicions.append(
                    f"The cause may be the score {score!r}, whose mean is {centre:.3g} and "
                    f"standard deviation {scale:.3g}; {score_checks.REMEDY}"
                )
            centre, scale = 0.0, 1.0
        marginal, slope = ([Term(kind="intercept"), *map(self._term, own)] for own in self._blocks)
        return Structure(
            score=score, marginal=marginal, slope=slope, score_centre=centre, score_scale=scale
        )

    def whole_structure(
        self, rigid: Structure, slope: float, centre: float, spread: float
    ) -> Structure:
        """Adds the splines and the grid to the rigid model's structure.

        The rigid fit gives a typical `slope`, and its index's mean and standard deviation.
        """
        formula, added, scale = self._formula, dict[str, Any](), max(spread, _LEAST_SPREAD)
        if knots := formula.score_warp:
            added["score_warp"] = Curve(knots=knots)
        if knots := formula.link_deviation:
            added["link_deviation"] = Curve(knots=knots, centre=centre, scale=scale)
        if formula.is_empirical:
            added["grid"] = self._grid(rigid, centre, slope)
        return rigid.model_copy(update=added)

    def _check_independence(self, centre: float, scale: float) -> None:
        """Warns if the score depends on the covariates.

        It uses a pass with all coefficients 0, whose information is the products of the columns.
        """
        marginal, slope = self._blocks
        # Each column keeps its place among the others, and is taken as a smooth term if it is one.
        own: dict[Source, Covariate] = {}
        for given in (*marginal, *slope):
            if given.kind is Kind.SMOOTH or given.source not in own:
                is_offset = given.kind is Kind.OFFSET
                own[given.source] = given._replace(kind=Kind.LINEAR) if is_offset else given
        if not own:
            return
        one, score = Term(kind="intercept"), self._formula.score
        terms = [one, *map(self._term, own.values())]
        parameters = Parameters(
            Structure(
                score=score, marginal=terms, slope=[one], score_centre=centre, score_scale=scale
            )
        )
        point = parameters.point(np.zeros(parameters.size))
        sums = self._rows.visit(functools.partial(fit_pass, point, False, self.weight_scale))
        products, rows = parameters.derivatives(sums.values)[1], self._moments.effective_rows
        if doubt := score_checks.doubt_of_independence(parameters, products, rows):
            self._rows.warn(doubt)

    def _width(self, covariate: Covariate) -> int:
        if covariate.kind is Kind.CATEGORY:
            return len(self._levels[covariate.name]) - 1
        return covariate.knots + 4 if covariate.kind is Kind.SMOOTH else 1

    def _require_fitting_size(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise UsageError(f"the blocks have {width:,} columns, and the limit is {MAX_COLUMNS}")
        if self.survey.used <= width:
            raise DataError(f"{self.survey.used:,} rows are too few for {width} coefficients")

    def _term(self, covariate: Covariate) -> Term:
        """Makes a covariate's term, scaled so that no design column exceeds 1, as the sums need."""
        kind, name, knots, _ = covariate
        if kind is Kind.CATEGORY:
            return Term(kind="category", column=name, levels=self._levels[name])
        if kind is Kind.OFFSET:
            return Term(kind="offset", column=name)
        middle, half = self.survey.span(name)
        if kind is Kind.LINEAR:
            mean = self.mean(name)
            return Term(kind="linear", column=name, centre=mean, scale=half + abs(mean - middle))
        shares = self._moments.of("histogram", name) / self.scaled_weight
        x = bases.REACH * ((2 * np.arange(len(shares)) + 1) / len(shares) - 1)
        means, scale = (shares @ bases.b_splines(knots)(x)).tolist(), half / bases.REACH
        return Term(kind="smooth", column=name, centre=middle, scale=scale, means=means)

    def _grid(self, rigid: Structure, a: float, b: float) -> list[tuple[float, float]]:
        score, centre = rigid.score, rigid.score_centre
        ends = self.survey.ranges[score]
        fine = grid.fine_histogram(self._rows.visit, ends, centre, self.weight_scale)
        fine = fine._replace(scores=(fine.scores - centre) / rigid.score_scale)
        merged = fine.merged()
        if doubt := score_checks.doubt_of_grid(score, fine, merged, a, b):
            self._rows.warn(doubt)
        return sorted(zip(merged.scores.tolist(), merged.shares.tolist(), strict=True))
