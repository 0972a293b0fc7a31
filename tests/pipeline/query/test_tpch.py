"""The 22 queries of TPC-H, as the standard has them, against DuckDB."""

import pyarrow.parquet as pq
import pytest
import vortex
from support.sql import assert_like_duckdb

import tailrace
from tailrace.pipeline.cli.example_data import TPCH_QUERIES, tpch_query, write_tpch_tables

# Here every query has rows, and no two of them tie in its order.
SCALE = 0.015
FORMATS = ("vortex", "parquet")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    parquet = write_tpch_tables(tmp_path_factory.mktemp("tpch"), str(SCALE))
    copies = {name: path.with_suffix(".vortex") for name, path in parquet.items()}
    for name, path in parquet.items():
        vortex.io.write(pq.read_table(path), str(copies[name]))
    return {"parquet": parquet, "vortex": copies}


@pytest.fixture(scope="module")
def check(files):
    with pytest.importorskip("duckdb").connect() as duckdb:
        for name, path in files["parquet"].items():
            duckdb.read_parquet(str(path)).create(name)

        def check_query(name, tables, **options):
            text, params = tpch_query(name, SCALE)
            expected = duckdb.sql(text, params=params).to_arrow_table()
            assert len(expected) > expected.columns[-1].null_count
            query = tailrace.sql(text, tables=tables, params=params, **options)
            found = query.to_arrow()
            assert found.column_names == expected.column_names
            assert_like_duckdb(found, expected)
            assert (query.report["backend"], query.report["fallbacks"]) == (options["backend"], [])

        yield check_query


def cases():
    for place, name in enumerate(TPCH_QUERIES):
        for kind in FORMATS:
            yield "cpu", kind, name
            yield pytest.param("cuda", kind, name, marks=pytest.mark.gpu)
        # The emulator is slow, so there the formats take turns.
        yield "emulate", FORMATS[place % 2], name


@pytest.mark.parametrize(("backend", "kind", "name"), list(cases()))
def test_from_files(files, check, backend, kind, name):
    check(name, files[kind], backend=backend, executor="local")


@pytest.mark.parametrize("name", TPCH_QUERIES)
def test_with_two_workers(files, check, name, cluster_clients):
    """Small partitions give both workers a share of the larger tables."""
    place = TPCH_QUERIES.index(name)
    # Formats and backends take turns, since every pairing would take minutes.
    options = {"backend": "cpu" if place % 3 else "emulate", "client": cluster_clients(False)}
    tables = {
        table: tailrace.scan(path, partition_rows=8192, **options)
        for table, path in files[FORMATS[place % 2]].items()
    }
    check(name, tables, **options)
