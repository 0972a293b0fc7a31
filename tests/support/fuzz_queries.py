"""Compares random queries with DuckDB, and prints those that differ.

PYTHONPATH=tests python -m support.fuzz_queries BACKEND FIRST_SEED COUNT
"""

import itertools
import math
import sys
import tempfile
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import vortex
from support.random_expressions import flights_tables
from support.random_queries import random_query

import tailrace

PARTITION_ROWS = 64
# DuckDB sums integers as HUGEINT, which reaches Arrow as this.
HUGEINT = pa.decimal128(38, 0)


class Comparison:
    """The tables for DuckDB, and for Tailrace in each of the forms that a table may take."""

    def __init__(self, folder, backend):
        self._options = {"backend": backend, "executor": "local"}
        self._duckdb, tables = connect(), flights_tables()
        self.forms = {"memory": tables, "partitions": {}, "parquet": {}, "vortex": {}}
        for name, table in tables.items():
            parquet, copy = Path(folder, f"{name}.parquet"), Path(folder, f"{name}.vortex")
            pq.write_table(table, parquet, row_group_size=PARTITION_ROWS)
            vortex.io.write(table, str(copy))
            self.forms["parquet"][name], self.forms["vortex"][name] = parquet, copy
            pieces = tailrace.scan(table, partition_rows=PARTITION_ROWS, **self._options)
            self.forms["partitions"][name] = pieces

    def case(self, seed):
        """A query and a form. A third of queries give no rows, so most seeds pass over those."""
        attempts = (random_query(f"{seed}/{attempt}") for attempt in itertools.count())
        query = next(query for query in attempts if self._serves(query, seed % 3 == 0))
        return query, list(self.forms)[seed % len(self.forms)]

    def _serves(self, query, may_be_empty):
        try:
            return len(self.expected(query)) > 0 or may_be_empty
        except (duckdb.InternalException, duckdb.ConversionException) as error:
            # No query has a cast that can fail, so both are faults of DuckDB's.
            print(f"DuckDB raises {type(error).__name__}, so this is passed over: {query}")
            self._duckdb = connect()
            return False

    def expected(self, query):
        return self._duckdb.sql(query.text, params=query.params).to_arrow_table()

    def check_without_optimiser(self, query, form):
        """A second opinion, since DuckDB's optimiser changes a few answers."""
        self._duckdb.execute("pragma disable_optimizer")
        try:
            self.check(query, form)
        finally:
            self._duckdb.execute("pragma enable_optimizer")

    def check(self, query, form):
        expected, tables = self.expected(query), self.forms[form]
        rows = tailrace.sql(query.text, tables=tables, params=query.params, **self._options)
        found = rows.to_arrow()
        assert found.column_names == expected.column_names, "the names differ"
        for ours, theirs in zip(found.schema.types, expected.schema.types, strict=True):
            assert theirs == HUGEINT or family(ours) == family(theirs), f"{ours} is not {theirs}"
        assert len(found) == len(expected), f"{len(found)} rows are not {len(expected)}"
        both = (rows_of(table, query.is_ordered) for table in (found, expected))
        for ours, theirs in zip(*both, strict=True):
            assert ours == theirs or all(map(is_close, ours, theirs)), f"{ours} is not {theirs}"


def connect():
    connection = duckdb.connect(config={"threads": 1})
    for name, table in flights_tables().items():
        connection.from_arrow(table).create(name)
    return connection


def family(kind):
    if pa.types.is_decimal(kind):
        return f"decimal with {kind.scale} places"
    return "integer" if pa.types.is_integer(kind) else "string" if "string" in str(kind) else kind


def rows_of(table, is_ordered):
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return rows if is_ordered else sorted(rows, key=lambda row: [(x is None, x) for x in row])


def is_close(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-12)
    return ours == theirs


def failure(check, query, form):
    try:
        check(query, form)
    except Exception as error:
        return error
    return None


def main(backend, first, count):
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(folder, backend)
        for seed in range(int(first), int(first) + int(count)):
            query, form = comparison.case(seed)
            if not (error := failure(comparison.check, query, form)):
                continue
            print(f"seed {seed}, from {form}: {error!r}\n  {query}", flush=True)
            if failure(comparison.check_without_optimiser, query, form):
                failures += 1
            else:
                print("  Without its optimiser, DuckDB agrees with Tailrace.", flush=True)
    print(f"{failures} of {count} queries failed")
    return failures


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])) if len(sys.argv) == 4 else __doc__)
