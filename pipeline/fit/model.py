"""A fitted model, as its user holds it."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from scipy.interpolate import BSpline

from tailrace.kernels.columns.arrays import is_table
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.fit import fitted
from tailrace.kernels.fit.parameters import Parameters, coefficient_table
from tailrace.kernels.fit.point import Floats
from tailrace.pipeline.dataset import Dataset
from tailrace.pipeline.fit import display
from tailrace.pipeline.fit.data import as_dataset

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Model:
    """What `tailrace.fit` and `tailrace.load_model` give. It holds no rows, and never changes."""

    def __init__(self, model: fitted.Fitted, backend: str) -> None:
        self._fitted, self._backend = model, backend

    def __repr__(self) -> str:
        model = self._fitted
        return (
            f"<tailrace Model of {model.outcome!r} on {model.structure.score!r}: "
            f"{len(model.parameters)} coefficients from {model.rows:,} rows>"
        )

    @functools.cached_property
    def coefficients(self) -> pa.Table:
        """A row for each coefficient: its block, term, estimate and std_error."""
        return coefficient_table(self._fitted)

    @property
    def covariance(self) -> Floats:
        """Of the estimates, in their order, given the smoothing parameters."""
        return Parameters(self._fitted.structure).in_users_units(self._fitted)[2]

    @property
    def log_likelihood(self) -> float:
        """Weighted, and without the penalty."""
        return self._fitted.log_likelihood

    @property
    def converged(self) -> bool:
        """False if the smoothing parameters did not settle. Any other failure is an error."""
        return self._fitted.converged

    @property
    def rows(self) -> int:
        """How many were used."""
        return self._fitted.rows

    @property
    def dropped_rows(self) -> int:
        """How many were left out for a null or NaN in a column of the model."""
        return self._fitted.dropped_rows

    @property
    def score_warp(self) -> BSpline | None:
        """h, as `tailrace.calibrate` takes it. The model holds it constant beyond its knots."""
        return self._spline("score_warp")

    @property
    def link_deviation(self) -> BSpline | None:
        """w, in the same form."""
        return self._spline("link_deviation")

    def summary(self) -> str:
        """The coefficients with their tests, and how each spline came out. It is for people."""
        return display.summary(self._fitted)

    def plot(self) -> Figure:
        """The two splines and any smooth terms, with pointwise 95% bands. Needs matplotlib."""
        return display.plot(self._fitted)

    def predict(self, data: Any, backend: str | None = None) -> Table | Dataset:
        """The rows with `risk`, its 95% interval from `lower` to `upper`, and `marginal_risk`.

        A table in memory gives a table, by default on the backend that `fit` was given. Files or a
        data set give a data set, which computes nothing until an action such as `to_arrow()`.
        """
        default = "auto" if isinstance(data, Dataset) else self._backend
        rows = as_dataset(data, backend or default)._then(predict={"model": self._fitted})
        return rows.gather() if is_table(data) and not isinstance(data, Dataset) else rows

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON, whole or not at all. Only a file that is a model is replaced."""
        fitted.save(self._fitted, model_path(path))

    def _spline(self, block: str) -> BSpline | None:
        group = Parameters(self._fitted.structure).curves.get(block)
        if not (group and (basis := group.basis)):
            return None
        free = np.array(self._fitted.parameters)[group.places]
        return BSpline(basis.raw.t.copy(), basis.raw.c @ basis.free @ free, 3, extrapolate=False)


def model_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"a model's path must be text or a Path; got {type(path).__name__}")
    return fitted.local_path(os.fspath(path), Path())
