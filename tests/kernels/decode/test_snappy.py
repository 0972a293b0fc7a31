"""Snappy on a device, against PyArrow."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from support.fuzzing import fuzz
from support.lz_streams import by_pyarrow, literal, match, mutated, random_snappy, samples, varint
from support.streams import decode

import tailrace
from tailrace.kernels.decode.codecs import snappy
from tailrace.kernels.decode.codecs.streams import Streams

PIECE = snappy.PIECE_BYTES


@pytest.fixture
def without_redoing(device, monkeypatch):
    """The unsplit path would hide a fault in the splitting, and only make it slow."""
    module, idle = device.resident(*snappy.programs()[0]), lambda *_, **__: None

    def kernel(name):
        return SimpleNamespace(launch=idle) if name == "redo_snappy" else module.kernel(name)

    monkeypatch.setattr(device, "resident", lambda *_: SimpleNamespace(kernel=kernel))


def check_round_trip(device, originals):
    cases = [(pa.compress(data, "snappy", asbytes=True), len(data)) for data in originals]
    found = decode(snappy, device, cases)
    assert [k for k, data in enumerate(originals) if found[k] != data] == []


def check_sound(device, cases):
    expected = [by_pyarrow("snappy", *case) for case in cases]
    assert None not in expected
    found = decode(snappy, device, cases)
    assert [k for k, data in enumerate(expected) if found[k] != data] == []


def stream(size, *elements):
    return varint(size) + b"".join(elements), size


@pytest.mark.usefixtures("without_redoing")
@pytest.mark.parametrize("size", [1, 17, 300, 5000, PIECE, PIECE + 1, 3 * PIECE + 777])
def test_what_pyarrow_compresses(device, size):
    check_round_trip(device, list(samples(np.random.default_rng(size), size).values()))


@pytest.mark.usefixtures("without_redoing")
def test_a_stream_of_many_chunks(device):
    check_round_trip(device, [b"".join(samples(np.random.default_rng(0), 130_000).values())])


@pytest.mark.usefixtures("without_redoing")
def test_a_long_stream_that_hardly_shrinks(device):
    rng = np.random.default_rng(0)
    parts = [rng.bytes(length) for length in rng.integers(300, 900, 800)]
    check_round_trip(device, [bytes(48).join(parts)])


@pytest.mark.usefixtures("without_redoing")
@pytest.mark.parametrize("reach", [1, 9, 300, PIECE])
def test_every_kind_of_element_within_pieces(device, reach):
    rng = np.random.default_rng(reach)
    check_sound(device, [random_snappy(rng, size, reach, PIECE) for size in (90, 4000, 140_000)])


@pytest.mark.usefixtures("without_redoing")
def test_literals_across_pieces(device):
    data = np.random.default_rng(0).bytes(3 * PIECE + 5)
    cases = [stream(len(data), literal(data))]
    for step in (7, 255, 1000):
        parts = (data[at : at + step] for at in range(0, len(data), step))
        cases.append(stream(len(data), *map(literal, parts)))
    assert decode(snappy, device, cases) == [data] * 4


def test_matches_across_pieces(device):
    rng = np.random.default_rng(0)
    cases = [random_snappy(rng, 140_000, reach) for reach in (5, 1 << 20)]
    filling = [literal(b"ab")] * 100
    for before, offset in ((-3, 2), (0, 1), (5, 6), (5, 5), (9, PIECE + 9)):
        start, crossing = literal(rng.bytes(PIECE + before - 200)), match(20, offset, 4)
        cases.append(stream(PIECE + before + 20, start, *filling, crossing))
        cases.append(stream(PIECE + before + 220, start, *filling, crossing, *filling))
    check_sound(device, cases)


def test_the_densest_windows(device):
    """The most elements for their input, and the most output."""
    ones = [literal(bytes([k % 251])) for k in range(3000)]
    longest = stream(3 + 64 * 3000, literal(b"abc"), match(64, 3) * 3000)
    check_sound(device, [stream(3000, *ones), longest])


def test_damage(device):
    start, more = literal(b"abcdefgh"), literal(b"xy") * 50
    cases = [
        (varint(9) + start, 8),
        (b"\x88\x80\x80\x80\x80\x00" + start, 8),
        (b"\x88\x80\x80\x80\x10" + start, 8),
        (b"\x88", 8),
        stream(8),
        stream(7, start),
        stream(9, start),
        stream(8, start[:-1]),
        stream(8, start, b"\0"),
        stream(12, start, match(4, 1)[:-1]),
        stream(8, b"\xfc\xff\xff\xff\xff", start),
        stream(8, b"\xfc\xff\xff\xff\x7f", start),
        stream(4, match(4, 1)),
        stream(100 * PIECE, start, more),
        stream(PIECE + 1, start, match(64, 1) * 20_000),
    ]
    for wrong in (match(4, 0), match(4, 109), match(4, 1 << 31, 4), match(4, 2**32 - 1, 4)):
        cases += [stream(112, start, more, wrong), stream(212, start, more, wrong, more)]
    good = stream(212, start, more, match(4, 108), more)
    found = decode(snappy, device, [*cases, good])
    assert found == [None] * len(cases) + [by_pyarrow("snappy", *good)]


def test_mutated_streams(device):
    rng = np.random.default_rng(0)
    seeds = [random_snappy(rng, 2000, 300)] * 300 + [random_snappy(rng, 70_000, 300, PIECE)] * 30
    cases = [mutated(rng, *seed) for seed in seeds]
    expected = [by_pyarrow("snappy", *case) for case in cases]
    assert 30 < expected.count(None) < 300
    assert decode(snappy, device, cases) == expected


def test_no_streams(device):
    assert snappy.decompress(device, Streams(*np.empty((5, 0), np.int64))) == 0


@pytest.mark.gpu
def test_huge_and_many_streams():
    kinds = list(samples(np.random.default_rng(0), 4 << 20).values())
    whole = b"".join(kinds)
    pages = [whole[at : at + 5000] for at in range(0, len(whole), 5000)]
    check_round_trip(tailrace.device("cuda"), [whole, *kinds, *pages])


@pytest.mark.gpu
def test_mutated_snappy_and_lz4_on_the_gpu():
    fuzz("fuzz_lz.py", "cuda", 3000)
