"""Gzip on a device, against zlib. On `emulate` the library raises if damage gets past the check."""

import contextlib
import gzip as standard
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest
from support.streams import decode

from tailrace.kernels.decode.codecs import gzip

GZIP, ZLIB, BARE, EITHER = 31, 15, -15, 47
STRATEGIES = zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE


def by_zlib(stream, size):
    data = b""
    while stream:
        member = zlib.decompressobj(EITHER)
        try:
            data += member.decompress(stream)
        except zlib.error:
            return None
        if not member.eof:
            return None
        stream = member.unused_data
    return data if len(data) == size else None


def compress(data, level=6, wrapper=GZIP, strategy=zlib.Z_DEFAULT_STRATEGY, flush_every=1 << 30):
    packer = zlib.compressobj(level, zlib.DEFLATED, wrapper, 8, strategy)
    parts = [packer.compress(data[:flush_every])]
    for at in range(flush_every, len(data), flush_every):
        parts.append(packer.flush((zlib.Z_SYNC_FLUSH, zlib.Z_BLOCK)[at // flush_every % 2]))
        parts.append(packer.compress(data[at : at + flush_every]))
    return b"".join(parts) + packer.flush()


def member(body, data, flags=0, fields=b""):
    header = bytes([0x1F, 0x8B, 8, flags, 0, 0, 0, 0, 0, 3]) + fields
    if flags & 2:
        header += struct.pack("<H", zlib.crc32(header) & 0xFFFF)
    return header + body + struct.pack("<II", zlib.crc32(data), len(data))


def with_every_field(data):
    return member(compress(data, wrapper=BARE), data, 0x1F, b"\3\0a\0bname\0comment\0")


def samples(random, size):
    words = [random.bytes(length) for length in random.integers(1, 12, 200)]
    return [
        b"".join(words[k % 200] for k in random.zipf(1.3, size))[:size],
        random.bytes(size),
        bytes(size),
        random.geometric(0.4, size).astype(np.uint8).tobytes(),  # some codes are very long
        random.integers(0, 128, size, np.uint8).tobytes(),  # all are as long, so guesses stay wrong
        np.arange(size, dtype=np.int64).tobytes()[:size],
        (random.bytes(32_000) * 3)[:size],
    ]


def test_what_zlib_writes(device):
    random, streams, expected = np.random.default_rng(0), [], []
    for size in (1, 700, 70_000):
        for data in samples(random, size):
            made = [compress(data, strategy=strategy) for strategy in STRATEGIES]
            made += [compress(data, 0), compress(data, 9, ZLIB), compress(data, flush_every=9000)]
            made += [pa.compress(data, "gzip", asbytes=True), with_every_field(data)]
            streams += made
            expected += [data] * len(made)
    assert decode(gzip, device, list(zip(streams, map(len, expected), strict=True))) == expected


def test_several_members_as_arrow_reads_them(device):
    parts = [b"first " * 50, b"", b"x", b"the last part " * 300, b""]
    size = sum(map(len, parts))
    streams = [b"".join(map(pack, parts)) for pack in (standard.compress, zlib.compress)]
    streams.append(with_every_field(parts[0]) + zlib.compress(b"".join(parts[1:])))
    expected = [pa.decompress(stream, size, "gzip", asbytes=True) for stream in streams]
    assert expected == [b"".join(parts)] * 3
    assert decode(gzip, device, [(stream, size) for stream in streams]) == expected


def bits(*fields):
    """A text is a Huffman code, highest bit first. A pair is a number and its width."""
    text = "".join(f if isinstance(f, str) else f"{f[0]:0{f[1]}b}"[::-1] for f in fields)
    return int(text[::-1], 2).to_bytes(-(-len(text) // 8), "little")


def dynamic_block(literals, distances, *codes):
    """With these lengths of codes, which are themselves written in 4 bits each."""
    count = max(257, max(literals) + 1)
    lengths = [literals.get(symbol, 0) for symbol in range(count)] + distances
    header = (1, 1), (2, 2), (count - 257, 5), (len(distances) - 1, 5), (15, 4)
    return bits(*header, *[(0, 3)] * 3, *[(4, 3)] * 16, *(f"{n:04b}" for n in lengths), *codes)


FIXED, A, THREE, END = "110", "10010001", "0000001", "0000000"
CODES = {97: 1, 256: 2, 257: 2}
# Each has the output that it would give if its fault were overlooked.
HANDMADE = {
    "match": (True, b"aaaa", bits(FIXED, A, THREE, "00000", END)),
    "match before the start": (False, b"aaaa", bits(FIXED, A, THREE, "00001", END)),
    "distance symbol 30": (False, b"aaaa", bits(FIXED, A, THREE, "11110", END)),
    "length symbol 286": (False, b"a", bits(FIXED, A, "11000110", "00000", END)),
    "258 the long way": (True, b"a" * 259, bits(FIXED, A, "11000100", (31, 5), "00000", END)),
    "block type 3": (False, b"a", bits("111", A, END)),
    "no last block": (False, b"a", bits("010", A, END)),
    "stored": (True, b"a", b"\1\1\0\xfe\xffa"),
    "stored with a wrong complement": (False, b"a", b"\1\1\0\xff\xffa"),
    "one distance code": (True, b"aaaa", dynamic_block(CODES, [1], "0", "11", "0", "10")),
    "its unused pattern": (False, b"aaaa", dynamic_block(CODES, [1], "0", "11", "1", "10")),
    "no distance code": (True, b"a", dynamic_block(CODES, [0], "0", "10")),
    "one long distance code": (False, b"a", dynamic_block(CODES, [2], "0", "10")),
    "31 distance codes": (False, b"a", dynamic_block(CODES, [1] + [0] * 30, "0", "10")),
    "too few codes": (False, b"a", dynamic_block({97: 1, 256: 2}, [1], "0", "10")),
    "too many codes": (False, b"a", dynamic_block(CODES | {258: 2}, [1], "0", "10")),
    "287 literal codes": (False, b"a", dynamic_block(CODES | {286: 0}, [1], "0", "10")),
    "no code for the end": (False, b"a", dynamic_block({97: 1, 98: 1}, [1], "0")),
}


@pytest.mark.parametrize("name", HANDMADE)
def test_handmade_blocks(device, name):
    is_sound, data, body = HANDMADE[name]
    case, expected = (member(body, data), len(data)), data if is_sound else None
    assert by_zlib(*case) == expected
    assert decode(gzip, device, [case]) == [expected]


def test_how_far_a_late_match_may_reach(device):
    """It lies in a later lane's slice of a later window. Code 23 is the distances from 3,073."""
    data = b"a" * 3503
    bodies = (bits(FIXED, A * 3500, THREE, "10111", (n - 3073, 10), END) for n in (3500, 3501))
    assert decode(gzip, device, [(member(body, data), len(data)) for body in bodies]) == [
        data,
        None,
    ]


def test_damage_around_the_blocks(device):
    data = b"some text, and some more text"
    size, sound, wrapped = len(data), with_every_field(data), zlib.compress(data)
    primed = zlib.compressobj(zdict=b"some")
    streams = [whole[:end] for whole in (sound, wrapped) for end in range(1, len(whole))]
    streams += [sound + b"\0", sound + sound, sound + sound[:12], compress(data, wrapper=BARE)]
    streams += [
        sound + member(b"\3\0", b"x")[:-4] + bytes(4),
        primed.compress(data) + primed.flush(),
    ]
    streams += [member(compress(data, wrapper=BARE), data, 0x20)]
    for whole, places in ((sound, (0, 1, 2, 4, 28, -8, -5, -4, -1)), (wrapped, (0, 1, -4, -1))):
        streams += [whole[:k] + bytes([whole[k] ^ 1]) + whole[k:][1:] for k in places]
    cases = [(stream, size) for stream in streams] + [(sound, size - 1), (sound, size + 1)]
    assert {by_zlib(*case) for case in cases} == {None}
    assert decode(gzip, device, [*cases, (sound, size)]) == [None] * len(cases) + [data]


def resealed(stream):
    """If the blocks after a plain gzip header are still sound, a member with their checksum."""
    blocks = zlib.decompressobj(BARE)
    with contextlib.suppress(zlib.error):
        if (data := blocks.decompress(stream[10:])) and blocks.eof:
            return member(stream[10 : len(stream) - len(blocks.unused_data)], data), len(data)
    return None


def mutants(random, count):
    seeds = []
    for data in (*samples(random, 150), *samples(random, 6000)):
        wrapper, strategy = random.choice([GZIP, ZLIB]), random.choice(STRATEGIES)
        seeds.append((compress(data, 6, wrapper, strategy, len(data) // 3), len(data)))
        seeds.append((with_every_field(data) + compress(data[:9]), len(data) + 9))
    for k in random.integers(0, len(seeds), count):
        stream = bytearray(seeds[k][0])
        for _ in range(random.integers(0, 3)):
            at = random.integers(min(len(stream), random.choice([100, 10_000])))
            changes = [stream[at] ^ 1 << random.integers(8)], random.bytes(random.integers(4))
            stream[at : at + 1] = changes[random.random() < 0.3]
        yield resealed(bytes(stream)) or (bytes(stream), seeds[k][1])


def test_mutated_streams(device):
    cases = list(mutants(np.random.default_rng(1), 600))
    expected = [by_zlib(*case) for case in cases]
    assert 100 < expected.count(None) < 500
    assert decode(gzip, device, cases) == expected
