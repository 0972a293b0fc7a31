"""`tailrace.fit` and `tailrace.load_model`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Literal

from tailrace.kernels.columns.hints import Backend, TableLike
from tailrace.kernels.fit import fitted
from tailrace.kernels.fit.limits import DEFAULT_KNOTS
from tailrace.pipeline.dataset import Dataset
from tailrace.pipeline.fit.data import as_dataset
from tailrace.pipeline.fit.model import Model, model_path
from tailrace.pipeline.job import config, loading
from tailrace.pipeline.job.hints import Paths
from tailrace.pipeline.plan.model_steps import Fit


def fit(
    data: Paths | TableLike,
    outcome: str,
    score: str,
    marginal: str | Sequence[str] | None = None,
    slope: str | Sequence[str] | None = None,
    *,
    score_warp: int = DEFAULT_KNOTS,
    link_deviation: int = DEFAULT_KNOTS,
    weights: str | None = None,
    score_distribution: Literal["normal", "empirical"] | str = "normal",
    backend: Backend = "auto",
) -> Model:
    """Fits the marginal-slope probit model of a 0/1 `outcome` on a `score` and covariates.

    `data` is whatever `scan` takes, or a data set. A table in memory is fitted in this process, and
    files through a cluster. `marginal` has the terms of the risk averaged over the score, and
    `slope` those of the score's effect; both also get an intercept. A term is a column's name,
    "s(name)" for a penalised smooth, "c(name)" for numbers that are categories, or "offset(name)".

    `score_warp` and `link_deviation` count each spline's interior knots, and 0 leaves it out.
    `weights` names a column that multiplies each row's log-likelihood. With
    `score_distribution="empirical"`, the score need not be standard normal.

    >>> prs, age, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> data = {"ill": 0.5 * prs + 0.3 * age > noise, "prs": prs, "age": age}
    >>> model = tailrace.fit(data, "ill", "prs", marginal=["age"], score_warp=0, link_deviation=0)
    >>> model.coefficients["term"].to_pylist()
    ['(intercept)', 'age', '(intercept)']
    """
    given = {
        "outcome": outcome,
        "score": score,
        "marginal": [] if marginal is None else marginal,
        "slope": [] if slope is None else slope,
        "score_warp": score_warp,
        "link_deviation": link_deviation,
        "weights": weights,
        "score_distribution": score_distribution,
    }
    options = loading.checked(config.FitOptions, given, "fit got a bad argument").model_dump()
    return Model(_with_marks(as_dataset(data, backend)._then(fit=options))._fitted(), backend)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Reads the model that `Model.save` or a job's `fit` step wrote to that file.

    >>> prs, noise = np.random.default_rng(0).normal(size=(2, 1000))
    >>> data = {"ill": 0.5 * prs > noise, "prs": prs}
    >>> tailrace.fit(data, "ill", "prs", score_warp=0, link_deviation=0).save("model.json")
    >>> tailrace.load_model("model.json").rows
    1000
    """
    return Model(fitted.load(model_path(path)), "auto")


def _with_marks(rows: Dataset) -> Dataset:
    """Its last step, the fit, learns which of its columns were given as categories."""
    *before, step = rows._steps
    assert isinstance(step, Fit)
    terms = (*step.formula.marginal, *step.formula.slope)
    # The workers are sent these, so those that no term mentions stay behind.
    marks = {name: own for name, own in rows._marks.items() if any(name in term for term in terms)}
    step = dataclasses.replace(step, formula=step.formula._replace(marks=marks))
    return dataclasses.replace(rows, _steps=(*before, step))
