"""`tailrace.sql`: a whole query as a data set."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tailrace.kernels.columns.hints import Backend
from tailrace.kernels.errors import UsageError
from tailrace.pipeline import executors
from tailrace.pipeline.dataset import Dataset, scan
from tailrace.pipeline.job import config, loading
from tailrace.pipeline.job.hints import Data, ExecutorName, Parameter
from tailrace.pipeline.plan.query import Query
from tailrace.pipeline.query.planning import Catalog, sql_source

if TYPE_CHECKING:
    from distributed import Client


def sql(
    query: str,
    tables: Mapping[str, Data] | None = None,
    *,
    params: Mapping[str, Parameter] | None = None,
    client: Client | None = None,
    backend: Backend = "auto",
    executor: ExecutorName | None = None,
) -> Dataset:
    """Plans a SELECT query, written in DuckDB's dialect, and returns it as a lazy data set.

    `tables` maps the names in the query to data sets, or to anything that `scan` takes. A path such
    as `FROM 'folder/*.parquet'` needs no entry. `params` has a value for each `$name`, which is
    never read as SQL. The whole query is checked here, and no row is read.

    `client`, `backend` and `executor` are as for `scan`. Without them, a query on data sets runs
    where they would. Otherwise one on small tables runs in this process, unless `scan` has already
    started a cluster.

    >>> sales = {"shop": ["a", "b", "a"], "price": [3, 5, 4]}
    >>> query = "SELECT shop, sum(price) AS total FROM sales WHERE price > $least GROUP BY shop"
    >>> tailrace.sql(query, {"sales": sales}, params={"least": 3}).sort("shop").head().to_pydict()
    {'shop': ['a', 'b'], 'total': [4, 5]}
    """
    tables, params = _by_name("tables", tables), _by_name("params", params)
    chosen = {"backend": backend, "executor": executor or "dask"}
    settings = loading.checked(config.Cluster, chosen, "sql got a bad argument")
    executors.require_no_client_if_local(settings, client)
    used: list[Dataset] = []

    def open_table(name: str, is_given: bool) -> Query:
        given = tables[name] if is_given else name
        try:
            used.append(given if isinstance(given, Dataset) else scan(given))
        except UsageError as error:
            raise UsageError(f"tables.{name}: {error}" if is_given else str(error)) from None
        return used[-1]._query()

    source = sql_source(query, Catalog(list(tables), open_table), params)
    dataset = Dataset(source, config.Reading(), settings, client)
    # Unless it is told where to run, it runs where its data sets would.
    placed = sorted(filter(_is_placed, used), key=lambda each: not each._is_bound)
    if placed and not (executor or client):
        settings = placed[0]._cluster
        settings = (
            settings if backend == "auto" else settings.model_copy(update={"backend": backend})
        )
        dataset = dataclasses.replace(dataset, _cluster=settings, _client=placed[0]._client)
    elif not (executor or client):
        dataset = dataclasses.replace(dataset, _cluster=executors.for_query(settings, source.rows))
    for each in used:
        dataset = dataset._with_reach_of(each, "sql: a table")
    # A query has hundreds of small launches, and timing each would add a seventh to its time.
    untimed = dataset._cluster.model_copy(update={"trace": False})
    return dataclasses.replace(dataset, _cluster=untimed)


def _is_placed(dataset: Dataset) -> bool:
    return dataset._client is not None or (dataset._cluster.executor, dataset._cluster.backend) != (
        "dask",
        "auto",
    )


def _by_name(argument: str, given: Any) -> Mapping[str, Any]:
    given = {} if given is None else given
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise UsageError(
            f"sql: `{argument}` must be a mapping with names as keys; got {given!r:.60}"
        )
    return given
