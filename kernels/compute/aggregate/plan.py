"""What an aggregate step computes, checked against a schema."""

from __future__ import annotations

from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.names import Names
from tailrace.kernels.compute.aggregate.functions import AGGREGATES, Accumulate
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.evaluate import result_types
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.keys.keys import can_be_key
from tailrace.kernels.compute.plan_cache import cached_plan
from tailrace.kernels.errors import UsageError


class Measure(NamedTuple):
    """One column of a partial table. A sum's state serves its average too."""

    accumulate: Accumulate
    argument: int | None  # a result of the program; None for count(*)
    type: pa.DataType  # of the argument


class Output(NamedTuple):
    """One value of the result."""

    field: pa.Field
    function: str
    measure: int
    origin: str  # its SQL, for messages


class Aggregation(NamedTuple):
    """An aggregate step for one schema. `arguments` computes what its functions are given."""

    keys: tuple[pa.Field, ...]
    arguments: Program
    measures: tuple[Measure, ...]
    outputs: tuple[Output, ...]

    @property
    def columns(self) -> list[str]:
        return [*(key.name for key in self.keys), *self.arguments.named]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.keys, *(output.field for output in self.outputs)])


def parse_value(text: str) -> tuple[str, exp.Expr | None]:
    """The function, and its argument unless that is *."""
    tree = sql.parse(text).unnest()
    arguments = list(tree.iter_expressions())
    if not isinstance(tree, exp.AggFunc) or tree.key not in AGGREGATES:
        what = f"{tree.sql_name()} is not supported" if isinstance(tree, exp.AggFunc) else "got"
        *others, last = AGGREGATES
        raise UsageError(
            f"a value is one call of {', '.join(others)} or {last}, and a later derive step can "
            f"combine them; {what}: `{sql.shortened(text)}`"
        )
    function = tree.key
    if len(arguments) != 1:
        raise UsageError(f"{function} takes one argument; got `{sql.shortened(text)}`")
    if isinstance(arguments[0], exp.Distinct):
        raise UsageError(f"DISTINCT is not supported; got `{sql.shortened(text)}`")
    is_every_row = AGGREGATES[function].counts_rows and arguments[0] == exp.Star()
    return function, None if is_every_row else arguments[0]


@cached_plan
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
        row = AGGREGATES[function]
        if (result_type := row.result_type(kind)) is None:
            raise UsageError(f"{name}: {function} cannot take values of {kind}")
        measure = Measure(row.accumulate, argument, kind)
        if measure not in measures:
            measures.append(measure)
        field = pa.field(name, result_type, nullable=not row.counts_rows)
        outputs.append(Output(field, function, measures.index(measure), sql.shortened(text)))
    return Aggregation(keys, program, tuple(measures), tuple(outputs))


def _key(name: str, schema: pa.Schema) -> pa.Field:
    key = schema.field(Names(schema.names).index(name, "its input"))
    if not can_be_key(key.type):
        raise UsageError(
            f"by: {name!r} is {key.type}, which cannot be a key; derive an integer or a decimal"
        )
    return key
