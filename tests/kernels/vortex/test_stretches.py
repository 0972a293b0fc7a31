"""Chunks that take several blocks, and begin anywhere in a word of a bitmap."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.handmade import primitive

import tailrace
from tailrace.kernels.vortex.encodings.node import STRETCH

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
