"""Zstandard frames, and the check that stands between a file and nvCOMP."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.compare import assert_same
from support.handmade import Array, message

import tailrace
from tailrace.kernels.decode import codegen
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.cuda import nvcomp
from tailrace.kernels.vortex.encodings import zstd


def samples():
    rng = np.random.default_rng(5)
    words = [rng.bytes(rng.integers(2, 9)).hex().encode() for _ in range(300)]
    text = b" ".join(words[k] for k in rng.zipf(1.3, 40_000) % 300)
    skewed = rng.geometric(0.3, 9000).astype("u1").tobytes()
    mixed = bytes(70_000) + rng.bytes(70_000) + text[:9000] + b"abc" * 30_000
    return [b"a", bytes(300_000), rng.bytes(999), text[:150], text[:3000], text, skewed, mixed]


def passes_check(device, frames, sizes):
    kernel = device.compile(sources.load(zstd.SOURCE), codegen.OPTIONS).kernel("check_frames")
    faults, kept = device.zeros(len(frames), np.uint32), []
    for k, (frame, size) in enumerate(zip(frames, sizes, strict=True)):
        data = device.upload(np.frombuffer(frame, np.uint8))
        table = device.upload(np.array([device.address(data), len(frame), size, 0, 0, 0]))
        kernel.launch(table, faults[k:], grid=1, block=1)
        kept += [data, table]
    return device.download(faults) == 0


def test_sound_frames_pass_at_every_level(device):
    pairs = [(data, level) for data in samples() for level in (-5, 1, 3, 9, 19)]
    frames = [pa.Codec("zstd", level).compress(data, asbytes=True) for data, level in pairs]
    sizes = np.array([len(data) for data, _ in pairs])
    assert passes_check(device, frames, sizes).all()
    assert not passes_check(device, frames, sizes + 1).any()
    assert not passes_check(device, [frame[:-1] for frame in frames], sizes).any()


def test_a_mutated_frame_that_passes_decodes_as_libzstd_has_it(device):
    rng, frames, sizes = np.random.default_rng(6), [], []
    for data in (sample[:6000] for sample in samples()[3:7]):
        for level in (1, 19):
            sound = pa.Codec("zstd", level).compress(data, asbytes=True)
            for _ in range(300):
                frame = bytearray(sound)
                frame[rng.integers(min(len(frame), rng.choice([99, 9999])))] ^= 1 << rng.integers(8)
                frames.append(bytes(frame))
                sizes.append(len(data))
    passed = np.flatnonzero(passes_check(device, frames, sizes))
    assert 0.1 < len(passed) / len(frames) < 0.9
    inputs = [device.upload(np.frombuffer(frames[k], np.uint8)) for k in passed]
    outputs = [device.empty(sizes[k]) for k in passed]
    columns = [
        [get(a) for a in arrays] for arrays in (inputs, outputs) for get in (device.address, len)
    ]
    device.decompress_zstd(*np.array(columns))
    for k, output in zip(passed, outputs, strict=True):
        assert device.download(output).tobytes() == pa.decompress(frames[k], sizes[k], "zstd", True)


def zstd_array(payloads, counts, validity=()):
    listed = [(2, message({1: len(p), 2: n})) for p, n in zip(payloads, counts, strict=True)]
    frames = [pa.compress(payload, "zstd", asbytes=True) for payload in payloads]
    return Array("vortex.zstd", message(listed), frames, list(validity))


def test_numbers_in_several_frames_and_batches(tmp_path, kernel_backend, dispatch, monkeypatch):
    monkeypatch.setattr(nvcomp, "BATCH_BYTES", 1000)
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


def test_without_nvcomp_the_cpu_decodes_and_says_why(tmp_path, device, monkeypatch):
    monkeypatch.setattr(device, "zstd_problem", lambda: "nvCOMP did not load")
    path = hm.write_column(tmp_path / "x.vortex", pa.uint8(), zstd_array([b"\1\2"], [2]), 2)
    with pytest.warns(RuntimeWarning, match="vortex.zstd in 'x' .nvCOMP did not load"):
        assert tailrace.read(path, backend=device.backend)["x"].to_arrow().to_pylist() == [1, 2]
