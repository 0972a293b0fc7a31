"""Host tables, in any chunks, to a device."""

import numpy as np
import pyarrow as pa
import pytest
from support.compare import assert_same

import tailrace
from tailrace.kernels.columns import offsets, upload
from tailrace.kernels.columns.table import Table

ROWS = 300


@pytest.fixture(params=["joined", "direct", "staged"])
def way(request, monkeypatch):
    """Sends small tables by each of the ways that their sizes could choose."""
    if request.param != "joined":
        monkeypatch.setattr(upload, "_chunks", lambda column: column.chunks)
    if request.param == "staged":
        monkeypatch.setattr(upload, "STAGED_UPLOAD_BYTES", 1)


def every_layout():
    rng = np.random.default_rng(0)

    def column(make, kind=None):
        return pa.array([None if rng.random() < 0.2 else make(k) for k in range(ROWS)], kind)

    def words(k):
        return [None if n == 2 else "é" * (k % 5) for n in range(k % 4)]

    pair = pa.list_(pa.list_(pa.int16(), 2), 2)
    return pa.table(
        {
            "dense": np.arange(ROWS),
            "late_nulls": pa.array(np.arange(ROWS) / 3, mask=np.arange(ROWS) > 200),
            "bool": column(lambda k: k % 3 == 0),
            "null": pa.nulls(ROWS),
            "text": column(lambda k: "x" * (k % 9)),
            "large": column(lambda k: bytes(k % 7), pa.large_binary()),
            "json": column(str).cast(pa.json_()),
            "decimal": column(int, pa.decimal128(20, 2)),
            "list": column(words),
            "large_list": column(words, pa.large_list(pa.string())),
            "matrix": column(lambda k: [[k, 1], [None, k]], pair),
            "struct": column(lambda k: {"a": k % 2 == 0, "b": words(k)}),
            "map": column(lambda k: {str(k): k}, pa.map_(pa.string(), pa.int32())),
            "coded": column(lambda k: str(k % 4)).dictionary_encode(),
        }
    )


@pytest.mark.parametrize(
    "cuts",
    [[(0, ROWS)], [(13, 250)], [(0, 7), (7, 7), (100, 171), (3, 4), (230, ROWS)], [(5, 5)], []],
    ids=["whole", "slice", "chunks", "no rows", "no chunks"],
)
def test_every_layout_arrives(device, way, cuts):
    whole = every_layout()
    columns = [
        pa.chunked_array([column.chunk(0)[start:stop] for start, stop in cuts], column.type)
        for column in whole.columns
    ]
    table = pa.table(columns, whole.column_names)
    found = Table.from_arrow(device, table).to_arrow()
    found.validate(full=True)
    assert found.schema == table.schema
    assert found.to_pylist() == table.to_pylist()


def test_large_chunks_cross_the_staging_threads_pieces(device):
    n = np.arange(700_001)
    whole = pa.table({"n": pa.array(n, mask=n % 5 == 0), "s": pa.array(n).cast(pa.string())})
    table = pa.concat_tables([whole[400_003:], whole[5:300_000]])
    assert_same(Table.from_arrow(device, table).to_arrow(), table)


def test_offsets_widen_where_the_chunks_together_need_it(device, way, monkeypatch):
    monkeypatch.setattr(offsets, "MAX_SMALL_OFFSET", 10)
    chunk = pa.table({"s": ["abc", None, "defg"], "inner": [{"s": "abcdefg"}, None, {"s": ""}]})
    found = Table.from_arrow(device, pa.concat_tables([chunk, chunk])).to_arrow()
    assert found.schema.types == [pa.large_string(), pa.struct({"s": pa.large_string()})]
    assert found.to_pylist() == 2 * chunk.to_pylist()


def test_a_refused_column_leaves_no_copy_under_way(device, way):
    table = pa.table({"n": np.arange(9), "view": pa.array(["a"] * 9, pa.string_view())})
    with pytest.raises(tailrace.TailraceError, match="string_view cannot go to a device"):
        Table.from_arrow(device, table)
    assert not device.staging.unfinished
