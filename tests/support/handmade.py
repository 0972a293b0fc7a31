"""Vortex files put together node by node, for forms that no writer setting produces."""

import struct
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import pyarrow as pa

PTYPES = ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
ORDER = [0, 4, 2, 6, 1, 5, 3, 7]


@dataclass
class Array:
    id: str
    metadata: bytes = b""
    buffers: list = field(default_factory=list)
    children: list = field(default_factory=list)
    log_alignment: int = 5


@dataclass
class Layout:
    id: str
    rows: int
    children: list = field(default_factory=list)
    array: Array | None = None
    metadata: bytes = b""


def flat(array, rows):
    return Layout("vortex.flat", rows, array=array)


def chunked(*children):
    return Layout("vortex.chunked", sum(child.rows for child in children), list(children))


def ptype(dtype):
    return PTYPES.index(np.dtype(dtype).str[1:])


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(fields):
    """From a dict or pairs of tag and value, where a value is an integer or bytes."""
    return b"".join(
        varint(tag * 8 + 2) + varint(len(value)) + value
        if isinstance(value, bytes)
        else varint(tag * 8) + varint(int(value))
        for tag, value in (fields.items() if isinstance(fields, dict) else fields)
    )


def scalar(value):
    if value is None:
        return message({1: 0})
    if isinstance(value, str):
        return message({7: value.encode()})
    if isinstance(value, list):
        return message({9: message([(1, scalar(item)) for item in value])})
    return message({3: 2 * value if value >= 0 else -2 * value - 1})


def constant(value):
    return Array("vortex.constant", buffers=[scalar(value)])


def primitive(values, dtype, validity=()):
    data, width = np.array(values, dtype).tobytes(), np.dtype(dtype).itemsize
    return Array("vortex.primitive", b"", [data], list(validity), width.bit_length() - 1)


def bools(values, offset=0):
    bits = np.packbits(np.r_[np.ones(offset, bool), np.array(values, bool)], bitorder="little")
    return Array("vortex.bool", message({1: offset}), [bits.tobytes()])


def varbin(strings, offsets=None):
    data = [text.encode() for text in strings]
    offsets = np.cumsum([0, *map(len, data)]) if offsets is None else offsets
    return Array("vortex.varbin", message({1: 2}), [b"".join(data)], [primitive(offsets, "u4")])


def dictionary(codes, values, count, code_type="u1"):
    metadata = message({1: count, 2: ptype(code_type)})
    codes = codes if isinstance(codes, Array) else primitive(codes, code_type)
    return Array("vortex.dict", metadata, children=[codes, values])


def run_end(ends, values, offset=0):
    metadata = message({1: 2, 2: len(ends), 3: offset})
    return Array("vortex.runend", metadata, children=[primitive(ends, "u4"), values])


def patches(count, offset=0):
    return message({1: count, 2: offset, 3: 2})


def sparse(fill, indices, values, offset=0):
    metadata = message({1: patches(len(indices), offset)})
    return Array("vortex.sparse", metadata, [scalar(fill)], [primitive(indices, "u4"), values])


