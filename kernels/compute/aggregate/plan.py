"""What an aggregate step computes, checked against a schema."""

from __future__ import annotations

import functools
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.table import column_index
from tailrace.kernels.compute.expressions import kinds, sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.evaluate import result_types
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import UsageError

_FUNCTIONS: dict[type, str] = {
    exp.Count: "count",
    exp.Sum: "sum",
    exp.Avg: "avg",
    exp.Min: "min",
    exp.Max: "max",
}


class Measure(NamedTuple):
    """One column of a partial table. A sum's state serves its average too."""

    function: str  # count, sum, min or max
    argument: int | None  # a result of the program; None for count(*)
    type: pa.DataType  # of the argument


class Output(NamedTuple):
    field: pa.Field
    function: str
    measure: int
    origin: str


class Aggregation(NamedTuple):
    keys: tuple[pa.Field, ...]
    arguments: Program
    measures: tuple[Measure, ...]
    outputs: tuple[Output, ...]

    @property
    def columns(self) -> list[str]:
        return [*(key.name for key in self.keys), *self.arguments.columns]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.keys, *(output.field for output in self.outputs)])


def parse_value(text: str) -> tuple[str, exp.Expr | None]:
    """The function, and its argument unless that is *."""
    tree = sql.parse(text).unnest()
    arguments = list(tree.iter_expressions())
    if type(tree) not in _FUNCTIONS:
        what = f"{tree.sql_name()} is not supported" if isinstance(tree, exp.AggFunc) else "got"
        raise UsageError(
            f"a value is one call of count, sum, min, max or avg, and a later derive step can "
            f"combine them; {what}: `{sql.shortened(text)}`"
        )
    function = _FUNCTIONS[type(tree)]
    if len(arguments) != 1:
        raise UsageError(f"{function} takes one argument; got `{sql.shortened(text)}`")
    if isinstance(arguments[0], exp.Distinct):
        raise UsageError(f"DISTINCT is not supported; got `{sql.shortened(text)}`")
    is_every_row = function == "count" and arguments[0] == exp.Star()
    return function, None if is_every_row else arguments[0]


@functools.lru_cache(256)
def plan_aggregation(
    by: tuple[str, ...], values: tuple[tuple[str, str], ...], schema: pa.Schema
) -> Aggregation:
    keys = tuple(_key(name, schema) for name in by)
    binder, calls = Binder(schema), []
    for name, text in values:
        if name in by:
            raise UsageError(f"{name!r} names both a key and a value")
        try:
            function, tree = parse_value(text)
            calls.append((name, function, None if tree is None else binder.bind(tree), text))
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
    terms = list(dict.fromkeys(term for _, _, term, _ in calls if term is not None))
    program = binder.builder.finish(terms)
    types, measures, outputs = result_types(program, schema), [], []
    for name, function, term, text in calls:
        argument = None if term is None else terms.index(term)
        kind = pa.null() if argument is None else types[argument]
        measure = Measure("sum" if function == "avg" else function, argument, kind)
        if measure not in measures:
            measures.append(measure)
        field = pa.field(name, _result_type(name, function, kind), nullable=function != "count")
        outputs.append(Output(field, function, measures.index(measure), sql.shortened(text)))
    return Aggregation(keys, program, tuple(measures), tuple(outputs))


def _key(name: str, schema: pa.Schema) -> pa.Field:
    key = schema.field(column_index(schema.names, name, "its input"))
    if not _has_order(key.type) or pa.types.is_floating(key.type):
        raise UsageError(
            f"by: {name!r} is {key.type}, which cannot be a key; derive an integer or a decimal"
        )
    return key


def _has_order(kind: pa.DataType) -> bool:
    stored = getattr(kind, "storage_type", kind)
    is_wide = pa.types.is_decimal(stored) or pa.types.is_fixed_size_binary(stored)
    return is_wide or kinds.family(kind) is not Family.OTHER


def _result_type(name: str, function: str, kind: pa.DataType) -> pa.DataType:
    family = kinds.family(kind)
    if function == "count":
        return pa.int64()
    if function in ("min", "max"):
        if _has_order(kind):
            return kind
    elif family in (Family.NULL, Family.BOOL, *kinds.NUMBERS):
        if function == "avg" or family is Family.FLOAT:
            return pa.float64()
        if pa.types.is_decimal(kind):
            return pa.decimal128(kinds.MAX_DIGITS, kind.scale)
        return kind if kind == pa.uint64() else pa.int64()
    raise UsageError(f"{name}: {function} cannot take values of {kind}")
