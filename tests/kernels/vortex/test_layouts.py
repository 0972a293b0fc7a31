"""Several ranges of rows, found in one walk of a column's layouts."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm

from tailrace.kernels.columns.ranges import flagged
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import locate
from tailrace.kernels.vortex.read import Request, read_table

ROWS = 60


def numbers(start, stop, dtype="i4"):
    return hm.flat(hm.primitive(np.arange(start, stop), dtype), stop - start)


@pytest.fixture
def file(tmp_path):
    """Each row holds its own number."""
    codes = hm.chunked(numbers(0, 7, "u1"), numbers(7, 20, "u1"))
    layout = hm.chunked(
        numbers(0, 9),
        numbers(9, 9),
        hm.chunked(numbers(9, 10), numbers(10, 22), numbers(22, 30)),
        hm.Layout("vortex.dict", 20, [numbers(30, 50), codes]),
        numbers(50, ROWS),
    )
    with VortexFile(hm.write_column(tmp_path / "t.vortex", pa.int32(), layout)) as opened:
        yield opened


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_any_ranges_give_their_rows(file, kernel_backend, share):
    rng = np.random.default_rng(0)
    for _ in range(10):
        is_wanted = rng.random(ROWS) < share
        ranges = flagged(np.arange(ROWS), is_wanted, ROWS)
        table = read_table(device_for(kernel_backend), Request(file, file.columns, ranges))
        assert table.to_arrow()["x"].to_pylist() == np.flatnonzero(is_wanted).tolist()


def test_ranges_share_a_dictionary(file):
    located = locate(file, file.columns[0], [range(31, 33), range(35, 36), range(40, 55)])
    assert located.dictionary.length == 20
