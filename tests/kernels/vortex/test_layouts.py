"""Several ranges of rows, found in one walk of a column's layouts."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm

import tailrace
from tailrace.kernels.columns.ranges import flagged
from tailrace.kernels.runtime.backends import device_for
from tailrace.kernels.storage.refusals import Refused
from tailrace.kernels.vortex.container.contents import contents_of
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


def test_a_file_that_is_opened_again_is_not_walked_again(file):
    (column,), rows = file.columns, [range(3, 40)]
    with VortexFile(file.path) as again:
        assert locate(again, column, rows) is locate(file, column, rows)
        assert locate(again, column, [range(3, 41)]).length == 38


def test_only_a_few_walks_are_remembered(file):
    for start in range(ROWS):
        assert locate(file, file.columns[0], [range(start, ROWS)]).length == ROWS - start
        assert sum(len(found.segments()) for found in file.walks.values()) <= 4 * len(file.layouts)


def test_a_rewritten_file_shares_nothing_stale(tmp_path, kernel_backend):
    """The first two have the same footer and layouts, and the third has the same size."""
    path = tmp_path / "t.vortex"
    for start, cut in ((0, 16), (100, 16), (100, 32)):
        chunks = numbers(start, start + cut), numbers(start + cut, start + 48)
        hm.write_column(path, pa.int32(), hm.chunked(*chunks))
        found = tailrace.read(path, rows=slice(8, 40), backend=kernel_backend)
        assert found["x"].to_arrow().to_pylist() == list(range(start + 8, start + 40))


def test_a_remembered_footer_does_not_vouch_for_a_shorter_file(tmp_path):
    path = hm.write_column(tmp_path / "t.vortex", pa.int32(), numbers(0, 9999))
    with VortexFile(path) as file:
        parts = file._located(file._postscript, 0, "schema"), file.footer_bytes
        with pytest.raises(Refused, match="past the end of the file"):
            contents_of(*parts, file.layout_bytes.tobytes(), 999)
