"""Filters through `tailrace.read`, with pruning and without."""

import functools
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import vortex
from support.compare import assert_same
from support.pco_streams import with_later_pco
from support.sql import RandomSql, decimals, duck, mixed_table

import tailrace
from tailrace.kernels.compute.expressions.binder import condition_program
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones

ROWS = 600_000


@functools.cache
def ordered_table():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    x = row + rng.random(ROWS)
    x[-5] = np.nan
    return pa.table(
        {
            "n": row * 1000 + rng.integers(0, 1000, ROWS),
            "x": x,
            "day": pa.array((row // 1000).astype("i4")).cast(pa.date32()),
            "name": np.char.add("k", (100 + row // 1000).astype(str)),
            "price": pa.array(row.astype("i4")).cast(pa.decimal128(15, 2)),
            "late": pa.array(rng.integers(0, 9, ROWS), mask=row < ROWS - 100),
            "seven": np.full(ROWS, 7),
        }
    )


@pytest.fixture(scope="module")
def ordered_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("ordered") / "ordered.vortex"
    vortex.io.write(ordered_table(), str(path))
    return path


F = pc.field
PRUNED = {
    "n < 5000 or n > 599990000": (F("n") < 5000) | (F("n") > 599_990_000),
    "not (x < 599000)": ~(F("x") < 599_000),
    "day = '1970-01-03' and seven = 7": F("day").cast("int32") == 2,
    "name like 'k40%' and late is null": pc.starts_with(F("name"), "k40"),
    "name in ('k100', 'zz') and x > 3": (F("name") == "k100") & (F("x") > 3),
    "price between 1.005 and 2 * 10": (F("n") >= 2000) & (F("n") < 21_000),
    "late > 3": F("late") > 3,
    "seven <> 7": F("seven") != 7,
    "1 = 2": F("n") < 0,
}


@pytest.mark.parametrize("condition", PRUNED)
def test_pruning_skips_bytes_and_keeps_the_answer(ordered_file, backend, condition):
    expected = ordered_table().filter(PRUNED[condition]).select(["x", "name"])
    pruned, whole = (
        tailrace.read(ordered_file, ["x", "name"], condition, backend=backend, prune=prune)
        for prune in (True, False)
    )
    assert_same(pruned, expected)
    assert_same(whole, expected)
    assert whole.report.bytes_skipped == 0
    assert pruned.report.bytes_skipped > whole.report.bytes_read / 3
    assert pruned.report.bytes_read + pruned.report.bytes_skipped == whole.report.bytes_read


def test_rows_come_before_the_filter_and_dictionaries_stay(ordered_file, backend):
    condition, rows = "name = 'k101' or name >= 'k699'", slice(1990, -995)
    found = tailrace.read(ordered_file, ["name"], condition, rows, backend, dictionaries=True)
    assert pa.types.is_dictionary(found["name"].type)
    assert found["name"].to_arrow().to_pylist() == ["k101"] * 10 + ["k699"] * 5


def test_the_cpu_decodes_the_right_rows_of_a_pruned_file(write, kernel_backend):
    table = ordered_table().select(["n", "x"])
    path, condition = with_later_pco(write(table, compact=True)), "n < 5000 or n > 599990000"
    with pytest.warns(RuntimeWarning, match="pco"):
        found = tailrace.read(path, filter=condition, backend=kernel_backend)
    assert found.report.bytes_skipped
    assert_same(found, table.filter(PRUNED[condition]))


@pytest.mark.parametrize("prune", [True, False])
@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ([1, 2, math.nan, math.nan], [0, 3, 2]),
        ([1, 1, math.nan, None], [0, 1, 1]),
        ([math.nan], [0, 1, 1]),
    ],
)
def test_nans_lie_outside_the_statistics(write, backend, prune, values, counts):
    path, conditions = write({"x": values}), ("x >= 100", "x <> 1", "not (x < 100)")
    assert [
        len(tailrace.read(path, None, c, None, backend, prune=prune)) for c in conditions
    ] == counts


def test_long_strings_are_only_bounded(write, backend):
    texts = ["x" * 100 + "b", "x" * 100 + "a", "\U0010ffff" * 30]
    for values in (texts[:2], texts):
        found = tailrace.read(write({"s": values}), filter=f"s = '{values[-1]}'", backend=backend)
        assert found["s"].to_arrow().to_pylist() == values[-1:]


def test_a_zone_with_a_match_is_never_ruled_out():
    table, maker, size, ruled_out = mixed_table(), RandomSql(7), 3, 0
    starts = np.arange(0, len(table), size)

    def statistics(column):
        zones = [column[start : start + size] for start in starts]
        ends = [pa.array([pc.min_max(zone)[end] for zone in zones]) for end in ("min", "max")]
        nulls = np.array([zone.null_count for zone in zones])
        return Statistics(starts, *ends, nulls > 0, nulls < size, np.zeros(len(starts), bool))

    known = {name: statistics(table[name]) for name in table.column_names}
    for text in (maker.condition(2) for _ in range(200)):
        truth = duck(f"select coalesce({text}, false) from t", t=table)[0].to_numpy()
        _, is_possible = possible_zones([condition_program(text, table.schema)], known)
        assert (is_possible >= truth.reshape(-1, size).any(axis=1)).all(), text
        ruled_out += (~is_possible).sum()
    assert ruled_out > 2000


def test_wide_decimals_ride_along(write, backend):
    table = pa.table({"k": [1, 2, 3], "d": decimals([10**60, -1, 5], 70, 3)})
    assert_same(tailrace.read(write(table), filter="k <> 2", backend=backend), table.take([0, 2]))


def scanned(table, backend, **options):
    return tailrace.scan(table, backend=backend, executor="local", **options)


def test_matrices_stay_in_their_rows(backend):
    """PyArrow itself filters these wrongly once they have been sliced."""
    pairs = pa.FixedSizeListArray.from_arrays(np.arange(240.0), 2)
    table = pa.table({"matrix": pa.FixedSizeListArray.from_arrays(pairs, 3), "n": np.arange(40)})
    sliced = scanned(table, backend, partition_rows=8).map(lambda rows: rows.to_arrow()[1:])
    expected = [row for row in table.to_pylist() if row["n"] % 2 == 0 and row["n"] % 8]
    assert sliced.filter("n % 2 = 0").to_arrow().to_pylist() == expected


def test_a_users_own_type_passes_through_steps(backend):
    class Metres(pa.ExtensionType):
        def __arrow_ext_serialize__(self):
            return b""

        @classmethod
        def __arrow_ext_deserialize__(cls, storage, _):
            return cls(storage, "metres")

    heights = pa.ExtensionArray.from_storage(Metres(pa.int64(), "metres"), pa.array([7, 8, 9]))
    rows = scanned(pa.table({"n": [1, 2, 3], "height": heights}), backend).filter("n > 1")
    assert rows.derive(m="n + 1").to_arrow().to_pydict() == {
        "n": [2, 3],
        "height": [8, 9],
        "m": [3, 4],
    }
    assert rows.aggregate(total="sum(n)").to_arrow()["total"].to_pylist() == [5]
