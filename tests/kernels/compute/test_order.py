"""Sorting, against DuckDB."""

import functools

import numpy as np
import pyarrow as pa
import pytest
from support.nvrtc import assert_compiles
from support.sql import decimals, duck, mixed_table

from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute import order
from tailrace.kernels.compute.order import launch, radix, text
from tailrace.kernels.compute.rows.launch import SOURCE
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.runtime.compile import sources

ROWS = 700
SPECIAL = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 5e-324, -1.5, 1.5]


@functools.cache
def edge_table():
    rng = np.random.default_rng(1)

    def some(values, kind=None):
        return pa.array(values, kind).take(
            pa.array(rng.integers(len(values), size=ROWS), mask=rng.random(ROWS) < 0.1)
        )

    prefix = "https://example.org/" * 5
    texts = ["", "\0", "a", "a\0", "a\0\0", "a\0b", "é", *("a" * k for k in range(2, 20))]
    table = mixed_table(ROWS)
    for name, column in {
        "special": some(SPECIAL),
        "special32": some(SPECIAL, pa.float32()),
        "ends": some([-(2**63), 2**63 - 1, 0, -1]),
        "unsigned": some([0, 2**64 - 1, 2**63], pa.uint64()),
        "wide": some(decimals([-(10**37), 10**37, 2**63, -(2**63) - 1, 0, -1], 38, 0)),
        "all wide": some(decimals([10**30 + 1, 10**30], 38, 0)),
        "zeros": some(texts),
        "urls": some([*texts, *(f"{prefix}{k % 7}{prefix}{k}" for k in range(400))]),
        "fixed": some([b"\xffab", b"\0ab", b"\0aa"], pa.binary(3)),
        "same": pa.array(["x"] * ROWS),
        "coded": some(["b", "a", "c"]).dictionary_encode(),
        "nothing": pa.nulls(ROWS),
    }.items():
        table = table.append_column(name, column)
    return table


def check(backend, table, terms, count=None):
    """Each term is a name, whether it descends, and whether its nulls come first."""
    device = device_for(backend)
    own = Table.from_arrow(device, table)
    keys = [order.SortKey(own[name], *rest) for name, *rest in terms]
    if count is None:
        found = order.argsort(device, keys, len(table))
    else:
        found = order.first_rows(device, keys, len(table), count)
    clause = ", ".join(
        f'"{name}" {"desc" * down} nulls {"first" if first else "last"}'
        for name, down, first in terms
    )
    numbered = table.append_column("place", [np.arange(len(table))])
    expected = duck(f"select place from t order by {clause}, place", t=numbered)[0].to_pylist()
    assert (device.download(found) if device else found).tolist() == expected[:count], clause


@pytest.fixture(autouse=True)
def few_rows_as_without_a_gpu(monkeypatch):
    monkeypatch.setattr(launch, "_MULTIPROCESSORS_PER_FEW", 10**6)


@pytest.mark.parametrize("rows", [launch.FEW_ROWS, ROWS])
def test_every_type_sorts_as_in_duckdb(backend, rows):
    table = edge_table()[:rows]
    for k, name in enumerate(table.column_names):
        check(backend, table, [(name, bool(k + rows // ROWS & 1), bool(k & 2))])


ARRANGEMENTS = {
    "shuffled": lambda places: np.random.default_rng(3).permutation(places),
    "ascending": lambda places: places,
    "descending": lambda places: -places,
    "equal": lambda places: 0 * places,
}


@pytest.fixture
def sorted_sizes(monkeypatch):
    """The number of rows in each sort that a device runs."""
    sizes, argsort = [], launch.argsort

    def recording(device, keys, rows):
        sizes.append(rows)
        return argsort(device, keys, rows)

    monkeypatch.setattr(launch, "argsort", recording)
    return sizes


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_first_rows_sort_only_a_small_part(device, sorted_sizes, arrangement):
    table = pa.table({"n": ARRANGEMENTS[arrangement](np.arange(50_001))})
    check(device.backend, table, [("n", False, False)], 20)
    assert 20 <= max(sorted_sizes) < 400


@pytest.mark.parametrize("count", [250, 251, 499, 500])
def test_a_large_limit_sorts_no_more_than_a_whole_sort(device, sorted_sizes, count):
    table = pa.table({"n": ARRANGEMENTS["shuffled"](np.arange(2000))})
    check(device.backend, table, [("n", False, False)], count)
    assert count <= sum(sorted_sizes) <= len(table)


@pytest.mark.parametrize("rows", [80, 81, 159, 160, 641, 20_481])
def test_first_rows_that_the_sample_misses(backend, rows):
    # The wanted rows all have odd numbers. From 160 rows on there is a sample, of even ones alone.
    table = pa.table({"n": np.arange(rows) % 8, "nothing": pa.nulls(rows)})
    check(backend, table, [("n", True, False)], 20)
    check(backend, table, [("nothing", True, False)], 20)


def test_several_keys_and_their_first_rows(backend):
    rng, table = np.random.default_rng(2), edge_table()
    for count in (None, None, None, None, 1, 3, 40, 400, 900):
        names = rng.choice(table.column_names, 4, replace=False).tolist()
        check(backend, table, [(name, *(rng.random(2) < 0.5).tolist()) for name in names], count)
    check(backend, table, [("big", False, False), ("s", False, False)])
    unique = table.append_column("n", [rng.permutation(ROWS)])
    check(backend, unique, [("n", True, False), ("s", False, False)])


@pytest.mark.parametrize("rows", [0, 1, 4096, 9001])
def test_sizes_around_a_tile(backend, rows):
    rng = np.random.default_rng(rows)
    table = pa.table({"few": rng.integers(3, size=rows), "many": rng.integers(2**33, size=rows)})
    for count in (None, 0, 10):
        check(backend, table, [("few", True, False)], count)
    check(backend, table, [("many", False, False)])


@pytest.mark.gpu
def test_millions_of_rows():
    rng, rows = np.random.default_rng(3), 3_000_001
    numbers = rng.integers(10**6, size=rows)
    table = pa.table({"x": rng.normal(size=rows), "n": numbers, "s": pa.array(numbers).cast("str")})
    for name in table.column_names:
        check("cuda", table, [(name, True, False)])
        check("cuda", table, [(name, False, False)], 100)


def test_the_kernels_of_sorts_and_joins_compile():
    for program in (launch.program(), radix.program(), text.program(), (sources.load(SOURCE), ())):
        assert_compiles(*program, "sm_80")
