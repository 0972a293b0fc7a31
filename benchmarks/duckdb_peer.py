"""The jobs as DuckDB does them, on Parquet and with all cores."""

import duckdb
import numpy as np
import pyarrow as pa
import sqlglot

Q6 = """
SELECT sum(l_extendedprice * l_discount) AS revenue FROM read_parquet($1)
WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
  AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24
"""
Q1 = """
SELECT l_returnflag, l_linestatus, sum(l_quantity) AS sum_qty,
  sum(l_extendedprice) AS sum_base_price,
  sum(l_extendedprice * (1 - l_discount)) AS sum_disc_price,
  sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS sum_charge,
  avg(l_quantity) AS avg_qty, avg(l_extendedprice) AS avg_price, avg(l_discount) AS avg_disc,
  count(*) AS count_order
FROM read_parquet($1) WHERE l_shipdate <= DATE '1998-09-02' GROUP BY ALL ORDER BY ALL
"""
SUM = "SELECT sum(l_quantity) AS total FROM read_parquet($1)"


def connect():
    connection = duckdb.connect()
    connection.execute("SET parquet_metadata_cache = true")
    return connection


def query(connection, text, path):
    return connection.sql(text, params=[str(path)]).to_arrow_table()


def rewrite(connection, path, folder):
    """A file for each thread, in no order, which is its fastest way."""
    options = "FORMAT parquet, PER_THREAD_OUTPUT, OVERWRITE, PRESERVE_ORDER false"
    connection.execute(f"COPY (FROM read_parquet($1)) TO $2 ({options})", [str(path), str(folder)])


def difference(found, expected, text):
    """How an answer to a query differs from DuckDB's, if it does. Tied rows may come in any order.

    Decimals are compared exactly, and doubles to 12 digits.
    """
    if found.shape != expected.shape:
        return f"its shape is {found.shape}, not {expected.shape}"
    found = found.rename_columns(expected.column_names)
    order = sqlglot.parse_one(text, "duckdb").args.get("order")
    for name in [term.this.name for term in order.expressions] if order else ():
        if found[name].to_pylist() != expected[name].to_pylist():
            return f"{name} has other values, or another order"
    doubles = {field.name for field in expected.schema if field.type == pa.float64()}
    names = sorted(expected.column_names, key=doubles.__contains__)
    ours, theirs = (
        sorted(table.select(names).to_pylist(), key=lambda row: list(map(str, row.values())))
        for table in (found, expected)
    )
    for name in names:
        values = [[row[name] for row in rows] for rows in (ours, theirs)]
        if name in doubles:
            is_same = np.allclose(*np.array(values, float), 1e-12, 0, equal_nan=True)
        else:
            is_same = values[0] == values[1]
        if not is_same:
            return f"{name} has other values"
    return None
