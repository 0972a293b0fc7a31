"""The jobs as DuckDB does them, on Parquet and with all cores."""

import duckdb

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
