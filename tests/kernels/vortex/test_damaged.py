import os
import struct

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.files import FAULTS
from support.fuzzing import fuzz, with_address_sanitizer
from support.handmade import Array, Layout, message, primitive

import tailrace
from tailrace.kernels.vortex.container.file import VortexFile

INTS = pa.int32()


def three():
    return primitive([1, 2, 3], "i4")


def nested_deeply(depth):
    array = three()
    for _ in range(depth):
        array = Array("vortex.ext", children=[array])
    return array


def fsst(lengths, offsets, codes):
    children = [primitive(lengths, "u4"), primitive(offsets, "u4")]
    return Array("vortex.fsst", message({1: 2, 2: 2}), [b"ab".ljust(8), b"\x02", codes], children)


def onpair(codes, bounds):
    children = [primitive(values, "u1") for values in (bounds, codes, [0, 1, 2, 3], [2, 2, 2])]
    return Array("vortex.onpair", message({3: 2, 4: 3}), [b"abcd".ljust(20)], children)


def views(buffer, offset):
    return Array(
        "vortex.varbinview", b"", [bytes(20), struct.pack("<4I", 13, 0, buffer, offset) * 3]
    )


def list_view(offsets, sizes):
    children = [three(), primitive(offsets, "u1"), primitive(sizes, "u1")]
    return Array("vortex.listview", message({1: 3}), children=children)


def constant_elements(count):
    children = [hm.constant(1), primitive([0, 1, 2, 3], "u1")]
    return Array("vortex.list", message({1: count}), children=children)


def rle(index):
    children = [three(), primitive([index] * 1024, "u2"), primitive([0], "u1")]
    return Array("fastlanes.rle", message({1: 3, 2: 1024, 3: 1, 4: 1}), [], children)


def alp_rd(codes, entries):
    metadata = message({1: 24, 2: entries, 3: bytes(range(entries)), 4: 1})
    children = [hm.bit_packed(codes, "u2", 3), primitive([0, 0, 0], "u4")]
    return Array("vortex.alprd", metadata, [], children)


DAMAGE = {
    "alprd-code": (pa.float32(), alp_rd([0, 7, 1], 7), "outside its dictionary"),
    "code": (INTS, hm.dictionary([0, 3, 1], three(), 3), "outside its dictionary"),
    "code-negative": (INTS, hm.dictionary([0, -1, 1], three(), 3, "i8"), "outside its dictionary"),
    "code-of-nothing": (INTS, hm.dictionary([0, 0, 0], primitive([], "i4"), 0), "its dictionary"),
    "rle-index": (INTS, rle(3), "outside its dictionary"),
    "ends-short": (INTS, hm.run_end([1, 2], primitive([1, 2], "i4")), "run ends"),
    "ends-descend": (INTS, hm.run_end([2, 1, 3], three()), "run ends"),
    "patch-outside": (INTS, hm.sparse(0, [0, 1, 2**31], three()), "patch positions"),
    "patch-order": (
        INTS,
        hm.bit_packed([0] * 3, "i4", 1, 0, ([2, 1], [5, 6], 0)),
        "patch positions",
    ),
    "patch-count": (INTS, hm.sparse(0, range(4), primitive(range(4), "i4")), "more patches"),
    "offset-past": (pa.string(), hm.varbin("abc", [0, 1, 2, 2**31]), "offset"),
    "offset-back": (pa.string(), hm.varbin("abc", [0, 2, 1, 3]), "offset"),
    "view-buffer": (pa.string(), views(1, 0), "offset"),
    "view-offset": (pa.string(), views(0, 8), "offset"),
    "list-size": (pa.list_(INTS), list_view([0, 1, 2], [1, 1, 2]), "offset"),
    "fsst-symbol": (pa.string(), fsst([2, 2, 2], [0, 1, 2, 3], b"\0\1\0"), "its dictionary"),
    "fsst-length": (pa.string(), fsst([2, 2, 1], [0, 1, 2, 3], b"\0\0\0"), "lengths disagree"),
    "fsst-vast": (pa.string(), fsst([2**32 - 1] * 3, [0, 1, 2, 3], b"\0\0\0"), "lengths exceed"),
    "fsst-offset": (pa.string(), fsst([2, 2, 2], [0, 1, 2, 4], b"\0\0\0"), "offset"),
    "onpair-code": (pa.string(), onpair([0, 2, 1], [0, 2, 4]), "its dictionary"),
    "onpair-token": (pa.string(), onpair([0, 1, 1], [0, 2, 200]), "offset"),
    "short-buffer": (INTS, primitive([1, 2], "i4"), "too short"),
    "wide-packing": (INTS, Array("fastlanes.bitpacked", message({1: 33}), [bytes(9999)]), "limit"),
    "absurd-count": (INTS, hm.dictionary([0, 0, 0], hm.constant(1), 2**50), "limit"),
    "absurd-values": (INTS, hm.dictionary([0, 0, 0], hm.constant(1), 2**30), "far more values"),
    "absurd-elements": (pa.list_(INTS), constant_elements(2**30), "far more elements"),
    "wrong-type": (pa.string(), three(), "cannot hold string"),
    "wrong-constant": (INTS, hm.constant("text"), "does not fit its type"),
    "missing-child": (INTS, Array("vortex.zigzag"), "number of children"),
    "protobuf": (INTS, Array("fastlanes.for", b"\x18\xff", children=[three()]), "protobuf"),
    "nesting": (INTS, nested_deeply(70), "more than 64 deep"),
    "unknown-to-all": (INTS, Array("vortex.future"), "vortex-data could not decode"),
}


