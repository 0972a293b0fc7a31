"""Parquet files put together page by page, for what no writer at hand makes."""

import zlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.parquet.spec import Codec, Encoding, PageType, Physical
from tailrace.kernels.parquet.write import compact as thrift

REQUIRED, OPTIONAL, REPEATED = range(3)
CODEC_NAMES = {Codec.SNAPPY: "snappy", Codec.ZSTD: "zstd", Codec.BROTLI: "brotli"}


def i32(number):
    return thrift.Spelt(thrift.Wire.I32, [thrift.varint(2 * number ^ number >> 63)])


def struct(fields):
    """Integers stand for themselves, as 32 bits."""
    return thrift.structs(
        {k: i32(v) if isinstance(v, int) else v for k, v in sorted(fields.items())}
    )


def listed(items):
    return thrift.lists(thrift.Spelt(items[0].wire, [item.items[0] for item in items]))


def bits(values, width):
    """Lowest first."""
    spread = np.array(values, np.uint64)[:, None] >> np.arange(width, dtype=np.uint64) & 1
    return np.packbits(spread.astype(np.uint8), bitorder="little").tobytes()


def packed(values, width, pad=True):
    groups = -(-len(values) // 8)
    data = bits(values, width)
    return thrift.varint(2 * groups + 1) + data.ljust(groups * width * pad, b"\0")


def repeated(value, count, width):
    return thrift.varint(2 * count) + value.to_bytes(-(-width // 8), "little")


def prefixed(data):
    return len(data).to_bytes(4, "little") + data


def ints(values):
    return np.array(values, "i4").tobytes()


class Page(NamedTuple):
    type: PageType
    entries: int
    body: bytes
    fields: dict  # of the struct for its type
    header: dict  # in place of the header's own fields
    levels: bytes = b""

    def spelt(self, codec):
        is_packed = codec and self.fields.get(7) != thrift.flags([False])
        body = pa.compress(self.body, CODEC_NAMES[codec], True) if is_packed else self.body
        sizes = (len(self.levels) + len(data) for data in (self.body, body))
        checksum = int(np.uint32(zlib.crc32(self.levels + body)).view(np.int32))
        fields = dict(enumerate([int(self.type), *sizes], 1)) | self.header
        if fields.get(4) is True:
            fields[4] = checksum
        fields[5 + self.type] = struct({1: self.entries, **self.fields})
        return struct(fields).items[0] + self.levels + body


def page(entries, body, encoding=Encoding.PLAIN, levels=Encoding.RLE, header=None):
    return Page(PageType.DATA, entries, body, {2: encoding, 3: levels, 4: levels}, header or {})


def page_v2(entries, rows, repetitions, definitions, body, encoding=Encoding.PLAIN, **more):
    fields = {2: 0, 3: rows, 4: encoding, 5: len(definitions), 6: len(repetitions)}
    fields |= more.get("fields", {})
    return Page(PageType.DATA_V2, entries, body, fields, {}, repetitions + definitions)


def dictionary(entries, body):
    return Page(PageType.DICTIONARY, entries, body, {2: Encoding.PLAIN}, {})


def element(name, repetition, physical=None, children=None, more=None):
    fields = {1: physical, 3: repetition, 4: thrift.binaries([name.encode()]), 5: children}
    return struct({k: v for k, v in (fields | (more or {})).items() if v is not None})


def write(path, pages, repetition=REQUIRED, physical=Physical.INT32, **options):
    """One column `x` in one row group. With `chunks` in place of `pages`, a `schema`'s leaves."""
    codec, data, chunks = options.get("codec", Codec.UNCOMPRESSED), b"PAR1", []
    schema = options.get("schema") or [element("x", repetition, physical, more=options.get("leaf"))]
    for own in options.get("chunks") or [pages]:
        body = b"".join(one if isinstance(one, bytes) else one.spelt(codec) for one in own)
        counted = [one for one in own if isinstance(one, Page) and one.type in (0, 3)]
        entries = options.get("entries", sum(one.entries for one in counted))
        size = thrift.i64(len(body) + options.get("extra_bytes", 0))
        fields = {
            1: physical,
            2: listed([i32(x) for x in options.get("encodings", [Encoding.PLAIN])]),
            3: thrift.lists(thrift.binaries([b"x"])),
            4: codec,
            5: thrift.i64(entries),
            6: size,
            7: size,
            9: thrift.i64(options.get("offset", len(data))),
        }
        chunks.append(struct({2: thrift.i64(len(data)), 3: struct(fields)}))
        data += body
    rows = thrift.i64(options.get("rows", entries))
    group = struct({1: listed(chunks), 2: thrift.i64(len(data)), 3: rows})
    elements = listed([element("root", REQUIRED, children=1), *schema])
    writer = thrift.binaries([options.get("writer", "by hand").encode()])
    footer = struct({1: 1, 2: elements, 3: rows, 4: listed([group]), 6: writer}).items[0]
    path.write_bytes(data + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    return path
