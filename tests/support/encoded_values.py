"""Parquet's encodings of values, written plainly, and a way to put pages through `addressing`."""

import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.parquet.read import addressing, faults
from tailrace.kernels.parquet.spec import Encoding
from tailrace.kernels.parquet.write import compact
from tailrace.kernels.parquet.write.compact import varint

SLACK = 64
VALUES = np.dtype(
    [("data", "i8"), ("starts", "i8")] + [(n, "u4") for n in ("size", "count", "gap", "is_sound")]
)


class Page(NamedTuple):
    encoding: Encoding
    data: bytes
    count: int
    width: int = 0
    spare: int = 0  # how far the host's bounds lie above the count and the size
    is_sound: bool = True


def zigzag(number):
    return varint(2 * number if number >= 0 else -2 * number - 1)


def plain(values):
    return b"".join(len(value).to_bytes(4, "little") + value for value in values)


def deltas(numbers, bits=32, block=128, miniblocks=4, unused_width=0, is_padded=True):
    def signed(number):
        return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    numbers, size = [int(number) for number in numbers], block // miniblocks
    steps = [signed(b - a) for a, b in itertools.pairwise(numbers)]
    parts = [varint(block), varint(miniblocks), varint(len(numbers)), zigzag(sum(numbers[:1]))]
    for at in range(0, len(steps), block):
        least = min(steps[at : at + block])
        above = [step - least for step in steps[at : at + block]]
        used = [above[k : k + size] for k in range(0, len(above), size)]
        widths = [max(miniblock).bit_length() for miniblock in used]
        parts += [zigzag(least), bytes(widths).ljust(miniblocks, bytes([unused_width]))]
        for miniblock, width in zip(used, widths, strict=True):
            packed = sum(step << k * width for k, step in enumerate(miniblock))
            stored = size if is_padded else len(miniblock)
            parts.append(packed.to_bytes(-(-stored * width // 8), "little"))
    return b"".join(parts)


def delta_lengths(values, **options):
    return deltas(map(len, values), **options) + b"".join(values)


def _shared(a, b):
    most = min(len(a), len(b))
    return next((k for k in range(most) if a[k] != b[k]), most)


def delta_prefixes(values, **options):
    shared = [_shared(a, b) for a, b in itertools.pairwise([b"", *values])]
    suffixes = [value[length:] for value, length in zip(values, shared, strict=True)]
    return deltas(shared, **options) + delta_lengths(suffixes, **options)


def split(values):
    return b"".join(map(bytes, zip(*values, strict=True)))


def pyarrow_pages(array, encoding, **options):
    """The pages in which PyArrow writes an array without nulls."""
    schema, sink = pa.schema([pa.field("c", array.type, False)]), pa.BufferOutputStream()
    options |= {"use_dictionary": False, "compression": "none", "column_encoding": encoding.name}
    pq.write_table(pa.table([array], schema), sink, row_group_size=len(array), **options)
    data, at, left, pages = memoryview(sink.getvalue()).cast("B"), 4, len(array), []
    width = 0 if array.type in (pa.string(), pa.binary()) else array.type.byte_width
    while left:
        header = compact.fields_of(bytes(data[at : at + 16384]))
        at += len(compact.structs(header).items[0])
        (details,) = compact.structs_in(header.get(5) or header[8])
        size, count = compact.number_of(header[3]), compact.number_of(details[1])
        pages.append(Page(encoding, bytes(data[at : at + size]), count, width))
        at, left = at + size, left - count
    return pages


class Uploaded:
    """Pages on a device, at every alignment. Each has its own allocation, for sanitizers."""

    def __init__(self, device, pages):
        self.device, self.pages, self.memory = device, pages, []
        rows = np.zeros(len(pages), VALUES)
        for k, page in enumerate(pages):
            before = SLACK + (k * 7 + len(page.data)) % 16
            padded = b"\1" * before + page.data + bytes(SLACK)
            self.memory.append(device.upload(np.frombuffer(padded, np.uint8)))
            data = device.address(self.memory[-1]) + before
            rows[k] = data, 0, len(page.data), page.count, 99, page.is_sound
        self.table = device.upload(rows.view(np.uint8))
        self.faults = device.zeros(len(pages), np.uint32)
        columns = [
            (k, p.encoding, p.width, p.count + p.spare, len(p.data) + p.spare, 4 * k)
            for k, p in enumerate(pages)
        ]
        self.encoded = addressing.Encoded(*np.array(columns[::-1], np.int64).T)
        self.encoded.faults[:] += device.address(self.faults)

    def address(self, raise_faults=lambda: None):
        self.kept, _ = addressing.make_addressable(
            self.device, self.table, self.encoded, raise_faults
        )
        return self

    def results(self):
        """Each page's values as bytes, or the name of its fault, or None if it was skipped."""
        device, names = self.device, {bit: name for name, bit in faults.BITS.items()}
        arrays = sorted([*self.memory, *self.kept], key=device.address)
        addresses = np.array([device.address(array) for array in arrays])
        copies = [device.download(array).tobytes() for array in arrays]

        def read(address, size, slack=0):
            k = addresses.searchsorted(address, "right") - 1
            at = address - addresses[k]
            assert slack <= at <= len(copies[k]) - size - slack
            return copies[k][at : at + size]

        rows, words = device.download(self.table).view(VALUES), device.download(self.faults)
        for page, row, word in zip(self.pages, rows.tolist(), words.tolist(), strict=True):
            address, starts_at, size, count, gap, is_sound = row
            assert count == page.count
            assert is_sound == (page.is_sound and not word)
            if not is_sound:
                yield names[word] if word else None
                continue
            data = read(address, size, SLACK)
            if page.width:
                starts, gap = np.arange(count + 1) * page.width, 0
            else:
                starts = np.frombuffer(read(starts_at, 4 * count + 4), "u4").astype(np.int64)
            assert (np.diff(starts) >= gap).all()
            assert starts[-1] - gap <= size
            yield [data[a : b - gap] for a, b in itertools.pairwise(starts.tolist())]


def decode(device, pages):
    return list(Uploaded(device, pages).address().results())
