"""Pco arrays. test_corpus.py has those of every type that the compact writer makes."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.compare import assert_same
from support.pco_streams import Chunk, every_kind, pco, with_later_pco

import tailrace
from tailrace.kernels.vortex.explain import explain

PARTS = "vortex.decimal_byte_parts.v2"
TYPES = ["u2", "u4", "u8", "i2", "i4", "i8", "f2", "f4", "f8"]


def write_array(folder, array, dtype, rows):
    return hm.write_column(folder / "x.vortex", pa.from_numpy_dtype(np.dtype(dtype)), array, rows)


def bits_of(column):
    array = pa.chunked_array(column).combine_chunks()
    return array.view(f"uint{array.type.bit_width}")


def assert_as_vortex_data(path, backend, **options):
    found = tailrace.read(path, backend=backend, **options)
    assert not found.report.fallbacks
    expected = tailrace.read(path, backend="cpu", **options).to_arrow()
    assert bits_of(found.to_arrow()["x"]).equals(bits_of(expected["x"]))


def assert_chunks_decode(folder, chunks, dtype, backend, **options):
    rows = sum(sum(chunk.pages) for chunk in chunks)
    assert_as_vortex_data(write_array(folder, pco(chunks, dtype, **options), dtype, rows), backend)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_mode_with_every_delta_encoding(dtype, tmp_path, kernel_backend):
    assert_chunks_decode(tmp_path, every_kind(dtype, [523, 2]), dtype, kernel_backend)


def test_every_order_with_pages_around_its_seeds_and_a_batch(tmp_path, kernel_backend):
    def pages(seeds):
        return [1, seeds, seeds + 1, 256, 256 + seeds, 257 + seeds]

    chunks = [
        *(Chunk(pages(k), "int_mult", "consecutive", k, k % 2 == 1) for k in range(1, 8)),
        *(Chunk(pages(1 << k), "int_mult", "lookback", k) for k in (0, 3, 9)),
        *(Chunk(pages(k), "int_mult", "conv1", k) for k in (2, 6, 32)),
    ]
    assert_chunks_decode(tmp_path, chunks, "i4", kernel_backend)


def test_whole_chunks_are_decoded_into_their_column(tmp_path, kernel_backend):
    chunks = [hm.flat(pco([Chunk([rows], "int_mult")], "i4"), rows) for rows in (300, 77)]
    path = hm.write_column(tmp_path / "x.vortex", pa.int32(), hm.chunked(*chunks))
    assert tailrace.read(path, backend=kernel_backend).report.launches == 1
    for rows in (slice(None), slice(300, None), slice(1, None), slice(-1)):
        assert_as_vortex_data(path, kernel_backend, rows=rows)


def test_tables_of_every_size(tmp_path, kernel_backend):
    sizes = [(0, 1), (1, 2), (2, 3), (10, 256), (12, 129), (14, 2), (14, 9000)]
    chunks = [Chunk([300], "int_mult", "lookback", 0, False, *size) for size in sizes]
    assert_chunks_decode(tmp_path, chunks, "u2", kernel_backend)


def test_more_large_tables_than_have_room_at_once(tmp_path, kernel_backend):
    chunks = [Chunk([5] * 70, table_log=13, bin_count=count) for count in (3, 4)]
    assert_chunks_decode(tmp_path, chunks, "u8", kernel_backend, header=b"\3")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_multiples_of_floats_among_special_values(dtype, write, kernel_backend):
    """The writer multiplies NaNs too, and stores how far each product is from the number."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    values = (rng.integers(-900, 900, 3000) * np.pi).astype(dtype)
    special = [np.nan, -np.nan, np.inf, -np.inf, -0.0, info.max, info.smallest_subnormal]
    values[::100] = rng.choice(special, 30)
    values.view(f"u{values.itemsize}")[::200] |= 5
    path = write({"x": values}, compact=True)
    assert "pco" in explain(path).columns[0].shapes[0].tree
    found = tailrace.read(path, backend=kernel_backend).to_arrow()["x"]
    assert found.to_numpy().tobytes() == values.tobytes()


