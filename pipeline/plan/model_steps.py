"""The steps that fit a model and predict with it. Only a job that has one imports this module.

Workers import it too, and the command hides SciPy from them, so the driver's part is imported late.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import pyarrow as pa

from tailrace.kernels.columns.table import Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.fit import fitted
from tailrace.kernels.fit.formula import COEFFICIENTS, Formula
from tailrace.kernels.fit.predictor import Predictor
from tailrace.pipeline.job import config
from tailrace.pipeline.plan.step import Barrier, Measurement, Step


@dataclass(frozen=True, eq=False)
class Fit(Barrier):
    """Fits a model, and gives its table of coefficients.

    A fit needs its rows many times, so `execute/fitting.py` runs it as a series of `Visit`s.
    """

    name: ClassVar[str] = "fit"
    picks_columns: ClassVar[bool] = True
    formula: Formula
    save: Path | None

    @classmethod
    def from_options(cls, options: config.FitOptions, folder: Path) -> Self:
        formula = Formula(
            *(options.outcome, options.score, options.weights),
            *(tuple(options.marginal), tuple(options.slope)),
            *(options.score_warp, options.link_deviation),
            is_empirical=options.score_distribution == "empirical",
            marks={},
        )
        if not options.save:
            return cls(formula, None)
        fitted.require_replaceable(path := fitted.local_path(options.save, folder))
        return cls(formula, path)

    def require_outside(self, output: Path) -> None:
        if self.save and self.save.resolve().is_relative_to(output.resolve()):
            raise UsageError(f"{self.key}: `save` must lie outside the output's folder, {output}")

    def schema(self, given: pa.Schema) -> pa.Schema:
        self.formula.sources(given)
        return COEFFICIENTS

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return set(self.formula.columns(given))

    def apply(self, table: Table) -> Table:
        raise NotImplementedError("a fit is never applied to one partition")


@dataclass(frozen=True, eq=False)
class Visit(Measurement):
    """One of a fit's visits to its rows. Only `FitSchedule` makes this step."""

    name: ClassVar[str] = "fit"
    function: Callable[[Table], tuple[Table, Any]]

    @classmethod
    def from_options(cls, options: Any, folder: Path) -> Self:
        return cls(options)

    def schema(self, given: pa.Schema) -> pa.Schema:
        return given  # no step follows that would need to know

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return set(given.names)

    def measure(self, table: Table) -> tuple[Table, Any]:
        return self.function(table)


@dataclass(frozen=True, eq=False)
class Predict(Step):
    """Adds each row's risk, its interval and its marginal risk, from a fitted model."""

    name: ClassVar[str] = "predict"
    keeps_count: ClassVar[bool] = True
    predictor: Predictor
    model_hash: str

    @classmethod
    def from_options(cls, options: config.PredictOptions, folder: Path) -> Self:
        from tailrace.kernels.fit.parameters import predictor

        model = options.model
        if isinstance(model, str):
            model = fitted.load(fitted.local_path(model, folder))
        return cls(predictor(model), hashlib.sha256(model.model_dump_json().encode()).hexdigest())

    @property
    def digest(self) -> str:
        return self.model_hash

    def schema(self, given: pa.Schema) -> pa.Schema:
        return self.predictor.schema(given)

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | self.predictor.columns

    def apply(self, table: Table) -> Table:
        return self.predictor.apply(table)

    def unchanged(self, names: set[str]) -> set[str]:
        return names