@pytest.mark.parametrize("name", DAMAGE)
@pytest.mark.parametrize("dispatch", ["auto", "standalone"])
def test_a_damaged_array_raises_and_the_device_lives_on(name, dispatch, tmp_path, kernel_backend):
    kind, array, cause = DAMAGE[name]
    path = hm.write_column(tmp_path / "bad.vortex", kind, array, 3)
    with pytest.raises(tailrace.TailraceError, match=rf"bad\.vortex, column 'x': .*{cause}"):
        tailrace.read(path, backend=kernel_backend, dispatch=dispatch)
    good = hm.write_column(tmp_path / "good.vortex", INTS, three(), 3)
    assert tailrace.read(good, backend=kernel_backend)["x"].to_arrow().to_pylist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not a Vortex file"),
        (lambda data: b"PAR1" + data[4:], "not a Vortex file"),
        (lambda data: data[:4], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:-8] + b"\x02" + data[-7:], "format version is 2"),
        (lambda data: data[:-6] + b"\xff\xff" + data[-4:], "past the end"),
        (lambda data: data[:100] + data[-300:], "past the end"),
    ],
)
def test_a_damaged_container(damage, cause, write, backend):
    path = write({"x": np.arange(1000) ** 2})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(tailrace.TailraceError, match=rf"table\.vortex: .*{cause}"):
        tailrace.read(path, backend=backend)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (lambda file: struct.pack("<QI", 32, file.segment_lengths[0]), "segment lies past the end"),
        (lambda file: struct.pack("<HBBI", 0, 2, 0, 12), "buffer lies past the end"),
    ],
)
def test_a_range_outside_its_container(entry, cause, tmp_path, kernel_backend):
    path = hm.write_column(tmp_path / "bad.vortex", INTS, three(), 3)
    with VortexFile(path) as file:
        sound = entry(file)
    assert path.read_bytes().count(sound) == 1
    path.write_bytes(path.read_bytes().replace(sound, sound[:-1] + b"\x7f"))
    with pytest.raises(tailrace.TailraceError, match=rf"bad\.vortex.*{cause}"):
        tailrace.read(path, backend=kernel_backend)


def deep_layout():
    layout = hm.flat(three(), 3)
    for _ in range(70):
        layout = hm.chunked(layout)
    return layout


def deep_type():
    kind = INTS
    for _ in range(70):
        kind = pa.list_(kind)
    return kind


@pytest.mark.parametrize(
    ("kind", "layout", "cause"),
    [
        (INTS, hm.flat(hm.constant(1), 2**50), "claims more than 1,099,511,627,776 rows"),
        (INTS, hm.flat(hm.constant(1), 2**31), "more than 2,147,483,647 values"),
        (INTS, hm.chunked(*[hm.flat(hm.constant(1), 2**30)] * 1000), "cannot allocate"),
        (INTS, Layout("vortex.chunked", 4, [hm.flat(three(), 3)]), "layouts disagree"),
        (INTS, Layout("vortex.flat", 3), "segment that the footer does not list"),
        (INTS, Layout("vortex.dict", 3, [hm.flat(hm.constant(1), 2**30)] * 2), "far more values"),
        (INTS, deep_layout(), "layouts are nested more than 64"),
        (deep_type(), hm.flat(three(), 3), "schema is nested more than 64"),
    ],
)
def test_absurd_layouts_and_types(kind, layout, cause, tmp_path, kernel_backend):
    path = hm.write_column(tmp_path / "bad.vortex", kind, layout)
    with pytest.raises(tailrace.TailraceError, match=rf"bad\.vortex.*{cause}"):
        tailrace.read(path, backend=kernel_backend)


def test_a_root_that_claims_no_rows_is_refused(backend):
    with pytest.raises(tailrace.TailraceError, match=r"bad-layout\.vortex: its layouts disagree"):
        tailrace.read(FAULTS / "bad-layout.vortex", backend=backend)


def test_no_flipped_bit_of_the_layouts_changes_the_number_of_rows(write, tmp_path):
    data = write({"a": [1, 2, 3], "s": ["x", "y", None]}).read_bytes()
    with VortexFile(tmp_path / "table.vortex") as file:
        tail = int((file.segment_offsets + file.segment_lengths).max())
    refused, path = 0, tmp_path / "flipped.vortex"
    for at in range(tail, len(data)):
        for bit in (1, 2, 64):
            path.write_bytes(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])
            try:
                assert len(tailrace.read(path, [], backend="cpu")) == 3, (at, bit)
            except tailrace.TailraceError:
                refused += 1
    assert refused > 100


def test_paths_that_are_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (
        ("absent", "No such file"),
        ("pipe", "not a regular"),
        ("", "there is no Vortex"),
    ):
        with pytest.raises(tailrace.TailraceError, match=cause):
            tailrace.read(tmp_path / name, backend="cpu")


def test_mutated_files_under_address_sanitizer():
    fuzz("fuzz.py", "emulate", 1500, with_address_sanitizer())


@pytest.mark.gpu
def test_mutated_files_on_the_gpu():
    fuzz("fuzz.py", "cuda", 3000)
