"""Joins, sorts and the like on TPC-H tables that are on the device already, beside cuDF's own."""

import cudf_peer
import duckdb_peer
from figures import Figure, milliseconds

import tailrace
from tailrace.pipeline.cli import example_data

REPEATS = 7
TOP = "l_extendedprice DESC"
LIKE = "l_comment LIKE '%regular%'"
# A large result is checked on these rows.
SAMPLED = "(l_orderkey * 8 + l_linenumber) % 1009 = 0"


def measure(device, tables):
    folder = tables.folder / "operations"
    for name in ("lineitem", "orders"):
        if not (folder / f"{name}.parquet").exists():
            example_data.write_tpch(folder, f"{tables.scale:g}", name)
    found = list(ours(device, folder))
    device.release_memory()
    has_cudf = tables.cudf_python and cudf_peer.is_installed(tables.cudf_python)
    with cudf_peer.Server(tables.cudf_python) as server:
        for work, spent, answer, peers in found:
            yield Figure(work, "Tailrace, local", spent, "ms")
            for job, name in peers.items() if has_cudf else ():
                theirs, text = server.timed(REPEATS, job, folder / "lineitem.parquet")
                assert text == str(answer), (work, text, answer)
                yield Figure(work, f"cuDF, {name}", theirs, "ms")


def ours(device, folder):
    """Each is timed from the first method to the result, and is checked against DuckDB first."""
    lineitem, orders = (
        tailrace.scan(folder / f"{name}.parquet", backend="cuda", executor="local").persist()
        for name in ("lineitem", "orders")
    )
    duckdb, rows = duckdb_peer.connect(), lineitem.report["rows"]
    for name in ("lineitem", "orders"):
        duckdb.read_parquet(str(folder / f"{name}.parquet")).create_view(name)

    def require(found, query):
        expected = duckdb.sql(query).to_arrow_table()
        assert found.equals(expected.cast(found.schema)), query
        return found

    def timed(work):
        return milliseconds(device, work, REPEATS)

    def joined():
        return lineitem.join(orders, {"l_orderkey": "o_orderkey"}).persist()

    in_order = "l_orderkey, l_linenumber"
    both = "lineitem JOIN orders ON l_orderkey = o_orderkey"
    require(joined().filter(SAMPLED).to_arrow(), f"FROM {both} WHERE {SAMPLED} ORDER BY {in_order}")
    yield "Join lineitem to orders", timed(joined), rows, {"join": "merge"}

    for job, keys in [
        ("sort_by_price", ["l_extendedprice"]),
        ("sort_by_date", ["l_shipdate"]),
        ("sort_by_two", ["l_shipmode", "l_partkey"]),
    ]:
        by, ordered = ", ".join(keys), lineitem.sort(keys)
        sample = ordered.persist().filter(SAMPLED).to_arrow()
        require(sample, f"FROM lineitem WHERE {SAMPLED} ORDER BY {by}, {in_order}")
        spent = timed(lambda keys=keys: lineitem.sort(keys).persist())
        yield f"Sort lineitem by {by}", spent, rows, {job: "sort_values"}

    def top():
        return lineitem.sort(TOP).limit(100).to_arrow()

    last = require(top(), f"FROM lineitem ORDER BY {TOP}, {in_order} LIMIT 100")["l_extendedprice"]
    yield (
        "Top 100",
        timed(top),
        last[-1],
        {"head": "sort_values and head", "top": "top_k_order and take"},
    )

    def distinct():
        return lineitem.aggregate(n="count(DISTINCT l_partkey)").to_arrow()

    count = require(distinct(), "SELECT count(DISTINCT l_partkey) AS n FROM lineitem")[0][0]
    yield "count(DISTINCT l_partkey)", timed(distinct), count, {"count_distinct": "nunique"}

    def matching():
        return lineitem.filter(LIKE).aggregate(n="count(*)").to_arrow()

    count = require(matching(), f"SELECT count(*) AS n FROM lineitem WHERE {LIKE}")[0][0]
    yield f"Count {LIKE}", timed(matching), count, {"like": "like", "contains": "contains"}
