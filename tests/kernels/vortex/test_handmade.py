"""Legal forms that the writer does not produce. vortex-data confirms that each file means this."""

import itertools
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.compare import assert_same, read_with_vortex
from support.handmade import Array, Layout, message, primitive

import tailrace
from tailrace.kernels.vortex import host
from tailrace.kernels.vortex.explain import explain

RNG = np.random.default_rng(3)
SMALL = RNG.integers(0, 32, 4096)
RISING = np.cumsum(RNG.integers(0, 9, 4096))
PAIR = pa.struct({"n": pa.int32(), "s": pa.string()})
PAIRS = [{"n": 1, "s": "one"}, None, {"n": 3, "s": "three"}]
LISTS = [[1, 2], [], [3, 4, 5]]


def pairs():
    fields = [hm.bools([1, 0, 1]), primitive([1, 2, 3], "i4"), hm.varbin(["one", "two", "three"])]
    return Array("vortex.struct", children=fields)


def lists():
    children = [primitive(range(7), "i4"), primitive([1, 3, 3, 6], "u1")]
    return Array("vortex.list", message({1: 7}), children=children)


def rle(indices, offset):
    """Three blocks, of 32, 1 and 32 values."""
    children = [primitive(np.arange(65) * 10, "i4"), indices, primitive([5, 37, 38], "u1")]
    return Array("fastlanes.rle", message({1: 65, 2: 3072, 3: 1, 4: 3, 6: offset}), [], children)