def _lane_positions(bits, lane):
    return [16 * ORDER[row // 8] + 128 * (row % 8) + lane for row in range(bits)]


def _blocks(values, dtype):
    values = np.array(values, dtype)
    return np.pad(values, (0, -len(values) % 1024)).reshape(-1, 1024)


def bit_packed(values, dtype, width, offset=0, patched=None):
    """`patched` is (indices, values, offset)."""
    size = np.dtype(dtype).itemsize
    data = b""
    for block in _blocks(values, dtype):
        lanes = []
        for lane in range(128 // size):
            rows = block[_lane_positions(8 * size, lane)].tolist()
            stream = sum(value << width * row for row, value in enumerate(rows))
            lanes.append(np.frombuffer(stream.to_bytes(width * size, "little"), f"u{size}"))
        data += np.array(lanes).T.tobytes()
    array = Array("fastlanes.bitpacked", message({1: width, 2: offset}), [data])
    if patched:
        indices, replacements, patch_offset = patched
        array.metadata += message({3: patches(len(indices), patch_offset)})
        array.children = [primitive(indices, "u4"), primitive(replacements, dtype)]
    return array


def delta(values, dtype, offset=0):
    blocks = _blocks(values, dtype)
    bits = 8 * blocks.itemsize
    bases, deltas = [], np.zeros_like(blocks)
    for block, differences in zip(blocks, deltas, strict=True):
        for lane in range(1024 // bits):
            run = block[64 * (lane % 16) + 8 * ORDER[lane // 16] :][:bits]
            bases.append(run[0])
            differences[_lane_positions(bits, lane)] = np.diff(run, prepend=run[:1])
    children = [primitive(bases, dtype), primitive(deltas, dtype)]
    return Array("fastlanes.delta", message({1: blocks.size, 2: offset}), children=children)


def _table(builder, slots):
    """A slot is a (type, value) pair or the offset of something already built."""
    builder.StartObject(max(slots, default=0) + 1)
    for slot, value in slots.items():
        if isinstance(value, tuple):
            getattr(builder, f"Prepend{value[0]}Slot")(slot, value[1], 0)
        else:
            builder.PrependUOffsetTRelativeSlot(slot, value, 0)
    return builder.EndObject()


def _offsets(builder, items):
    builder.StartVector(4, len(items), 4)
    for item in reversed(items):
        builder.PrependUOffsetTRelative(item)
    return builder.EndVector()


def _structs(builder, layout, rows):
    size = struct.calcsize(layout)
    builder.StartVector(size, len(rows), min(size, 8))
    for byte in reversed(b"".join(struct.pack(layout, *row) for row in rows)):
        builder.PrependByte(byte)
    return builder.EndVector()


def _finish(build):
    builder = flatbuffers.Builder()
    builder.Finish(build(builder))
    return bytes(builder.Output())


def _dtype(builder, kind, nullable=True):
    flag = ("Bool", nullable)
    if pa.types.is_struct(kind):
        names = _offsets(builder, [builder.CreateString(item.name) for item in kind])
        fields = _offsets(builder, [_dtype(builder, item.type) for item in kind])
        number, slots = 7, {0: names, 1: fields, 2: flag}
    elif pa.types.is_map(kind):
        key, item = _dtype(builder, kind.key_type, False), _dtype(builder, kind.item_type)
        number, slots = 13, {0: key, 1: item, 3: flag}
    elif pa.types.is_list(kind):
        number, slots = 8, {0: _dtype(builder, kind.value_type), 1: flag}
    elif pa.types.is_fixed_size_list(kind):
        item = _dtype(builder, kind.value_type)
        number, slots = 10, {0: item, 1: ("Uint32", kind.list_size), 2: flag}
    elif pa.types.is_decimal(kind):
        number, slots = 4, {0: ("Uint8", kind.precision), 1: ("Int8", kind.scale), 2: flag}
    elif pa.types.is_timestamp(kind):
        unit = builder.CreateByteVector(bytes([["ns", "us", "ms", "s"].index(kind.unit), 0, 0]))
        name, storage = builder.CreateString("vortex.timestamp"), _dtype(builder, pa.int64())
        number, slots = 9, {0: name, 1: storage, 2: unit}
    elif kind in (pa.bool_(), pa.string(), pa.binary()):
        number, slots = {pa.bool_(): 2, pa.string(): 5, pa.binary(): 6}[kind], {0: flag}
    else:
        number, slots = 3, {0: ("Uint8", ptype(kind.to_pandas_dtype())), 1: flag}
    return _table(builder, {0: ("Uint8", number), 1: _table(builder, slots)})


class _Writer:
    def __init__(self):
        self.data = bytearray(b"VTXF")
        self.array_ids, self.layout_ids, self.segments = {}, {}, []

    def place(self, contents):
        self.data += bytes(-len(self.data) % 32) + contents
        return len(self.data) - len(contents), len(contents)

    def segment(self, root):
        body, listed = bytearray(), []

        def node(builder, array):
            numbers = []
            for buffer in array.buffers:
                numbers.append((len(listed),))
                listed.append((-len(body) % 32, array.log_alignment, 0, len(buffer)))
                body.extend(bytes(listed[-1][0]) + buffer)
            slots = {
                0: ("Uint16", self.array_ids.setdefault(array.id, len(self.array_ids))),
                1: builder.CreateByteVector(array.metadata),
                2: _offsets(builder, [node(builder, child) for child in array.children]),
                3: _structs(builder, "<H", numbers),
            }
            return _table(builder, slots)

        tree = _finish(lambda b: _table(b, {0: node(b, root), 1: _structs(b, "<HBBI", listed)}))
        body += bytes(-len(body) % 8) + tree + struct.pack("<I", len(tree))
        self.segments.append((*self.place(body), 5, 0, 0))
        return len(self.segments) - 1

    def layout(self, builder, layout):
        slots = {
            0: ("Uint16", self.layout_ids.setdefault(layout.id, len(self.layout_ids))),
            1: ("Uint64", layout.rows),
            2: builder.CreateByteVector(layout.metadata),
            3: _offsets(builder, [self.layout(builder, child) for child in layout.children]),
            4: _structs(builder, "<I", [(self.segment(layout.array),)] if layout.array else []),
        }
        return _table(builder, slots)

    def footer(self, builder):
        ids = [
            _offsets(builder, [_table(builder, {0: builder.CreateString(name)}) for name in names])
            for names in (self.array_ids, self.layout_ids)
        ]
        return _table(builder, dict(enumerate([*ids, _structs(builder, "<QIBBH", self.segments)])))


def write_root(path, kind, layout, nullable=False):
    writer = _Writer()
    tail = {
        0: _finish(lambda builder: _dtype(builder, kind, nullable)),
        1: _finish(lambda builder: writer.layout(builder, layout)),
        3: _finish(writer.footer),
    }
    places = {slot: writer.place(contents) for slot, contents in tail.items()}

    def locator(builder, at, size):
        return _table(builder, {0: ("Uint64", at), 1: ("Uint32", size), 2: ("Uint8", 3)})

    postscript = _finish(lambda b: _table(b, {k: locator(b, *at) for k, at in places.items()}))
    writer.place(postscript)
    path.write_bytes(writer.data + struct.pack("<HH", 1, len(postscript)) + b"VTXF")
    return path


def write_column(path, kind, array_or_layout, rows=None):
    """A file with the one column "x"."""
    layout = array_or_layout if rows is None else flat(array_or_layout, rows)
    return write_root(path, pa.struct({"x": kind}), Layout("vortex.struct", layout.rows, [layout]))
