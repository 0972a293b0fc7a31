"""What users order by: a column or an expression, with a direction and a place for its nulls."""

from __future__ import annotations

import re
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.types import plain_type
from tailrace.kernels.compute.expressions import parameters, sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.evaluate import evaluate, result_types
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.keys.keys import has_order
from tailrace.kernels.compute.order.key import SortKey
from tailrace.kernels.compute.plan_cache import cached_plan
from tailrace.kernels.errors import UsageError

_NULLS = re.compile(r"\sNULLS\s+(FIRST|LAST)\Z", re.IGNORECASE)
_DIRECTION = re.compile(r"\s(ASC|DESC)\Z", re.IGNORECASE)

_SEVERAL = re.compile(r"[\w\s]+,.*", re.DOTALL)


class Ordering(NamedTuple):
    """The terms of an ORDER BY, checked against a schema."""

    values: Program
    directions: tuple[tuple[bool, bool], ...]  # whether each descends, and has its nulls first

    def keys(self, table: Table) -> list[SortKey]:
        pairs = zip(evaluate(self.values, table), self.directions, strict=True)
        return [SortKey(column, *direction) for column, direction in pairs]


@cached_plan
def plan_ordering(terms: tuple[str, ...], schema: pa.Schema) -> Ordering:
    parts = [_split(term, schema) for term in terms]
    for text, _ in parts:
        if _SEVERAL.fullmatch(text) and text not in schema.names:
            raise UsageError(f"`{sql.shortened(text)}` has several terms; give them as a list")
    values = keys_program(tuple(text for text, _ in parts), schema)
    for term, kind in zip(terms, result_types(values, schema), strict=True):
        if not has_order(plain_type(kind)):
            raise UsageError(f"`{sql.shortened(term)}` is {kind}, which has no order")
    return Ordering(values, tuple(direction for _, direction in parts))


@cached_plan
def keys_program(texts: tuple[str, ...], schema: pa.Schema) -> Program:
    """Binds keys. Each text is a column's exact name, which needs no quotes, or else SQL."""
    binder, names, results = Binder(schema), set(schema.names), []
    for text in texts:
        tree = exp.column(text, quoted=True) if text in names else sql.parse(text)
        if not tree.find(exp.Column):
            raise UsageError(f"`{sql.shortened(text)}` is the same in every row; name a column")
        results.append(binder.bind(tree))
    return binder.builder.finish(results)


def _split(term: str, schema: pa.Schema) -> tuple[str, tuple[bool, bool]]:
    if term in schema.names:
        return term, (False, False)
    text, words = term.strip(), []
    for pattern in (_NULLS, _DIRECTION):
        if found := pattern.search(text):
            text = text[: found.start()].rstrip()
            words.append(found[1].upper())
    return parameters.with_values_of(term, text), ("DESC" in words, "FIRST" in words)