def cases():
    for dtype in ("u1", "i2", "u4", "i8"):
        kind = pa.from_numpy_dtype(np.dtype(dtype))
        yield f"packed-{dtype}", kind, hm.bit_packed(SMALL, dtype, 5, 1000), SMALL[1000:4000]
        values = RISING.astype(dtype)
        yield f"delta-{dtype}", kind, hm.delta(values, dtype, 1001), values[1001:4000]
    full = RNG.integers(0, 2**64, 1500, np.uint64)
    yield "packed-full-width", pa.uint64(), hm.bit_packed(full, "u8", 64), full
    yield "packed-no-width", pa.uint64(), hm.bit_packed(SMALL * 0, "u8", 0), SMALL * 0
    patched = SMALL[7:4000].copy()
    patched[[0, 1017, 3992]] = [-1, -2, -3]
    packed = hm.bit_packed(SMALL, "i8", 5, 7, ([50, 1067, 4042], [-1, -2, -3], 50))
    yield "packed-patches", pa.int64(), packed, patched
    folded = Array("vortex.zigzag", children=[primitive([0, 1, 2, 2**32 - 1], "u4")])
    yield "zigzag", pa.int32(), folded, [0, -1, 1, -(2**31)]
    yield "bool", pa.bool_(), hm.bools(SMALL % 2, offset=5), SMALL % 2 == 1
    bytewise = Array("vortex.bytebool", b"", [bytes([0, 1, 1, 0])], [hm.bools([1, 1, 0, 1], 7)])
    yield "bytebool", pa.bool_(), bytewise, [False, True, None, False]
    runs = hm.run_end([1500, 1501, 9000], primitive([7, 8, 9], "i4"), offset=400)
    yield "runs", pa.int32(), runs, [7] * 1100 + [8] + [9] * 2000
    every_row = hm.run_end(np.arange(1, 4097), primitive(SMALL, "i4"))
    yield "runs-of-one", pa.int32(), every_row, SMALL
    scattered = hm.sparse(None, [11, 13], hm.varbin(["a", "bc"]), offset=10)
    yield "sparse", pa.string(), scattered, [None, "a", None, "bc", None]
    indices = SMALL[:3072] * (np.arange(3072) // 1024 != 1)
    expanded = (10 * (indices + np.repeat([0, 32, 33], 1024)))[300:3000]
    yield "rle", pa.int32(), rle(primitive(indices, "u2"), 300), expanded
    yield "rle-of-delta", pa.int32(), rle(hm.delta(indices, "u2"), 300), expanded
    codes = SMALL[:99]
    by_delta = hm.dictionary(codes, hm.delta(RISING[:32], "i8"), 32)
    yield "dict-of-delta", pa.int64(), by_delta, RISING[codes]
    by_runs = hm.dictionary(codes, hm.run_end([9, 32], hm.sparse(4, [1], primitive([5], "i4"))), 32)
    yield "dict-of-runs", pa.int32(), by_runs, 4 + (codes >= 9)
    wild = primitive([0, 255, 1], "u1", [hm.bools([1, 0, 1])])
    yield (
        "code-under-null",
        pa.int32(),
        hm.dictionary(wild, primitive([5, 6], "i4"), 2),
        [5, None, 6],
    )
    cents = [Decimal("-1.28"), Decimal("1.27")]
    for exponent in (0, 3, 4, 5):
        data = b"".join(v.to_bytes(1 << exponent, "little", signed=True) for v in (-128, 127))
        stored = Array("vortex.decimal", message({1: exponent}), [data])
        yield f"decimal-{exponent}", pa.decimal128(9, 2), stored, cents
    yield "list", pa.list_(pa.int32()), lists(), LISTS
    for name, kind, values, rows in (
        ("structs", PAIR, pairs, PAIRS),
        ("lists", pa.list_(pa.int32()), lists, LISTS),
    ):
        yield (
            f"dict-of-{name}",
            kind,
            hm.dictionary(codes % 3, values(), 3),
            [rows[k % 3] for k in codes],
        )
        yield (
            f"sparse-{name}",
            kind,
            hm.sparse(None, [0, 2, 3], values()),
            [rows[0], None, *rows[1:], None],
        )
    yield "constant-struct", PAIR, hm.constant([7, None]), [{"n": 7, "s": None}] * 40
    yield (
        "constant-lists",
        pa.list_(pa.list_(pa.string())),
        hm.constant([["a", None], None]),
        [[["a", None], None]] * 3,
    )
    yield "constant-vector", pa.list_(pa.int8(), 2), hm.constant([-1, 2]), [[-1, 2]] * 3


CASES = {name: case for name, *case in cases()}


@pytest.mark.parametrize("name", CASES)
def test_form(name, tmp_path, kernel_backend, dispatch):
    kind, array, values = CASES[name]
    path = hm.write_column(tmp_path / "x.vortex", kind, array, len(values))
    expected = pa.table({"x": pa.array(values, kind)})
    assert read_with_vortex(path)["x"].to_pylist() == expected["x"].to_pylist()
    for rows in (slice(None), slice(1, -1)):
        table = tailrace.read(path, rows=rows, backend=kernel_backend, dispatch=dispatch)
        assert_same(table, expected[rows])


def test_a_long_run_of_fsst_escapes(tmp_path, kernel_backend):
    rows = [b"ab", b"\xff" * 3001, b"\xffab"]
    codes = [b"\x00", b"\xff" * 6002, b"\xff\xff\x00"]
    children = [
        primitive([*map(len, rows)], "u2"),
        primitive(np.cumsum([0, *map(len, codes)]), "u2"),
    ]
    buffers = [b"ab".ljust(8, b"\0"), b"\x02", b"".join(codes)]
    array = Array("vortex.fsst", message({1: 1, 2: 1}), buffers, children)
    path = hm.write_column(tmp_path / "x.vortex", pa.binary(), array, 3)
    assert read_with_vortex(path)["x"].to_pylist() == rows
    assert tailrace.read(path, backend=kernel_backend)["x"].to_arrow().to_pylist() == rows


def test_chunks_that_end_inside_a_validity_word(tmp_path, kernel_backend):
    bounds = [0, 3, 4, 37, 1100, 2200]
    valid = SMALL[:2200] % 3 > 0
    valid[4:37] = True
    chunks = [
        hm.flat(primitive(SMALL[a:b], "i2", [] if a == 4 else [hm.bools(valid[a:b])]), b - a)
        for a, b in itertools.pairwise(bounds)
    ]
    layout = hm.chunked(hm.chunked(*chunks[:2]), *chunks[2:])
    path = hm.write_column(tmp_path / "x.vortex", pa.int16(), layout)
    expected = pa.table({"x": pa.array(SMALL[:2200], pa.int16(), mask=~valid)})
    assert_same(tailrace.read(path, rows=slice(2, None), backend=kernel_backend), expected[2:])


def test_map_keys_with_a_validity_that_is_all_true(tmp_path, kernel_backend):
    keys = primitive([1, 2], "i4", [hm.bools([1, 1])])
    entries = Array("vortex.struct", children=[hm.bools([1, 1]), keys, primitive([5, 6], "i4")])
    children = [entries, primitive([0], "u1"), primitive([2], "u1")]
    array = Array("vortex.map", children=[Array("vortex.listview", message({1: 2}), [], children)])
    path = hm.write_column(tmp_path / "x.vortex", pa.map_(pa.int32(), pa.int32()), array, 1)
    column = tailrace.read(path, backend=kernel_backend)["x"]
    assert column.to_arrow().to_pylist() == [[(1, 5), (2, 6)]]


def test_a_nullable_root_in_one_segment(tmp_path, backend):
    path = hm.write_root(tmp_path / "x.vortex", PAIR, hm.flat(pairs(), 3), nullable=True)
    expected = pa.table({"s": ["one", None, "three"], "n": pa.array([1, None, 3], pa.int32())})
    assert_same(tailrace.read(path, ["s", "n"], backend=backend), expected)


def unknown_array(kind_of_values):
    """`vortex.chunked` as an array is known to vortex-data, and not to us."""
    return Array("vortex.chunked", children=[primitive([0, 3], "u8"), kind_of_values])


@pytest.mark.parametrize(
    ("kind", "make", "rows"),
    [
        (pa.int32(), lambda: primitive([1, 2, 3], "i4"), [1, 2, 3]),
        (pa.string(), lambda: hm.varbin(["a", "", "bc"]), ["a", "", "bc"]),
        (pa.list_(pa.int32()), lists, LISTS),
        (PAIR, pairs, PAIRS),
    ],
)
def test_only_the_chunks_that_we_cannot_decode_go_to_the_cpu(
    kind, make, rows, tmp_path, kernel_backend, monkeypatch
):
    ranges, read_part = [], host.read_part
    monkeypatch.setattr(host, "read_part", lambda *a: ranges.extend(a[-1]) or read_part(*a))
    arrays = make(), unknown_array(make()), make(), unknown_array(make())
    layout = hm.chunked(*(hm.flat(array, 3) for array in arrays))
    path = hm.write_column(tmp_path / "x.vortex", kind, layout)
    with pytest.warns(RuntimeWarning, match="CPU decoded vortex.chunked in 'x'") as warned:
        table = tailrace.read(path, rows=slice(1, 11), backend=kernel_backend)
    assert len(warned) == 1
    assert table["x"].to_arrow().to_pylist() == (rows * 4)[1:11]
    assert ranges == [range(3, 6), range(9, 11)]
    assert [fallback[:2] for fallback in table.report.fallbacks] == [("x", "vortex.chunked")]
    with pytest.raises(tailrace.TailraceError, match=r"column 'x'.*fused.*vortex\.chunked"):
        tailrace.read(path, backend=kernel_backend, dispatch="fused")


def test_a_layout_that_we_do_not_know_goes_to_the_cpu(tmp_path, kernel_backend):
    parts = [hm.flat(primitive(range(1, 6), "i4"), 5), hm.flat(primitive([0, 2, 2, 5], "u4"), 4)]
    layout = Layout(
        "vortex.list", 3, [*parts, hm.flat(hm.bools([1, 1, 1]), 3)], None, message({1: 2})
    )
    path = hm.write_column(tmp_path / "x.vortex", pa.list_(pa.int32()), layout)
    with pytest.warns(RuntimeWarning, match="vortex.list in 'x'"):
        assert tailrace.read(path, backend=kernel_backend)["x"].to_arrow().to_pylist() == LISTS


def test_a_tree_too_large_to_fuse_gets_a_kernel_per_encoding(tmp_path, kernel_backend):
    array = primitive([1, 2, 3], "i4")
    for _ in range(50):
        array = Array("fastlanes.for", hm.scalar(2), children=[array])
    path = hm.write_column(tmp_path / "x.vortex", pa.int32(), array, 3)
    table = tailrace.read(path, backend=kernel_backend)
    assert table["x"].to_arrow().to_pylist() == [101, 102, 103]
    assert table.report.launches == 4  # three alone, and then the other 48 fit
    assert explain(path).columns[0].shapes[0].strategy == "per encoding"
    with pytest.raises(tailrace.TailraceError, match=r"column 'x'.*fastlanes\.for.*too large"):
        tailrace.read(path, backend=kernel_backend, dispatch="fused")


@pytest.mark.parametrize(
    ("name", "strategy", "launches"),
    [("dict-of-runs", "fused", [1, 1, 6]), ("dict-of-delta", "partly fused", [2, 2, 4])],
)
def test_launches_by_dispatch_mode(name, strategy, launches, tmp_path, kernel_backend):
    kind, array, values = CASES[name]
    path = hm.write_column(tmp_path / "x.vortex", kind, array, len(values))
    modes = "auto", "fused", "standalone"
    reads = [tailrace.read(path, backend=kernel_backend, dispatch=mode) for mode in modes]
    assert [table.report.launches for table in reads] == launches
    assert explain(path).columns[0].shapes[0].strategy == strategy
