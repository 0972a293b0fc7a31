"""The rows that the tests of many small files write, and how they check an answer."""

import duckdb
import numpy as np
import pyarrow as pa

SIZES = [400, 1, 700, 0, 333, 256, 512, 90, 650, 17, 400, 401]


def rows_of(start, count):
    n = np.arange(start, start + count)
    words = pa.array([f"wörd {k % 7 + start % 3}" for k in n], pa.string(), mask=n % 11 == 0)
    return pa.table({"n": n, "holes": pa.array(n * 0.5, mask=n % 3 + start == 0), "text": words})


def tables(sizes=SIZES):
    return [rows_of(sum(sizes[:k]), size) for k, size in enumerate(sizes)]


WHOLE = pa.concat_tables(tables())


def by_duckdb(query, table=WHOLE):
    return duckdb.connect().register("t", table).sql(query).fetchall()


def as_tuples(dataset):
    return [tuple(row.values()) for row in dataset.to_arrow().to_pylist()]