@pytest.mark.parametrize("rows", [slice(None), slice(33_001, 40_100)])
def test_nulls_and_row_ranges(rows, tmp_path, kernel_backend, dispatch):
    rng, layouts = np.random.default_rng(0), []
    for length, share in (40_001, 0.03), (70, 0), (95, 0.5), (64, 1), (33, 0.9):
        valid = rng.random(length) < share
        count = int(valid.sum())
        chunks = [Chunk([count // 2, count - count // 2])] if count else []
        layouts.append(hm.flat(pco(chunks, "i4", [hm.bools(valid, 3)], length), length))
    path = write_array(tmp_path, hm.chunked(*layouts), "i4", None)
    assert_as_vortex_data(path, kernel_backend, rows=rows, dispatch=dispatch)


def test_chunks_with_unlike_numbers_of_pages_share_a_shape(tmp_path, kernel_backend):
    """The buffers of the array after them are then numbered differently in each chunk."""

    def chunk(*pages):
        rows = sum(map(sum, pages))
        parts = [pco([Chunk(some) for some in pages], "i8"), hm.primitive(range(rows), "u8")]
        return hm.flat(hm.Array(PARTS, hm.message({1: 7, 2: b"\3"}), [], parts), rows)

    layout = hm.chunked(chunk([5, 6]), chunk([9]), chunk([1] * 6, [3, 4]))
    path = hm.write_column(tmp_path / "x.vortex", pa.decimal256(76, 0), layout)
    assert len(explain(path).columns[0].shapes) == 1
    expected = tailrace.read(path, backend="cpu").to_arrow()
    assert_same(tailrace.read(path, backend=kernel_backend), expected)


def test_zigzag_has_an_unsigned_child(tmp_path, kernel_backend):
    array = hm.Array("vortex.zigzag", children=[pco([Chunk([50])], "u8")])
    assert_as_vortex_data(write_array(tmp_path, array, "i8", 50), kernel_backend)


def test_columns_share_one_launch_and_nulls_add_no_wait(write, device, monkeypatch):
    rng = np.random.default_rng(0)
    walks = {kind: rng.integers(-9, 9, 9000).cumsum().astype(kind) for kind in ("i2", "i4", "i8")}
    table = pa.table({k: pa.array(v, mask=rng.random(9000) < 0.1) for k, v in walks.items()})
    path, download, waits = write(table, compact=True), device.download, []
    with device.trace() as trace, monkeypatch.context() as patch:
        patch.setattr(device, "download", lambda array: waits.append(1) or download(array))
        found = tailrace.read(path, backend=device.backend)
    assert [launch.name for launch in trace.launches].count("decode_pco") == 1
    assert len(waits) == 1  # for the faults
    assert_same(found, table)


def test_another_version_goes_to_the_cpu(write, kernel_backend):
    table = pa.table({"x": np.random.default_rng(0).normal(size=3000).cumsum()})
    path = write(table, compact=True)
    assert not tailrace.read(path, backend=kernel_backend).report.fallbacks  # it leaves a recipe
    path = with_later_pco(path)
    with pytest.warns(RuntimeWarning, match="vortex.pco in 'x' .*versions 3 to 4.1"):
        assert_same(tailrace.read(path, backend=kernel_backend), table)


def with_field(at, count, value):
    def change(data):
        number = int.from_bytes(data, "little") & ~((1 << count) - 1 << at) | value << at
        return number.to_bytes(len(data), "little")

    return change


def unchanged(data):
    return data


CHUNK, PAGE = "Pco chunk's metadata is corrupt", "Pco page is corrupt"
PLAIN, ONE_BIN = Chunk([300]), {"table_log": 0, "bin_count": 1}
# The chunk and its type, which of its buffers changes and how, and the error.
DAMAGE = {
    "mode": (PLAIN, "i4", 0, with_field(0, 4, 5), CHUNK),
    "delta": (PLAIN, "i4", 0, with_field(4, 4, 4), CHUNK),
    "table-log": (PLAIN, "i4", 0, with_field(8, 4, 15), CHUNK),
    "bin-count": (PLAIN, "i4", 0, with_field(12, 15, 32), CHUNK),
    "weights": (PLAIN, "i4", 0, with_field(27, 5, 31), CHUNK),
    "offset-width": (PLAIN, "i4", 0, with_field(64, 6, 33), CHUNK),
    "short-metadata": (PLAIN, "i4", 0, lambda data: data[:-1], CHUNK),
    "no-metadata": (PLAIN, "i4", 0, lambda data: b"", CHUNK),
    "mode-of-floats": (Chunk([300], "float_quant"), "i4", 0, unchanged, CHUNK),
    "mode-of-integers": (Chunk([300], "int_mult"), "f4", 0, unchanged, CHUNK),
    "no-multiplier": (Chunk([300], "int_mult"), "i4", 0, with_field(4, 32, 0), CHUNK),
    "nan-multiplier": (Chunk([300], "float_mult"), "f4", 0, with_field(4, 32, 0), CHUNK),
    "low-bits": (Chunk([300], "float_quant"), "f4", 0, with_field(4, 8, 24), CHUNK),
    "vast-dictionary": (Chunk([300], "dict"), "i8", 0, with_field(4, 25, 2**25 - 1), CHUNK),
    "no-order": (Chunk([300], delta="consecutive", order=0), "i4", 0, unchanged, CHUNK),
    "wide-convolution": (Chunk([300], delta="conv1"), "i8", 0, unchanged, CHUNK),
    "seeds-past-window": (Chunk([300], delta="lookback", order=10), "i4", 0, unchanged, CHUNK),
    "secondary-lookback": (Chunk([9], "int_mult", "lookback", 0, True), "i4", 0, unchanged, CHUNK),
    "no-bins": (Chunk([300], **ONE_BIN), "i4", 0, lambda data: bytes(4), PAGE),
    "distance": (Chunk([300], delta="lookback", **ONE_BIN), "i4", 0, with_field(37, 32, 513), PAGE),
    "index": (Chunk([300], "dict", "consecutive"), "i4", 1, with_field(0, 32, 3999), PAGE),
    "short-page": (PLAIN, "i4", 1, lambda data: data[:-1], PAGE),
    "long-page": (PLAIN, "i4", 1, lambda data: data + b"\0", PAGE),
    "padding": (PLAIN, "i4", 1, with_field(23, 1, 1), PAGE),
    "no-page": (PLAIN, "i4", 1, lambda data: b"", PAGE),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_buffers(name, tmp_path, kernel_backend):
    chunk, dtype, index, change, cause = DAMAGE[name]
    array = pco([chunk], dtype)
    array.buffers[index] = change(array.buffers[index])
    with pytest.raises(tailrace.TailraceError, match=rf"x\.vortex, column 'x': .*{cause}"):
        tailrace.read(write_array(tmp_path, array, dtype, chunk.pages[0]), backend=kernel_backend)


@pytest.mark.parametrize(
    ("rows", "buffers", "validity", "cause"),
    [
        (4, 2, [], "miscounts its values"),
        (2, 2, [hm.bools([1, 1])], "miscounts its values"),
        (4, 2, [hm.bools([1] * 4)], "outside its dictionary"),
        (3, 1, [], "miscounts its pages"),
    ],
)
def test_counts_that_disagree(rows, buffers, validity, cause, tmp_path, kernel_backend):
    assert_chunks_decode(tmp_path, [Chunk([3])], "i4", kernel_backend)  # it leaves a recipe
    array = pco([Chunk([3])], "i4", validity)
    del array.buffers[buffers:]
    with pytest.raises(tailrace.TailraceError, match=rf"x\.vortex, column 'x': .*{cause}"):
        tailrace.read(write_array(tmp_path, array, "i4", rows), backend=kernel_backend)
