"""The keys of a job's steps."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator

from tailrace.kernels.errors import UsageError
from tailrace.kernels.fit.limits import DEFAULT_KNOTS, MAX_COLUMNS, MAX_KNOTS, MIN_KNOTS
from tailrace.kernels.moments.model.splines import is_a, spline_parts
from tailrace.kernels.moments.rule import MAX_DEGREE
from tailrace.pipeline.job.config.inputs import Input
from tailrace.pipeline.job.config.values import (
    Names,
    PathText,
    Real,
    Scalar,
    Section,
    Sql,
    Whole,
    as_dtype_name,
    as_list,
    as_lists,
    distinct,
    or_parameter,
)

# These steps can be given by their name alone.
STEPS_WITH_DEFAULTS = ("moments", "calibrate", "distinct")


def function_name(function: object) -> str:
    """What reports and messages call a map step's function."""
    if isinstance(function, str):
        return function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{getattr(named, '__qualname__', '')}"


class MomentsOptions(Section):
    """The options of a `moments` step."""

    max_degree: Whole = Field(9, ge=0, le=MAX_DEGREE)
    """The degree of the highest moment."""
    value: bool = False
    """Also add the column `value`."""


class SplineOptions(Section):
    """A piecewise polynomial, laid out as in SciPy's `PPoly`."""

    knots: Annotated[list[Real], BeforeValidator(as_lists)]
    """The ends of its intervals, in increasing order."""
    coefficients: Annotated[list[list[Real]], BeforeValidator(as_lists)]
    """A row for each power, highest first, and a column for each interval."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_scipy(cls, value: Any) -> object:
        if not (is_a(value, "BSpline") or (hasattr(value, "x") and hasattr(value, "c"))):
            return value
        try:
            return dict(zip(cls.model_fields, spline_parts(value, "it"), strict=True))
        except UsageError as error:
            raise ValueError(str(error)) from None


class CalibrateOptions(Section):
    """The options of a `calibrate` step."""

    q: str = "q"
    """The column with the marginal index."""
    b: str = "b"
    """The column with the slope."""
    score_warp: SplineOptions | None = None
    """A spline that bends the score."""
    link_deviation: SplineOptions | None = None
    """A spline that bends the link."""


def _knot_count(value: Any) -> object:
    count = as_lists(value)  # This also turns a NumPy integer into a Python one.
    if type(count) is not int or not (count == 0 or MIN_KNOTS <= count <= MAX_KNOTS):
        raise ValueError(
            f"it counts interior knots, from {MIN_KNOTS} to {MAX_KNOTS}, or is 0 for no spline; "
            f"got {value!r:.60}"
        )
    return count


_Knots = Annotated[int, BeforeValidator(_knot_count)]
_Terms = Annotated[
    list[str],
    BeforeValidator(as_list),
    BeforeValidator(as_lists),
    Field(max_length=MAX_COLUMNS),
    AfterValidator(distinct),
]


class FitOptions(Section):
    """The options of a `fit` step."""

    outcome: str
    """The column to explain, which is 0 or 1, or boolean."""
    score: str
    """The column with the score."""
    marginal: _Terms = []
    """The terms of the marginal index, such as `age`, `s(age)` or `c(site)`."""
    slope: _Terms = []
    """The terms of the score's slope."""
    score_warp: _Knots = DEFAULT_KNOTS
    """The number of interior knots of the score's spline, or 0 for no spline."""
    link_deviation: _Knots = DEFAULT_KNOTS
    """The number of interior knots of the link's spline, or 0 for no spline."""
    weights: str | None = None
    """A column that multiplies each row's log-likelihood."""
    score_distribution: Literal["normal", "empirical"] = "normal"
    """Whether the score is taken to be normal, or to be distributed as it is in the data."""
    save: PathText | None = None
    """The file to save the model in."""


class PredictOptions(Section):
    """The options of a `predict` step."""

    model: Any
    """The path of a saved model or, from Python, the fitted model itself."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: object) -> object:
        return {"model": value} if isinstance(value, str | os.PathLike) else value

    @pydantic.field_validator("model")
    @classmethod
    def _path_or_given(cls, value: object) -> object:
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        if not is_a(value, "Fitted"):
            raise ValueError(f"it must be the path of a saved model; got {value!r:.60}")
        return value

    @pydantic.field_serializer("model", when_used="json")
    def _name(self, model: object) -> str:
        return model if isinstance(model, str) else "a model in memory"


class MapOptions(Section):
    """The options of a `map` step."""

    function: Any
    """`module:function` or `file.py:function` or, from Python, the function itself."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_function(cls, value: object) -> object:
        return {"function": value} if isinstance(value, str) or callable(value) else value

    @pydantic.field_validator("function")
    @classmethod
    def _named_or_given(cls, value: object) -> object:
        if callable(value) or (isinstance(value, str) and re.fullmatch(r".+:[\w.]+", value)):
            return value
        raise ValueError(f"it must be module:function or file.py:function; got {value!r}")

    @pydantic.field_serializer("function", when_used="json")
    def _name(self, function: object) -> str:
        return function_name(function)


class KernelOptions(Section):
    """The options of a `kernel` step."""

    source: PathText
    """The CUDA source file."""
    name: str
    """The name of the kernel in that file."""
    inputs: Annotated[list[str], BeforeValidator(as_list)] = []
    """The columns that the kernel gets pointers to."""
    arguments: Annotated[list[Scalar], BeforeValidator(as_list)] = []
    """Numbers and booleans that it gets after the inputs."""
    outputs: Annotated[dict[str, str], Field(min_length=1)]
    """The names and Arrow types of the columns that it fills, as in {y: float64}."""
    template: Annotated[
        list[Annotated[bool | int | str, BeforeValidator(as_dtype_name)]], BeforeValidator(as_list)
    ] = []
    """Its template arguments, as in [float32, 4]."""
    constants: dict[str, Scalar] = {}
    """Macros to define, as in {TILE: 32}."""
    block: Annotated[Whole, Field(ge=1, le=1024)] | None = None
    """The number of threads in a block."""
    shared: Annotated[Whole, Field(ge=0)] = 0
    """The bytes of dynamic shared memory for each block."""


