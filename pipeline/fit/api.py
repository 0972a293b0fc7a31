"""`tailrace.fit` and `tailrace.load_model`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tailrace.kernels.fit import fitted
from tailrace.kernels.fit.limits import DEFAULT_KNOTS
from tailrace.pipeline.fit.data import as_dataset
from tailrace.pipeline.fit.model import Model, model_path
from tailrace.pipeline.job import config, loading


def fit(
    data: Any,
    outcome: str,
    score: str,
    marginal: str | Sequence[str] | None = None,
    slope: str | Sequence[str] | None = None,
    *,
    score_warp: int = DEFAULT_KNOTS,
    link_deviation: int = DEFAULT_KNOTS,
    weights: str | None = None,
    score_distribution: str = "normal",
    backend: str = "auto",
) -> Model:
    """Fit the marginal-slope probit model of a 0/1 `outcome` on a `score` and covariates.

    `data` is whatever `scan` takes, or a data set. A table in memory is fitted in this process,
    and files through a cluster. `marginal` has the terms of the risk averaged over the score, and
    `slope` those of the score's effect; both also get an intercept. A term is a column's name,
    "s(name)" for a penalised smooth, "c(name)" for numbers that are categories, or "offset(name)".

    `score_warp` and `link_deviation` count each spline's interior knots, and 0 leaves it out.
    `weights` names a column that multiplies each row's log-likelihood. With
    `score_distribution="empirical"`, the score need not be standard normal.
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
    coded = _category_terms(data)
    for block in ("marginal", "slope"):
        options[block] = [coded.get(term, term) for term in options[block]]
    model = as_dataset(data, backend)._then(fit=options)._fitted()
    return Model(model, backend)


def load_model(path: str | os.PathLike[str]) -> Model:
    """The model that `Model.save` or a job's `fit` step wrote to that file."""
    return Model(fitted.load(model_path(path)), "auto")


def _category_terms(data: Any) -> dict[str, str]:
    """For the columns that pandas or Arrow marks as categories. Reading them loses that mark."""
    terms = {}
    if isinstance(data, pa.Table | pa.RecordBatch):
        terms = {f.name: f"c({f.name})" for f in data.schema if pa.types.is_dictionary(f.type)}
    elif type(data).__module__.partition(".")[0] == "pandas" and data.ndim == 2:
        for name, column in data.select_dtypes("category").items():
            # As elsewhere in statistics, the first that occurs in its own order is the reference.
            for first in column.cat.remove_unused_categories().cat.categories[:1]:
                level = int(first) if isinstance(first, float) and first.is_integer() else first
                terms[name] = f"c({name}, reference={level})"
    return terms
