"""Data for Snappy and LZ4, streams made by hand, and damage to both."""

import struct
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from tailrace.kernels.decode.codecs import lz4

HADOOP = SimpleNamespace(decompress=lz4.decompress_hadoop)


def samples(rng, size):
    """Bytes of many kinds, by name."""
    count = size // 8 + 1
    words = [rng.bytes(length) for length in rng.integers(2, 11, 300)]
    text = b" ".join(words[k] for k in rng.integers(0, 300, size // 3 + 1))
    noise = rng.bytes(size)
    origins = text, noise, noise[::-1]
    kinds = {
        "text": text,
        "noise": noise,
        "zeros": bytes(size),
        "prices": rng.integers(0, 10**7, count).tobytes(),
        "consecutive": np.arange(count).tobytes(),
        "keys": np.repeat(np.arange(count), rng.integers(1, 8, count)).tobytes(),
        "two bits": rng.integers(0, 4, size, np.uint8).tobytes(),
        "period": rng.bytes(37) * (size // 37 + 1),
    }
    for longest in (100, 700, 20_000):
        parts, total = [], 0
        while total < size:
            start, length = rng.integers(size), rng.integers(1, longest)
            parts.append(origins[len(parts) % 3][start : start + length])
            total += len(parts[-1])
        kinds[f"mixed up to {longest}"] = b"".join(parts)
    return {name: data[:size] for name, data in kinds.items()}


def by_pyarrow(codec, stream, size):
    """The output, or None unless the stream is sound and has just that size."""

    def attempt(room):
        try:
            return pa.decompress(stream, room, codec, asbytes=True)
        except (OSError, pa.ArrowException):
            return None

    # PyArrow does not say how much it wrote, but refuses too little room.
    if codec == "snappy":
        return attempt(size) if attempt(size - 1) is None else None
    return attempt(size) if _lz4_length(stream) == size else None


def _lz4_length(stream):
    data, total = iter(stream), 0

    def length(code):
        more = 255 * (code == 15)
        while more == 255:
            code += (more := next(data, 0))
        return code

    for token in data:
        total += (literal := length(token >> 4))
        if len(list(zip(range(literal + 2), data, strict=False))) == literal + 2:
            total += 4 + length(token & 15)
    return total


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def literal(data, length_bytes=None):
    """A Snappy element."""
    last = len(data) - 1
    if length_bytes is None:
        length_bytes = 0 if last < 60 else (last.bit_length() + 7) // 8
    if not length_bytes:
        return bytes([last << 2]) + data
    return bytes([59 + length_bytes << 2]) + last.to_bytes(length_bytes, "little") + data


def match(length, offset, offset_bytes=2):
    """A Snappy element."""
    if offset_bytes == 1:
        return bytes([1 | length - 4 << 2 | offset >> 8 << 5, offset & 255])
    tag = length - 1 << 2 | (2 if offset_bytes == 2 else 3)
    return bytes([tag]) + offset.to_bytes(offset_bytes, "little")


def random_snappy(rng, size, reach, piece=None):
    """Every kind of element. With `piece`, no match reads or writes across a multiple of it."""
    elements, done = [varint(size)], 0
    while done < size:
        behind = done % piece if piece else done
        room = min(size - done, piece - behind if piece else size)
        kind, short, far = rng.integers([40, 64, min(max(behind, 1), reach)]).tolist()
        if kind < 10 or not behind:
            length = min(size - done, short * 9 + 1 if kind == 0 else short // 4 + 1)
            needs_more = length > 256 or kind > 1
            elements.append(literal(rng.bytes(length), None if needs_more else short % 4 + 1))
        else:
            length, offset = min(room, short + 1 if kind < 20 else short % 8 + 4), far + 1
            is_near = 4 <= length < 12 and offset < 2048
            width = 4 if offset >> 16 or kind == 39 else 1 if is_near and kind % 4 else 2
            elements.append(match(length, offset, width))
        done += length
    return b"".join(elements), size


def sequence(data, length=None, offset=None):
    """An LZ4 element. The last has no match."""

    def more(number):
        return (
            b"" if number < 15 else b"\xff" * ((number - 15) // 255) + bytes([(number - 15) % 255])
        )

    code = 0 if length is None else length - 4
    start = bytes([min(len(data), 15) << 4 | min(code, 15)]) + more(len(data)) + data
    return start if length is None else start + struct.pack("<H", offset) + more(code)


def random_lz4(rng, size, reach):
    """Lengths on both sides of each point at which they take another byte."""
    lengths = [0, 0, 0, 1, 1, 2, 3, 7] * 8 + [14, 15, 16, 268, 269, 270, 271, 525, 3000]
    elements, done = [], 0
    while done < size:
        first, second = (lengths[k] for k in rng.integers(len(lengths), size=2))
        data = rng.bytes(first if done else first + 1)
        offset = int(rng.integers(min(done + len(data), reach))) + 1
        elements.append(sequence(data, second + 4, offset))
        done += len(data) + second + 4
    return b"".join(elements) + sequence(rng.bytes(8)), done + 8


def hadoop_frames(data, frame_size):
    parts = [data[at : at + frame_size] for at in range(0, len(data), frame_size)]
    blocks = [pa.compress(part, "lz4_raw", asbytes=True) for part in parts]
    pairs = zip(parts, blocks, strict=True)
    return b"".join(struct.pack(">II", len(part), len(block)) + block for part, block in pairs)


def mutated(rng, stream, size):
    data = bytearray(stream)
    for _ in range(rng.integers(1, 3)):
        at, kind = int(rng.integers(len(data))), rng.integers(8)
        if kind < 3:
            data[at] ^= 1 << rng.integers(8)
        elif kind == 3:
            data[at : at + 5] = bytes([rng.choice([0, 0xF0, 0xF4, 0xFC, 0xFF])]) * 5
        elif kind == 4:
            data[at:at] = rng.bytes(rng.integers(1, 5))
        elif kind == 5:
            del data[at + 1 : at + rng.choice([2, 4, len(data)])]
        elif kind == 6:
            size = max(1, size + int(rng.integers(-3, 4)))
        else:
            data[at] = rng.integers(256)
    return bytes(data), size