class AggregateOptions(Section):
    """The options of an `aggregate` step."""

    by: Annotated[list[str], BeforeValidator(as_list), AfterValidator(distinct)] = []
    """The keys of the groups: columns, or SQL expressions with an optional `AS name`."""
    values: dict[str, Sql] = {}
    """A name and a SQL aggregate for each column to compute, as in {total: sum(x)}."""

    @pydantic.model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.by or self.values):
            raise ValueError("it needs `by`, `values` or both")
        return self


_Keys = Annotated[Names, BeforeValidator(as_list)]
_RowCount = Annotated[Whole, Field(ge=0, lt=2**62), WrapValidator(or_parameter)]


class LimitOptions(Section):
    """The options of a `limit` step."""

    count: _RowCount
    """The most rows to keep."""
    offset: _RowCount = 0
    """The number of rows to pass over first."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_count(cls, value: object) -> object:
        return value if isinstance(value, dict | cls) else {"count": value}


class DistinctOptions(Section):
    """The options of a `distinct` step."""

    by: _Keys | None = None
    """The columns or SQL expressions that make the key. By default, all columns."""
    order: _Keys | None = None
    """Terms as for `sort`. Of each key's rows, the first in this order is kept."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_keys(cls, value: object) -> object:
        return {"by": value} if isinstance(value, str | list) else value

    @pydantic.model_validator(mode="after")
    def _orders_within_keys(self) -> Self:
        if self.order and not self.by:
            raise ValueError("`order` chooses among the rows of a key, so it needs `by`")
        return self


def key_pairs(value: object) -> object:
    """A join's keys as a list of {left: right}, from a name, a mapping, or a list of either."""
    items = value if isinstance(value, list | tuple) else [value]
    pairs = [p for i in items for p in (i.items() if isinstance(i, Mapping) else [(i, i)])]
    if not pairs or not all(isinstance(name, str) for pair in pairs for name in pair):
        raise ValueError(f"it must be names of columns, or {{left: right}}; got {value!r:.60}")
    return [{left: right} for left, right in pairs]


class JoinTerms(Section):
    """The options of a join, apart from its other side."""

    on: Annotated[list[dict[str, str]], BeforeValidator(key_pairs)]
    """A column that both sides have, {left: right} where the names differ, or a list of either."""
    how: Literal["inner", "left", "semi", "anti"] = "inner"
    """The kind of join."""
    condition: Sql | None = None
    """SQL that a pair of rows must also meet in order to match."""
    suffix: Annotated[str, Field(min_length=1)] = "_right"
    """What is added to the name of the other side's column when both sides have that name."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _on_as_text(cls, value: object) -> object:
        """A dict that came from a YAML loader has True for a bare `on`."""
        if not isinstance(value, dict):
            return value
        return {"on" if key is True else key: item for key, item in value.items()}


class JoinOptions(JoinTerms):
    """The options of a `join` step."""

    input: pydantic.SerializeAsAny[Input]  # For a table in memory, it is only a `Reading`.
    """The files of the other side."""
    steps: list[StepOptions] = []
    """Steps that the other side goes through before the join."""


class StepOptions(Section):
    """One step. It has exactly one of these keys."""

    filter: Sql | None = None
    """Keeps the rows for which this SQL condition is true."""
    derive: Annotated[dict[str, Sql], Field(min_length=1)] | None = None
    """Adds or replaces columns. Each entry is a name and a SQL expression."""
    moments: MomentsOptions | None = None
    """Integrates cubic cells, and adds their moments as columns."""
    calibrate: CalibrateOptions | None = None
    """Adds each row's intercept in a marginal-slope probit model."""
    map: MapOptions | None = None
    """Replaces each partition with what a Python function returns for it."""
    select: Names | None = None
    """Keeps these columns, in this order."""
    aggregate: AggregateOptions | None = None
    """Gives one row for each group, ordered by key."""
    kernel: KernelOptions | None = None
    """Adds or replaces columns with a CUDA kernel of your own."""
    fit: FitOptions | None = None
    """Fits a marginal-slope probit model, and gives its table of coefficients."""
    predict: PredictOptions | None = None
    """Adds the risks that a saved model predicts."""
    join: JoinOptions | None = None
    """Pairs the rows with those of another input."""
    sort: _Keys | None = None
    """Orders the rows by columns or SQL expressions, as in [a DESC, b]."""
    limit: LimitOptions | None = None
    """Keeps the first rows."""
    distinct: DistinctOptions | None = None
    """Keeps one row for each key."""
    unnest: _Keys | None = None
    """Spreads lists out into rows, and structs into columns."""
    drop: _Keys | None = None
    """Leaves out these columns."""
    rename: Annotated[dict[str, str], Field(min_length=1)] | None = None
    """Renames columns, as in {old: new}."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _long_form(cls, value: object) -> object:
        step = {value: None} if isinstance(value, str) else value
        if isinstance(step, dict) and step.keys() == {"limit", "offset"}:
            return {"limit": {"count": step["limit"], "offset": step["offset"]}}
        bare = [name for name in STEPS_WITH_DEFAULTS if step == {name: None}]
        return {bare[0]: {}} if bare else step

    @pydantic.model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(
                f"a step is exactly one of {', '.join(StepOptions.model_fields)}, with a value"
            )
        return self
