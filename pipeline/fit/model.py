"""A fitted model, as its user holds it."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, overload

import numpy as np
import pyarrow as pa
from scipy.interpolate import BSpline

from tailrace.kernels.columns.arrays import is_table
from tailrace.kernels.columns.hints import Backend, TableLike
from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.fit import fitted
from tailrace.kernels.fit.parameters import Parameters, coefficient_table
from tailrace.kernels.fit.point import Floats
from tailrace.pipeline.dataset import Dataset
from tailrace.pipeline.fit import display
from tailrace.pipeline.fit.data import as_dataset
from tailrace.pipeline.job.hints import Paths

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Model:
    """A fitted model, from `tailrace.fit` or `tailrace.load_model`.

    It holds no rows, and never changes. The constructor is not public.

    >>> prs, age, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> data = {"ill": 0.5 * prs + 0.3 * age > noise, "prs": prs, "age": age}
    >>> model = tailrace.fit(data, "ill", "prs", marginal=["age"], score_warp=5, link_deviation=0)
    """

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
        """A PyArrow table with a row for each coefficient.

        >>> model.coefficients.column_names
        ['block', 'term', 'estimate', 'std_error']
        """
        return coefficient_table(self._fitted)

    @property
    def covariance(self) -> Floats:
        """The covariance matrix of the estimates, in their order, given the smoothing parameters.

        >>> np.allclose(np.sqrt(model.covariance.diagonal()), model.coefficients["std_error"])
        True
        """
        return Parameters(self._fitted.structure).in_users_units(self._fitted)[2]

    @property
    def log_likelihood(self) -> float:
        """The weighted log-likelihood of the estimates, without the penalty.

        >>> round(model.log_likelihood / model.rows, 1)
        -0.6
        """
        return self._fitted.log_likelihood

    @property
    def converged(self) -> bool:
        """Whether the smoothing parameters settled. Any other failure of a fit is an error.

        >>> model.converged
        True
        """
        return self._fitted.converged

    @property
    def rows(self) -> int:
        """The number of rows that the fit used.

        >>> model.rows
        1000
        """
        return self._fitted.rows

    @property
    def dropped_rows(self) -> int:
        """The number of rows that were left out for a null or NaN in a column of the model.

        >>> model.dropped_rows
        0
        """
        return self._fitted.dropped_rows

    @property
    def score_warp(self) -> BSpline | None:
        """The spline h that bends the score, or None if the model has none.

        `tailrace.calibrate` takes it as it is. The model holds it constant beyond its knots.

        >>> model.score_warp([-1.0, 0.0, 1.0]).shape
        (3,)
        """
        return self._spline("score_warp")

    @property
    def link_deviation(self) -> BSpline | None:
        """The spline w that bends the link, in the form of `score_warp`, or None if it has none.

        >>> model.link_deviation is None
        True
        """
        return self._spline("link_deviation")

    def summary(self) -> str:
        """Returns text for people: the coefficients with their tests, and each spline's outcome.

        >>> print(model.summary())  # doctest: +ELLIPSIS
        Marginal-slope probit model of 'ill' on the score 'prs'
        1,000 rows; 0 dropped for missing values
        ...
        """
        return display.summary(self._fitted)

    def plot(self) -> Figure:
        """Draws the two splines and any smooth terms, with pointwise 95% bands.

        It returns a matplotlib figure, and so needs the extra `plot`.

        >>> model.plot().savefig("splines.png")
        """
        return display.plot(self._fitted)

    # A data set is an Arrow stream too, so the order of these two matters.
    @overload
    def predict(self, data: Dataset | Paths, backend: Backend | None = None) -> Dataset: ...

    @overload
    def predict(self, data: TableLike, backend: Backend | None = None) -> Table: ...

    def predict(self, data: Paths | TableLike, backend: Backend | None = None) -> Table | Dataset:
        """Returns the rows with `risk`, its 95% interval (`lower`, `upper`) and `marginal_risk`.

        A table in memory gives a table, by default on the backend that `fit` was given. Files or a
        data set give a data set, which computes nothing until an action such as `to_arrow()`.

        >>> model.predict({"prs": [1.5], "age": [0.0]}).column_names
        ['prs', 'age', 'risk', 'lower', 'upper', 'marginal_risk']
        >>> isinstance(model.predict(tailrace.scan(data)), tailrace.Dataset)
        True
        """
        default = "auto" if isinstance(data, Dataset) else self._backend
        rows = as_dataset(data, backend or default)._then(predict={"model": self._fitted})
        return rows.gather() if is_table(data) and not isinstance(data, Dataset) else rows

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as a JSON file, whole or not at all, for `tailrace.load_model` to read.

        It replaces an earlier model at that path, and no other file.

        >>> model.save("model.json")
        """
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
