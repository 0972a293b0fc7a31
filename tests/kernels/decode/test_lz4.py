"""LZ4 on a device, against PyArrow."""

import struct

import numpy as np
import pyarrow as pa
import pytest
from support.lz_streams import (
    HADOOP,
    by_pyarrow,
    hadoop_frames,
    mutated,
    random_lz4,
    samples,
    sequence,
)
from support.streams import decode

from tailrace.kernels.decode.codecs import lz4
from tailrace.kernels.decode.codecs.streams import Streams

either_codec = pytest.mark.parametrize("codec", [lz4, HADOOP], ids=["bare", "hadoop"])


@either_codec
@pytest.mark.parametrize("size", [1, 13, 300, 5000, 70_000])
def test_bare_blocks_from_pyarrow(device, codec, size):
    originals = list(samples(np.random.default_rng(size), size).values())
    cases = [(pa.compress(data, "lz4_raw", asbytes=True), size) for data in originals]
    assert decode(codec, device, cases) == originals


@pytest.mark.parametrize("frame_size", [77, 3001, 1 << 17])
def test_hadoops_frames(device, frame_size):
    originals = list(samples(np.random.default_rng(0), 10_000).values())
    cases = [(hadoop_frames(data, frame_size), len(data)) for data in originals]
    assert decode(HADOOP, device, cases) == originals
    assert decode(lz4, device, cases) == [None] * len(cases)


@pytest.mark.parametrize("reach", [1, 9, 300, 65535])
def test_every_kind_of_element(device, reach):
    rng = np.random.default_rng(reach)
    cases = [random_lz4(rng, size, reach) for size in (50, 4000, 100_000)]
    expected = [by_pyarrow("lz4_raw", *case) for case in cases]
    assert None not in expected
    assert decode(lz4, device, cases) == expected


def test_the_densest_windows(device):
    """The most parts for their input, and the most output."""
    end = sequence(b"12345678")
    pairs = b"".join(sequence(bytes([k % 251]), 4, 1) for k in range(2000))
    cases = [
        (pairs + end, 10_008),
        (sequence(b"abc", 4, 3) + sequence(b"", 273, 3) * 600 + end, 163_815),
    ]
    assert decode(lz4, device, cases) == [by_pyarrow("lz4_raw", *case) for case in cases]


@either_codec
def test_damage(device, codec):
    more, end = sequence(b"x", 4, 1) * 20, sequence(b"12345678")
    cases = [
        (end, 7),
        (end, 9),
        (end[:-1], 8),
        (end + b"\1", 8),
        (more, 100),
        (more + sequence(b"1234"), 104),
        (more + sequence(b"1234567"), 107),
        (b"\xf0" + b"\xff" * 3000, 100),
        (more + b"\x0f\1\0" + b"\xff" * 3000, 100_000),
        (more + sequence(b"", 100_000, 1) + end, 1000),
    ]
    for wrong in (sequence(b"", 4, 0), sequence(b"", 4, 101), sequence(b"", 4, 65535)):
        cases += [(more + wrong + end, 112), (more + wrong + more + end, 212)]
    good = more + sequence(b"", 4, 100) + more + end, 212
    found = decode(codec, device, [*cases, good])
    assert found == [None] * len(cases) + [by_pyarrow("lz4_raw", *good)]


def test_damaged_frames(device):
    frame = hadoop_frames(b"abcd" * 50, 200)
    block = frame[8:]
    cases = [(frame, 199), (frame, 201), (frame + b"\0", 200), (frame[:-1], 200), (frame * 2, 200)]
    for sizes in (
        (199, len(block)),
        (200, len(block) - 1),
        (2**32 - 1, len(block)),
        (200, 2**32 - 8),
    ):
        cases.append((struct.pack(">II", *sizes) + block, 200))
    # Each frame stands alone, so a match may not reach into the one before it.
    reaching = sequence(b"a", 4, 2) + sequence(b"12345678")
    cases.append((frame + struct.pack(">II", 13, len(reaching)) + reaching, 213))
    assert decode(HADOOP, device, [*cases, (frame * 2, 400)]) == [None] * 10 + [b"abcd" * 100]


def test_mutated_streams(device):
    rng = np.random.default_rng(0)
    seed = random_lz4(rng, 3000, 300)
    cases = [mutated(rng, *seed) for _ in range(300)]
    found = decode(lz4, device, cases)
    assert 30 < found.count(None) < 270
    for case, data in zip(cases, found, strict=True):
        assert data is None or data == by_pyarrow("lz4_raw", *case)


def test_no_streams(device):
    assert lz4.decompress(device, Streams(*np.empty((5, 0), np.int64))) == 0
