"""Mutated pages of values must read as a serial decoder reads them, or be refused when it refuses.

For a long run, give this script a seed, the rounds, and the environment that fuzz.py describes.
"""

import sys

import numpy as np
from support import encoded_values as ev

import tailrace
from tailrace.kernels.parquet.spec import Encoding


def _cut(rng, lengths, low, high):
    return [rng.integers(low, high, length, np.uint8).tobytes() for length in lengths]


def words(rng, count):
    return _cut(rng, rng.integers(1, 44, count), 97, 123)


def sorted_keys(rng, count):
    return sorted(_cut(rng, rng.integers(0, 20, count), 97, 100))


KINDS = {
    "words": words,
    "sorted keys": sorted_keys,
    "skewed": lambda rng, count: _cut(rng, rng.lognormal(2, 2.3, count).astype(int), 32, 127),
    "mostly empty": lambda rng, count: _cut(rng, 5 * (rng.random(count) < 0.03), 97, 123),
    "empty": lambda rng, count: [b""] * count,
    "noise": lambda rng, count: _cut(rng, rng.integers(0, 60, count), 0, 256),
    # These are full of what looks like lengths.
    "small bytes": lambda rng, count: _cut(rng, rng.integers(0, 30, count), 0, 2),
    "zeros": lambda rng, count: [bytes(size) for size in rng.integers(0, 30, count).tolist()],
    "pages": lambda rng, count: [ev.plain(words(rng, k)) for k in rng.integers(0, 6, count)],
}


class Damaged(Exception):
    pass


def _check(is_sound):
    if not is_sound:
        raise Damaged


class Reader:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        self.at += size
        _check(size >= 0 and self.at <= len(self.data))
        return self.data[self.at - size : self.at]

    def varint(self):
        number = 0
        for shift in range(0, 64, 7):
            (byte,) = self.take(1)
            number |= (byte & 127) << shift
            if byte < 128:
                return number % 2**64
        raise Damaged

    def zigzag(self):
        number = self.varint()
        return number >> 1 ^ -(number & 1)

    def deltas(self, count, bits=32, is_followed=True):
        block, miniblocks, claimed = self.varint(), self.varint(), self.varint()
        _check(max(block, claimed) < 2**32 and block % 128 == 0 and 0 < miniblocks <= block)
        size, numbers, passed = block // miniblocks, [self.zigzag()], 1
        _check(size % 32 == 0 and claimed >= count)
        end = claimed if is_followed else count
        while passed < end:
            least = self.zigzag()
            for width in self.take(miniblocks)[: -(-(end - passed) // size)]:
                _check(width <= bits)
                wanted = min(size, count - len(numbers))
                stored = self.take(-(-(size if is_followed else wanted) * width // 8))
                packed, passed = int.from_bytes(stored, "little"), passed + size
                for k in range(wanted):
                    numbers.append(numbers[-1] + least + (packed >> k * width) % 2**width)
        return [number % 2**bits for number in numbers]


def read_serially(page):
    reader, count, width = Reader(page.data), page.count, page.width
    if page.encoding == Encoding.PLAIN:
        return [reader.take(int.from_bytes(reader.take(4), "little")) for _ in range(count)]
    if page.encoding == Encoding.BYTE_STREAM_SPLIT:
        stream, rest = divmod(len(page.data), width)
        _check(not rest and count <= stream <= count + page.spare)
        return [page.data[k::stream] for k in range(count)]
    if page.encoding == Encoding.DELTA_BINARY_PACKED:
        return [n.to_bytes(width, "little") for n in reader.deltas(count, 8 * width, False)]
    has_prefixes = page.encoding == Encoding.DELTA_BYTE_ARRAY
    prefixes, values = reader.deltas(count) if has_prefixes else [0] * count, [b""]
    for prefix, length in zip(prefixes, reader.deltas(count), strict=True):
        _check(prefix <= len(values[-1]) and width in (0, prefix + length))
        values.append(values[-1][:prefix] + reader.take(length))
    return values[1:]


def sound_pages(rng):
    count = int(rng.choice([3, 40, 300, 1100, 2600]))
    values = rng.choice(list(KINDS.values()))(rng, count)
    fixed = [value[:3].ljust(3) for value in values]
    block, miniblocks = [(128, 4), (256, 1), (2048, 8)][rng.integers(3)]
    shape = {"block": block, "miniblocks": miniblocks}
    yield ev.Page(Encoding.PLAIN, ev.plain(values), count)
    yield ev.Page(Encoding.DELTA_LENGTH_BYTE_ARRAY, ev.delta_lengths(values, **shape), count)
    yield ev.Page(Encoding.DELTA_BYTE_ARRAY, ev.delta_prefixes(values, **shape), count)
    yield ev.Page(Encoding.DELTA_BYTE_ARRAY, ev.delta_prefixes(fixed, **shape), count, 3)
    yield ev.Page(Encoding.BYTE_STREAM_SPLIT, ev.split(fixed), count, 3)
    for bits in 32, 64:
        numbers = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), count) >> rng.integers(bits)
        data = ev.deltas(numbers, bits, **shape)
        yield ev.Page(Encoding.DELTA_BINARY_PACKED, data, count, bits // 8)


def mutated(rng, page):
    data, count = bytearray(page.data), page.count
    for _ in range(rng.integers(3)):
        at = rng.integers(min(len(data), rng.choice([12, 200, 1 << 30])) + 1)
        noise = bytes(rng.choice([0, 1, 32, 64, 127, 128, 255, rng.integers(256)], 5).tolist())
        match rng.integers(6):
            case 0:
                del data[len(data) - at :]
            case 1:
                data[at:at] = noise[: rng.integers(1, 6)]
            case 2:
                count = int(rng.integers(1, count + 9))
            case _:
                data[at : at + 1] = noise[:1]
    return page._replace(data=bytes(data), count=count, spare=int(rng.choice([0, 0, 9000])))


def run(device, seed, rounds):
    """Returns how many pages were refused, and how many were read."""
    rng, refused, read = np.random.default_rng(seed), 0, 0
    for _ in range(rounds):
        pages = [mutated(rng, page) for page in sound_pages(rng) for _ in range(6)]
        for page, found in zip(pages, ev.decode(device, pages), strict=True):
            try:
                assert found == read_serially(page), page[:1] + page[2:]
                read += 1
            except Damaged:
                assert isinstance(found, str), page[:1] + page[2:]
                refused += 1
    return refused, read


if __name__ == "__main__":
    print("refused and read:", *run(tailrace.device("emulate"), *map(int, sys.argv[1:])))
