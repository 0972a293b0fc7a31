"""Zstandard on a device, against libzstd. For a long fuzz, run this file with a number of seeds."""

import struct
import sys

import numpy as np
import pyarrow as pa
import pytest
from support.streams import decode

import tailrace
from tailrace.kernels.decode.codecs import zstd

MAGIC = bytes.fromhex("28b52ffd")
RAW, RUN, COMPRESSED = range(3)
# What the zstd command ends a frame of `squares(size)` with.
CHECKSUMS = {
    1: "682705db",
    3: "a0f16479",
    4: "552f39b7",
    15: "674dc4a3",
    31: "a92fe1e7",
    32: "4dede516",
    33: "1992ffec",
    100: "69435949",
    4096: "7cca6680",
    9001: "6c3884c2",
}


def by_libzstd(stream, size):
    try:
        return pa.decompress(stream, size, "zstd", asbytes=True)
    except OSError:
        return None


def compress(data, level=3):
    return pa.Codec("zstd", level).compress(data, asbytes=True)


def streamed(data, flush_every):
    """A frame with no stated size, whose small blocks often reuse the tables before them."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as output:
        for at in range(0, len(data), flush_every):
            output.write(data[at : at + flush_every])
            output.flush()
    return sink.getvalue().to_pybytes()


def frame(*blocks, header=b"\0\x58"):
    """Each block is a kind, the size in its header, and its content."""
    parts = [MAGIC, header]
    for k, (kind, size, content) in enumerate(blocks, 1):
        parts += [(size << 3 | kind << 1 | (k == len(blocks))).to_bytes(3, "little"), content]
    return b"".join(parts)


def raw(data):
    return RAW, len(data), data


def matches(literals, literal_length, offset_bits, extras, modes=0x54):
    """Under 128 sequences that differ only in their offsets' extra bits. Each match has 5 bytes."""
    bits = 1
    for extra in extras:
        bits = bits << offset_bits | int(extra)
    tables = [literal_length, offset_bits, 2] if modes == 0x54 else []
    content = struct.pack("<H", len(literals) << 4 | 4) + literals
    content += bytes([len(extras), modes, *tables])
    content += bits.to_bytes((bits.bit_length() + 7) // 8, "little")
    return COMPRESSED, len(content), content


def squares(size):
    return bytes(k * k % 251 for k in range(size))


def samples(size):
    rng = np.random.default_rng(5)
    words = [rng.bytes(rng.integers(2, 9)).hex().encode() for _ in range(300)]
    text = b" ".join(words[k] for k in rng.zipf(1.3, size // 4) % 300)[:size]
    noise = rng.bytes(size // 3)
    return [
        text,
        rng.geometric(0.3, size).astype("u1").tobytes(),
        rng.integers(0, 64, size, np.uint8).tobytes(),  # codes of one length
        rng.integers(0, 100, size, np.uint8).tobytes(),  # and of nearly one
        rng.integers(0, 10**7, size // 8).tobytes(),
        np.repeat(np.arange(size), rng.integers(1, 8, size))[: size // 8].tobytes(),
        bytes(size // 9) + noise + text[: size // 9] + b"abc" * (size // 20) + noise,
        b"".join(noise[:90] + b"x" * (k % 3) for k in range(size // 91)),
        bytes(size),
        rng.bytes(size),
    ]


def assert_decodes(device, streams, contents):
    found = decode(zstd, device, list(zip(streams, map(len, contents), strict=True)))
    assert [k for k, content in enumerate(contents) if found[k] != content] == []


@pytest.mark.parametrize(("size", "levels"), [(200, (1, 19)), (5000, (-5, 3, 19)), (280_000, (3,))])
def test_varied_data(device, size, levels):
    contents = [b"a", *samples(size)]
    streams = [compress(data, level) for level in levels for data in contents]
    assert_decodes(device, streams, contents * len(levels))


def test_a_few_long_streams_are_written_in_windows(device, monkeypatch):
    for name, value in (("FEW_STREAMS", 7), ("MANY_TURNS", 1), ("WINDOW_TILES", 20)):
        monkeypatch.setattr(zstd, name, value)
    contents = [data[: 40_000 + 15_000 * k] for k, data in enumerate(samples(180_000))]
    contents += [samples(150_000)[0]] * 2
    streams = [*map(compress, contents[:-1]), streamed(contents[-1], 25_001)]
    with device.trace() as trace:
        assert_decodes(device, streams, contents)
    assert {"write_output", "write_windows"} <= {launch.name for launch in trace.launches}


def test_blocks_that_reuse_tables(device):
    contents = samples(20_000)
    text = samples(300_000)[0]
    streams = [*(streamed(data, 700) for data in contents), compress(text, 16)]
    assert_decodes(device, streams, [*contents, text])


@pytest.mark.gpu
def test_many_large_streams_at_once():
    contents = [*samples(3_000_000), samples(8_000_000)[4] * 5]
    streams = [compress(data, level) for level in (1, 3, 9) for data in contents]
    assert_decodes(tailrace.device("cuda"), streams * 2, contents * 6)


def test_several_frames_in_several_batches(device, monkeypatch):
    monkeypatch.setattr(zstd, "BATCH_SCRATCH_BYTES", 20_000)
    skipped = struct.pack("<II", 0x184D2A57, 3) + b"abc"
    contents = samples(3001)
    streams = [
        skipped + compress(data) + compress(b"") + streamed(data, 999) + skipped
        for data in contents
    ]
    assert_decodes(device, streams, [data * 2 for data in contents])


def test_offsets_repeated_and_counted_down_across_blocks(device):
    rng, streams, sizes = np.random.default_rng(1), [], []
    for _ in range(20):
        blocks, size = [raw(rng.bytes(2000)), matches(b"", 0, 10, rng.integers(0, 900, 3))], 2015
        for kind in rng.integers(0, 4, 8).tolist():
            count, offset_bits, length = int(rng.choice([1, 2, 33, 100])), kind % 2, kind // 2
            extras = rng.integers(0, 1 << offset_bits, count)
            for modes in (0x54, 0xFC):
                blocks.append(matches(rng.bytes(count + 1), length, offset_bits, extras, modes))
            blocks += [(RUN, 3, b"z"), raw(b"")][: kind // 3 * 2]
            size += 2 * (6 * count + 1) + kind // 3 * 3
        streams.append(frame(*blocks))
        sizes.append(size)
    expected = list(map(by_libzstd, streams, sizes))
    kept = [k for k, data in enumerate(expected) if data]
    assert len(kept) > 10
    assert_decodes(device, [streams[k] for k in kept], [expected[k] for k in kept])


def test_literals_of_one_byte(device):
    content = bytes([20 << 3 | RUN]) + b"q" + matches(b"", 3, 3, [1, 7, 4])[2][2:]
    stream = frame(raw(squares(30)), (COMPRESSED, len(content), content))
    assert_decodes(device, [stream], [by_libzstd(stream, 65)])


def test_checksums(device):
    cases = []
    for size, checksum in CHECKSUMS.items():
        for data in squares(size), squares(size)[:-1] + b"\xff":
            stream = frame(raw(data[:2]), raw(data[2:]), header=b"\4\x58") + bytes.fromhex(checksum)
            cases += [(stream, size), (compress(b"abc") + stream, size + 3)]
    expected = [by_libzstd(*case) for case in cases]
    assert expected.count(None) == len(cases) // 2
    assert decode(zstd, device, cases) == expected


def test_damage_is_flagged_and_spares_other_streams(device):
    text = samples(3000)[0]
    sound, start = compress(text), raw(b"12345678")
    damaged = [
        *((stream, 3000 + by) for stream in (sound, streamed(text, 999)) for by in (-1, 1)),
        *((stream, 3000) for stream in (sound[:-1], sound + b"\0", sound[1:], sound[:5])),
        (struct.pack("<II", 0x184D2A50, 2**32 - 9) + sound, 3000),
        (frame(start, header=b"\1\x58\7"), 8),  # it needs a dictionary
        (frame(start, header=b"\x20\x09") + frame(start, header=b"\x20\x07"), 16),
        (frame(start, matches(b"", 0, 3, [4])), 13),  # a match from before the output
        (sound + frame(start, matches(b"", 0, 3, [4])), 3013),  # and from the frame before
        (frame(start, matches(b"", 0, 1, [1])), 13),  # an offset counted down to 0
        (frame(start, matches(b"a", 2, 2, [0])), 14),  # too few literals
        (frame(start, matches(b"", 0, 2, [0], modes=0xFC)), 13),  # no tables to repeat
        (frame((COMPRESSED, 6, b"\0\xff\xff\xff\0\1")), 100),  # 98,047 sequences
    ]
    assert not any(by_libzstd(*case) for case in damaged)
    assert decode(zstd, device, [*damaged, (sound, 3000)]) == [None] * len(damaged) + [text]


def test_the_number_of_blocks_is_limited(device):
    streams = [frame(*[raw(b"a")] * count) for count in (zstd.SPARE_BLOCKS, zstd.SPARE_BLOCKS + 1)]
    cases = [(stream, stream.count(b"a")) for stream in streams]
    assert decode(zstd, device, cases) == [b"a" * zstd.SPARE_BLOCKS, None]


def check_mutations(device, seed, size):
    rng, cases = np.random.default_rng(seed), []
    for data in samples(size)[:8]:
        for sound in compress(data, 1), compress(data, 19), streamed(data, size // 4):
            for _ in range(25):
                stream = bytearray(sound)
                for _ in range(rng.choice([1, 1, 3])):
                    at = rng.integers(min(len(stream), rng.choice([40, 200, len(stream)])))
                    stream[at] ^= rng.choice([1 << rng.integers(8), rng.integers(256)])
                cases.append((bytes(stream), len(data)))
    found = decode(zstd, device, cases)
    assert 0.1 < found.count(None) / len(cases) < 0.9
    for case, data in zip(cases, found, strict=True):
        assert data is None or data == by_libzstd(*case)


def test_mutated_streams_are_flagged_or_decode_as_libzstd_has_them(device):
    check_mutations(device, 0, 3000)


if __name__ == "__main__":
    zstd.MANY_TURNS = 1
    for seed in range(int(sys.argv[1])):
        zstd.FEW_STREAMS = 1000 * (seed % 3 == 0)
        check_mutations(tailrace.device("emulate"), seed, (300, 3000, 3000, 20_000)[seed % 4])
