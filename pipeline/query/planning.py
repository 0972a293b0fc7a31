"""From a query's text and its tables to a source that a plan can read."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.names import Names
from tailrace.kernels.compute.expressions import parameters, sql
from tailrace.kernels.errors import UsageError
from tailrace.kernels.runtime.forks import freed_by_fork
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.memory import MemorySource
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.query import Query, Results, SqlSource
from tailrace.pipeline.plan.step import Step, keeps_all_columns
from tailrace.pipeline.query.binding import QueryBinder
from tailrace.pipeline.query.estimates import Estimates
from tailrace.pipeline.query.lowering import ONE_ROW, Branches, Chain, Lowering
from tailrace.pipeline.query.optimising import Optimiser

_REMEMBERED = 128


class _Planned(NamedTuple):
    chain: Chain
    tables: Mapping[str, Hashable]  # each table's `likeness`, by its name in the query
    starred: Collection[str]  # the tables for all of whose columns a `*` may stand


_plans: dict[Hashable, _Planned] = {}  # by a query's text and parameters
_plans_lock = freed_by_fork(threading.Lock())


class Catalog:
    """A query's tables. One is opened when the query first names it."""

    def __init__(self, names: Sequence[str], open_table: Callable[[str, bool], Query]) -> None:
        """`open_table` is given one of the `names` and True, or else a path and False."""
        self.opened: dict[str, Query] = {}
        self._names, self._open = Names(names), open_table
        self._given, self._schemas = names, dict[str, pa.Schema]()
        self.spellings: dict[str, str] = {}  # the table for each name that the query has used

    def columns_of(self, written: str) -> tuple[str, Sequence[str]]:
        alike = self._names.alike(written)
        name = alike[0] if len(alike) == 1 else written
        is_given = name in self._names.places
        if not (is_given or {*"./$"} & {*name}):
            listed = ", ".join(self._given) or "none"
            raise UsageError(f"there is no table {written!r}; `tables` has {listed}")
        if name not in self.opened:
            table = self.opened[name] = self._open(name, is_given)
            if (schema := table.schema) is None:
                raise UsageError(f"a map step hides the columns of {name!r}; persist it first")
            self._schemas[name] = schema
        self.spellings[written] = name
        return name, self._schemas[name].names

    def schema(self, table: str) -> pa.Schema:
        return self._schemas[table]

    def rows(self, table: str) -> int:
        return self.opened[table].source_rows

    def bounds(self, table: str, name: str) -> tuple[int, int] | None:
        source = self.opened[table].source
        return source.bounds(name) if isinstance(source, FileSource) else None

    def likeness(self, written: str) -> Hashable:
        """Returns all that a plan depends on, except statistics, which affect only its speed."""
        name = self.columns_of(written)[0]
        return name, self._schemas[name].serialize().to_pybytes(), self.rows(name)


def sql_source(text: str, catalog: Catalog, given: Mapping[str, Any]) -> SqlSource:
    """Plans a query. This opens the tables that it names and checks it, but reads no rows."""
    values = {name: parameters.plain_value(name, value) for name, value in given.items()}
    try:
        chain, _, starred = _remembered(text, catalog, values)
        for table in map(catalog.opened.__getitem__, starred):
            if isinstance(table.source, FileSource) and keeps_all_columns(table.steps):
                table.source.require_same_columns()
    except UsageError as error:
        raise UsageError(without_secrets(f"sql: {error}")) from None
    except RecursionError:
        raise UsageError("sql: the query is nested too deeply") from None
    query = _Opening(catalog.opened).query(chain)
    return SqlSource(query, chain.schema, text, values, catalog.opened)


def _remembered(text: str, catalog: Catalog, values: Mapping[str, Any]) -> _Planned:
    """Plans a query or takes its plan from a cache, since planning can take as long as running."""
    key = text if isinstance(text, str) else None, repr(sorted(values.items()))
    found = _plans.get(key)
    if found and all(catalog.likeness(name) == was for name, was in found.tables.items()):
        return found
    found = _planned(sql.parse_query(text), catalog, values)
    with _plans_lock:
        if len(_plans) >= _REMEMBERED:
            del _plans[next(iter(_plans))]
        _plans[key] = found
    return found


def _planned(tree: exp.Expr, catalog: Catalog, values: Mapping[str, Any]) -> _Planned:
    binder, estimates = QueryBinder(catalog.columns_of, values), Estimates(catalog)
    node, entries = binder.query(tree, None)
    lowering = Lowering(catalog.schema, estimates, binder.make)
    names = {entry.name: entry.column for entry in entries}
    chain = lowering.lowered(Optimiser(node, estimates).optimised(), names)
    tables = {name: catalog.likeness(name) for name in list(catalog.spellings)}
    has_star = any(not isinstance(star.parent, exp.Func) for star in tree.find_all(exp.Star))
    return _Planned(chain, tables, lowering.whole_tables if has_star else ())


class _Opening:
    """Turns chains into `Query`s, by putting the open tables in place of their names."""

    def __init__(self, tables: Mapping[str, Query]) -> None:
        self._tables, self._results = tables, dict[Branches, Query]()

    def query(self, chain: Chain) -> Query:
        origin = chain.origin
        if isinstance(origin, Branches) and origin not in self._results:
            queries = list(map(self.query, origin.chains))
            self._results[origin] = Query(Results(queries, origin.schema, origin.rows), ())
        if isinstance(origin, Branches):
            first = self._results[origin]
        else:
            first = _one_row() if origin is None else self._tables[origin]
        steps = [self._step(step, other) for step, other in chain.steps]
        return Query(first.source, [*first.steps, *steps], first.reading)

    def _step(self, step: Step, other: Chain | None) -> Step:
        if other and isinstance(step, Join):
            return dataclasses.replace(step, other=self.query(other))
        return step


@functools.cache
def _one_row() -> Query:
    return Query(MemorySource(ONE_ROW, None), ())
