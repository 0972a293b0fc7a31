"""A model's free parameters: their names and penalties, and the raw ones that they stand for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.linalg import block_diag

from tailrace.kernels.fit.bases import NO_PIECES, Basis, curve_basis, smooth_basis
from tailrace.kernels.fit.fitted import Fitted, Structure, Term
from tailrace.kernels.fit.formula import COEFFICIENTS, Source
from tailrace.kernels.fit.limits import Kind, Place, Total
from tailrace.kernels.fit.point import Floats, Point
from tailrace.kernels.fit.predictor import Predictor
from tailrace.kernels.moments.model.splines import Spline, as_spline

_SYMBOLS = {"score_warp": "h", "link_deviation": "w"}


class Group(NamedTuple):
    """The free parameters of one term, or of one of the two splines."""

    block: str
    name: str
    places: slice
    term: Term | None
    basis: Basis | None  # if it is penalised

    @property
    def size(self) -> int:
        return int(self.places.stop - self.places.start)

    @property
    def slopes(self) -> Floats:
        """The matrix that gives the slopes which are bounded. A smooth term has none."""
        return self.basis.slopes if self.basis and not self.term else np.zeros((0, self.size))

    @property
    def labels(self) -> list[str]:
        if self.term and self.term.kind == "category":
            return [f"{self.name}[{level}]" for level in self.term.levels[1:]]
        if self.basis:
            return [f"{self.name}[{k + 1}]" for k in range(self.size)]
        return [self.name] * self.size


class Parameters:
    """A model's free parameters, in the order: marginal block, slope block, warp, deviation."""

    def __init__(self, structure: Structure) -> None:
        self.structure, self.groups, self.size = structure, list[Group](), 0
        for block, terms in (("marginal", structure.marginal), ("slope", structure.slope)):
            for term in terms:
                basis = smooth_basis(np.array(term.means)) if term.kind == "smooth" else None
                self._add(block, term.name, term, basis)
        for block, curve in structure.curves.items():
            basis = curve_basis(curve.knots, curve.centre, curve.scale)
            self._add(block, _SYMBOLS[block], None, basis)
        self.curves = {group.block: group for group in self.groups if not group.term}
        self.penalised = [(group, group.basis) for group in self.groups if group.basis]
        # This matrix maps the free parameters to the raw ones.
        self.to_raw: Floats = block_diag(
            *(group.basis.free if group.basis else np.eye(group.size) for group in self.groups)
        )
        # Each row, times the parameters, must be at least `bases.LEAST_SLOPE`.
        self.slopes: Floats = block_diag(*(group.slopes for group in self.groups))
        self.labels = [(group.block, label) for group in self.groups for label in group.labels]
        self._terms, self._bases = self._tables()

    def point(self, free: Floats) -> Point:
        structure = self.structure
        (warp, warp_width), (link, link_width) = (self._spline(block, free) for block in _SYMBOLS)
        return Point(
            self._terms,
            (self.to_raw @ free)[: len(self.to_raw) - warp_width - link_width],
            sum(term.width for term in structure.marginal),
            *(warp, link, warp_width, link_width, self._bases),
            np.array(structure.grid).reshape(-1, 2),
            *(structure.score_centre, structure.score_scale),
        )

    def derivatives(self, sums: Floats) -> tuple[Floats, Floats]:
        """Returns the gradient and the matrix in the free parameters, from a pass's sums."""
        # Each raw parameter has its gradient, and then its row of the matrix up to the diagonal.
        size = len(self.to_raw)
        rows = np.zeros((size, size + 1))
        rows[np.tril_indices(size, 1, size + 1)] = sums[Total.FIRST_DERIVATIVE :]
        matrix = rows[:, 1:] + np.tril(rows[:, 1:], -1).T
        return rows[:, 0] @ self.to_raw, self.to_raw.T @ matrix @ self.to_raw

    def in_users_units(self, fitted: Fitted) -> tuple[Floats, Floats, Floats]:
        """Returns the estimates, standard errors and covariance for the unscaled covariates."""
        change, intercepts = np.eye(self.size), dict[str, int]()
        for block, _, places, term, _ in self.groups:
            intercept = intercepts.setdefault(block, places.start)
            if term and term.kind == "linear":
                change[places.start, places.start] = 1 / term.scale
                change[intercept, places.start] = -term.centre / term.scale
        # A variance can be past the range of floats while its root is not.
        sizes = abs(change).max(axis=1)
        scaled = change / sizes[:, None]
        covariance = scaled @ np.array(fitted.covariance) @ scaled.T
        errors = sizes * np.sqrt(np.diag(covariance))
        with np.errstate(over="ignore"):
            covariance = sizes[:, None] * covariance * sizes
            return change @ np.array(fitted.parameters), errors, (covariance + covariance.T) / 2

    def _add(self, block: str, name: str, term: Term | None, basis: Basis | None) -> None:
        start = self.size
        self.size += basis.free.shape[1] if basis else term.width if term else 0
        self.groups.append(Group(block, name, slice(start, self.size), term, basis))

    def _spline(self, block: str, free: Floats) -> tuple[Spline, int]:
        group = self.curves.get(block)
        if not (group and group.basis):
            return as_spline(None, block), 0
        return group.basis.spline(free[group.places]), len(group.basis.free)

    def _tables(self) -> tuple[Floats, Floats]:
        curves = {group.block: basis.pieces for group, basis in self.penalised if not group.term}
        pieces, terms = [curves.get(block, NO_PIECES) for block in _SYMBOLS], []
        places = {s: k for k, s in enumerate(self.structure.sources, Place.FIRST_COVARIATE)}
        for block, _, _, term, basis in self.groups:
            if term:
                read = Kind[term.kind.upper()], block == "slope", places.get(term.source, 0)
                terms.append((*read, term.width, term.centre, term.scale, sum(map(len, pieces))))
                pieces += [basis.pieces] if basis else []
        return np.array(terms, np.float64), np.vstack(pieces)


def coefficient_table(fitted: Fitted) -> pa.Table:
    parameters = Parameters(fitted.structure)
    estimates, errors, _ = parameters.in_users_units(fitted)
    blocks, terms = zip(*parameters.labels, strict=True)
    return pa.table([blocks, terms, estimates, errors], schema=COEFFICIENTS)


def predictor(fitted: Fitted) -> Predictor:
    structure = fitted.structure
    parameters = Parameters(structure)
    covariance = parameters.to_raw @ np.array(fitted.covariance) @ parameters.to_raw.T
    sources = [Source(structure.score), *[None] * (Place.FIRST_COVARIATE - 1), *structure.sources]
    point = parameters.point(np.array(fitted.parameters))
    return Predictor(point, covariance, sources, structure.levels)
