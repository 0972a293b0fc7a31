"""Chunks that take several blocks, and begin anywhere in a word of a bitmap."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.handmade import primitive

import tailrace
from tailrace.kernels.decode import codegen, fusion
from tailrace.kernels.decode.node import STRETCH

ROWS = 2 * STRETCH + 1500
EDGES = [0, 31, 32, 1023, 1024, STRETCH - 1, STRETCH, 2 * STRETCH - 1, ROWS - 1]
RNG = np.random.default_rng(5)


def positions(share):
    return np.union1d(np.flatnonzero(RNG.random(ROWS) < share), EDGES)


def runs(share):
    ends = positions(share) + 1
    values = RNG.integers(0, 99, len(ends))
    expected = np.repeat(values, np.diff(ends, prepend=0)).tolist()
    return hm.run_end(ends, primitive(values, "i8")), expected


def patches(share):
    rows, expected = positions(share), [None] * ROWS
    for row in rows.tolist():
        expected[row] = -row
    return hm.sparse(None, rows, primitive(-rows, "i8")), expected


def packed(width):
    values = RNG.integers(0, 2**width, ROWS)
    return hm.bit_packed(values, "i8", width), values.tolist()


@pytest.mark.parametrize(
    ("make", "size"),
    [
        *((make, share) for make in (runs, patches) for share in (0, 0.1, 1)),
        *((packed, width) for width in (31, 32, 33)),
    ],
)
def test_every_row_of_every_stretch(make, size, tmp_path, kernel_backend):
    array, values = make(size)
    layout = hm.chunked(hm.flat(array, ROWS), hm.flat(array, ROWS))
    path = hm.write_column(tmp_path / "x.vortex", pa.int64(), layout)
    for rows in (slice(None), slice(STRETCH + 5, -STRETCH), slice(STRETCH - 1, STRETCH + 1)):
        found = tailrace.read(path, rows=rows, backend=kernel_backend)["x"].to_arrow()
        assert found.to_pylist() == (values * 2)[rows]


@pytest.mark.parametrize("at", [1, 30, 31, 32, 62, 123, 124, 125, 372, 4999])
def test_a_position_out_of_order_is_found_anywhere(at, tmp_path, kernel_backend):
    rows = 3 * np.arange(5000)
    rows[at] = rows[at - 1]
    array = hm.sparse(0, rows, primitive(rows, "i8"))
    path = hm.write_column(tmp_path / "x.vortex", pa.int64(), array, ROWS)
    for wanted in (slice(None), slice(0, 1)):
        with pytest.raises(tailrace.TailraceError, match="patch positions do not ascend"):
            tailrace.read(path, rows=wanted, backend=kernel_backend)


@pytest.fixture
def trees(monkeypatch):
    """As if every shape had millions of rows. Gives the names of each launched tree's nodes."""
    found, describe = [], codegen.describe

    def recording(node, writer):
        found.append([type(part).__name__ for part in node.walk()])
        return describe(node, writer)

    monkeypatch.setattr(fusion, "MANY_ROWS", 1)
    monkeypatch.setattr(codegen, "describe", recording)
    return found


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_runs_of_narrow_values_are_staged(share, trees, tmp_path, kernel_backend):
    ends = positions(share) + 1
    values = RNG.integers(0, 32, len(ends))
    patched = np.arange(3, len(ends), 5)
    stored = hm.bit_packed(values, "u2", 5, patched=(patched, patched + 999, 0))
    values[patched] = patched + 999
    chunk = hm.flat(hm.run_end(ends, stored, offset=1), ROWS - 1)
    path = hm.write_column(tmp_path / "x.vortex", pa.uint16(), hm.chunked(chunk, chunk))
    expected = np.repeat(values, np.diff(ends, prepend=0))[1:].tolist() * 2
    for rows in (slice(None), slice(STRETCH + 5, -STRETCH), slice(STRETCH - 1, STRETCH + 1)):
        found = tailrace.read(path, rows=rows, backend=kernel_backend)["x"].to_arrow()
        assert found.to_pylist() == expected[rows]
    assert {tree[0] for tree in trees} == {"StagedRuns"}


def test_runs_that_can_be_null_or_damaged_are_not(trees, tmp_path, kernel_backend):
    def read(array):
        path = hm.write_column(tmp_path / "x.vortex", pa.uint8(), array, 4)
        return tailrace.read(path, backend=kernel_backend)["x"].to_arrow().to_pylist()

    nulls = hm.run_end([1, 4], primitive([5, 6], "u1", [hm.bools([0, 1])]))
    assert read(nulls) == [None, 6, 6, 6]
    garbage = hm.run_end([1, 4], hm.dictionary([9, 0], primitive([7], "u1"), 1))
    hidden = hm.Array("vortex.masked", children=[garbage, hm.bools([0, 1, 1, 1])])
    assert read(hidden) == [None, 7, 7, 7]
    assert not any("StagedRuns" in tree for tree in trees)


def test_staged_runs_that_stop_short(trees, tmp_path, kernel_backend):
    array = hm.run_end([1, 9], primitive([5, 6], "u1"))
    path = hm.write_column(tmp_path / "x.vortex", pa.uint8(), array, ROWS)
    with pytest.raises(tailrace.TailraceError, match="do not reach the last row"):
        tailrace.read(path, backend=kernel_backend)
    assert trees[0][0] == "StagedRuns"


def test_only_as_many_runs_are_staged_as_fit(trees, tmp_path, kernel_backend):
    parts = [hm.run_end([1, 3], primitive([k, k + 1], "u2")) for k in range(3)]
    types = hm.message(dict.fromkeys((1, 2, 3), hm.ptype("u2")))
    array = hm.Array("vortex.datetimeparts", types, children=parts)
    path = hm.write_column(tmp_path / "x.vortex", pa.timestamp("ms"), array, 3)
    found = tailrace.read(path, backend=kernel_backend, dispatch="fused")["x"].to_arrow()
    assert found.cast(pa.int64()).to_pylist() == [1002, 86_402_003, 86_402_003]
    assert (trees[0].count("StagedRuns"), trees[0].count("RunEnd")) == (2, 1)


@pytest.mark.parametrize("power", [0.1, 1, 10])
def test_positions_that_crowd_at_one_end(power, tmp_path, kernel_backend):
    count = 12 * STRETCH
    rows = np.unique((RNG.random(20_000) ** power * count).astype(int))
    array = hm.sparse(-1, rows, primitive(rows, "i8"))
    path = hm.write_column(tmp_path / "x.vortex", pa.int64(), array, count)
    found = tailrace.read(path, backend=kernel_backend)["x"].to_arrow().to_numpy()
    assert (found == np.where(np.isin(np.arange(count), rows), np.arange(count), -1)).all()


@pytest.mark.parametrize("long_one", [0, 5, 11])
def test_blocks_find_their_chunks_whatever_the_sizes(long_one, tmp_path, kernel_backend):
    sizes = np.where(np.arange(12) == long_one, 9 * STRETCH, 3)
    parts = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
    layout = hm.chunked(*(hm.flat(primitive(part, "i8"), len(part)) for part in parts))
    path = hm.write_column(tmp_path / "x.vortex", pa.int64(), layout)
    found = tailrace.read(path, backend=kernel_backend)["x"].to_arrow()
    assert found.to_pylist() == list(range(sizes.sum()))
