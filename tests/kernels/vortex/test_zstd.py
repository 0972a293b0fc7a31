"""Zstandard arrays. tests/kernels/decode/test_zstd.py tests the codec itself."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.compare import assert_same
from support.handmade import Array, message

import tailrace
from tailrace.kernels.decode import fusion
from tailrace.kernels.decode.codecs import zstd


def zstd_array(payloads, counts, validity=()):
    listed = [(2, message({1: len(p), 2: n})) for p, n in zip(payloads, counts, strict=True)]
    frames = [pa.compress(payload, "zstd", asbytes=True) for payload in payloads]
    return Array("vortex.zstd", message(listed), frames, list(validity))


def test_numbers_in_several_frames_and_batches(tmp_path, kernel_backend, dispatch, monkeypatch):
    monkeypatch.setattr(zstd, "BATCH_SCRATCH_BYTES", 1000)
    valid = np.arange(3000) % 7 > 0
    parts = np.split(np.arange(3000, dtype="i2")[valid], [333, 334, 2000])
    array = zstd_array([p.tobytes() for p in parts], map(len, parts), [hm.bools(valid)])
    path = hm.write_column(
        tmp_path / "x.vortex", pa.int16(), hm.chunked(*[hm.flat(array, 3000)] * 2)
    )
    expected = pa.table(
        {"x": pa.array(np.tile(np.arange(3000), 2), pa.int16(), ~np.tile(valid, 2))}
    )
    assert_same(tailrace.read(path, backend="cpu"), expected)
    table = tailrace.read(path, rows=slice(5, -5), backend=kernel_backend, dispatch=dispatch)
    assert_same(table, expected[5:-5])


@pytest.mark.parametrize("payload", [b"\xff\xff\xff\x7fabc", b"\x01\0\0\0abc"])
def test_string_lengths_must_fill_the_frame(payload, tmp_path, kernel_backend):
    path = hm.write_column(tmp_path / "x.vortex", pa.string(), zstd_array([payload], [1]), 1)
    with pytest.raises(tailrace.TailraceError, match="Zstandard frame is corrupt"):
        tailrace.read(path, backend=kernel_backend)


def test_a_damaged_frame_is_reported(tmp_path, kernel_backend):
    frame = pa.compress(bytes(100), "zstd", asbytes=True)[:-1]
    array = Array("vortex.zstd", message({2: message({1: 100, 2: 100})}), [frame])
    path = hm.write_column(tmp_path / "x.vortex", pa.uint8(), array, 100)
    with pytest.raises(tailrace.TailraceError, match=r"'x'.*Zstandard frame is corrupt"):
        tailrace.read(path, backend=kernel_backend)


@pytest.mark.parametrize("many_rows", [1, fusion.MANY_ROWS])
def test_a_dictionary_is_looked_up_where_it_is_decompressed(
    many_rows, tmp_path, device, monkeypatch
):
    monkeypatch.setattr(fusion, "MANY_ROWS", many_rows)
    values = zstd_array([b"\2\0\0\0ab", b"\1\0\0\0c"], [1, 1], [hm.bools([1, 0, 1])])
    codes = np.random.default_rng(0).integers(0, 3, 1500)
    chunks = hm.chunked(*[hm.flat(hm.primitive(codes, "u1"), 1500)] * 2)
    layout = hm.Layout("vortex.dict", 3000, [hm.flat(values, 3), chunks])
    path = hm.write_column(tmp_path / "x.vortex", pa.string(), layout)
    with device.trace() as trace:
        found = tailrace.read(path, backend=device.backend)["x"].to_arrow()
    assert found.to_pylist() == [["ab", None, "c"][k] for k in codes] * 2
    assert [launch.name for launch in trace.launches].count("scan_sums") == 1


def test_columns_share_their_launches_and_keep_their_own_faults(tmp_path, device):
    def read(*last_frames):
        first = hm.flat(zstd_array([b"\2\0\0\0ab"], [1]), 1)
        texts = hm.chunked(first, hm.flat(zstd_array(last_frames, [1, 1]), 2))
        numbers = hm.flat(zstd_array([b"\1\2\3"], [3]), 3)
        kind = pa.struct({"s": pa.string(), "t": pa.string(), "n": pa.uint8()})
        sound = hm.chunked(first, first, first)
        layout = hm.Layout("vortex.struct", 3, [sound, texts, numbers])
        path = hm.write_root(tmp_path / "x.vortex", kind, layout)
        return tailrace.read(path, backend=device.backend)

    with device.trace() as trace:
        found = read(b"\1\0\0\0c", bytes(4))
    assert found.to_arrow().to_pydict() == {"s": ["ab"] * 3, "t": ["ab", "c", ""], "n": [1, 2, 3]}
    # The strings go first, since their lengths are waited for.
    assert [launch.name for launch in trace.launches].count("finish_frames") == 2
    with pytest.raises(tailrace.TailraceError, match=r"'t'.*Zstandard frame is corrupt"):
        read(b"\2\0\0\0c", bytes(4))
