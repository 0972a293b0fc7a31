"""Pages that are legal but rare, and pages that are damaged."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import handmade_parquet as hm
from support.fuzzing import fuzz, with_address_sanitizer
from support.handmade_parquet import (
    OPTIONAL,
    REPEATED,
    Page,
    dictionary,
    ints,
    packed,
    page,
    page_v2,
    prefixed,
    repeated,
)

import tailrace
from tailrace.kernels.errors import FileError
from tailrace.kernels.parquet.read import locate, wave
from tailrace.kernels.parquet.spec import Codec, Encoding, PageType, Physical
from tailrace.kernels.parquet.write import compact as thrift

CODED = Encoding.RLE_DICTIONARY
TENS = dictionary(3, ints([10, 20, 30]))
DECIMAL = {"physical": Physical.BYTE_ARRAY, "leaf": {6: 5, 7: 0, 8: 38}}
UNKNOWN_FIELDS = {
    20: thrift.lists(thrift.flags([True, False] * 9)),
    21: thrift.Spelt(thrift.Wire.MAP, [b"\2\x8c\1a\x15\2\0\1b\0"]),
    22: thrift.Spelt(thrift.Wire.DOUBLE, [bytes(8)]),
    23: hm.listed([hm.struct({1: 5, 2: thrift.binaries([bytes(70_000)])})]),
}


def lists(repetitions, definitions, values):
    levels = prefixed(packed(repetitions, 1)) + prefixed(packed(definitions, 1))
    return page(len(repetitions), levels + ints(values))


def indices(count, width, runs):
    return page(count, bytes([width]) + runs, CODED)


RARE = {
    "an unpadded last run": ([TENS, indices(3, 7, packed([2, 0, 1], 7, False))], {}, [30, 10, 20]),
    "indices of no bits": ([TENS, indices(3, 0, repeated(0, 3, 0))], {}, [10] * 3),
    "indices of 32 bits": (
        [TENS, indices(10, 32, packed([1, 2] * 4, 32) + repeated(2, 9, 32))],
        {},
        [20, 30] * 4 + [30] * 2,
    ),
    "plain values between coded ones": (
        [TENS, indices(1, 2, packed([1], 2)), page(1, ints([7])), indices(1, 2, packed([2], 2))],
        {},
        [20, 7, 30],
    ),
    "an index page and an empty page": (
        [Page(PageType.INDEX, 0, b"abc", {}, {}), page(1, ints([4])), page(0, b"")],
        {},
        [4],
    ),
    "only nulls, and an empty dictionary": (
        [dictionary(0, b""), page(2, prefixed(repeated(0, 2, 1)), CODED)],
        {"repetition": OPTIONAL},
        [None, None],
    ),
    "unknown fields in a long header": ([page(1, ints([4]), header=UNKNOWN_FIELDS)], {}, [4]),
    "a raw page in a compressed chunk": (
        [
            page_v2(1, 1, b"", b"", ints([5]), fields={7: thrift.flags([False])}),
            page_v2(1, 1, b"", b"", ints([6])),
        ],
        {"codec": Codec.SNAPPY},
        [5, 6],
    ),
    "a chunk whose size leaves out its dictionary's header": (
        [TENS, indices(1, 2, packed([1], 2))],
        {"extra_bytes": -9, "writer": "parquet-mr version 1.2.8"},
        [20],
    ),
    "decimals of any length": (
        [page(3, prefixed(b"\xfe") + prefixed(b"\1" + bytes(9)) + prefixed(b"\xff" * 16))],
        DECIMAL,
        [Decimal(-2), Decimal(2**72), Decimal(-1)],
    ),
    "a row over three pages": (
        [lists([0, 0, 1], [0, 1, 1], [1, 2]), lists([1], [1], [3]), lists([1, 0], [1, 1], [4, 5])],
        {"repetition": REPEATED, "rows": 3},
        [[], [1, 2, 3, 4], [5]],
    ),
}


@pytest.mark.parametrize("case", RARE)
def test_rare_pages(case, kernel_backend, tmp_path):
    pages, options, expected = RARE[case]
    path = hm.write(tmp_path / "x.parquet", pages, **options)
    assert pq.read_table(path)["x"].to_pylist() == expected
    table = tailrace.read(path, backend=kernel_backend)
    assert (table["x"].to_arrow().to_pylist(), table.report.fallbacks) == (expected, [])


def test_old_levels_go_highest_bit_first(kernel_backend, tmp_path):
    """The specification's order. PyArrow takes these bits the other way round."""
    pages = [page(10, bytes([0b1100_0001, 0b0100_0000]) + ints([1, 2, 3, 4]), levels=4)]
    path = hm.write(tmp_path / "x.parquet", pages, OPTIONAL)
    found = tailrace.read(path, backend=kernel_backend)["x"].to_arrow().to_pylist()
    assert found == [1, 2, *[None] * 5, 3, None, 4]


@pytest.mark.parametrize("falls_back", [False, True])
def test_dictionaries_where_only_pages_state_their_encoding(falls_back, backend, tmp_path):
    last = page(1, prefixed(b"a")) if falls_back else indices(1, 1, packed([0], 1))
    pages = [dictionary(2, prefixed(b"a") + prefixed(b"b")), indices(1, 1, packed([1], 1)), last]
    options = {"physical": Physical.BYTE_ARRAY, "encodings": [Encoding.PLAIN, CODED]}
    path = hm.write(tmp_path / "x.parquet", pages, **options)
    found = tailrace.read(path, backend=backend, dictionaries=True)["x"].to_arrow()
    assert (found.to_pylist(), pa.types.is_dictionary(found.type)) == ([b"b", b"a"], not falls_back)


def test_an_index_outside_a_dictionary_of_text_is_named(backend, tmp_path):
    pages = [dictionary(1, prefixed(b"a")), indices(1, 2, packed([3], 2))]
    path = hm.write(tmp_path / "x.parquet", pages, physical=Physical.BYTE_ARRAY, encodings=[CODED])
    with pytest.raises(FileError, match=r"x\.parquet. column 'x': .*index"):
        tailrace.read(path, backend=backend)


def test_sparks_far_dates(backend, tmp_path):
    """It adds the microseconds since Julian day 0, wrapping around, and divides toward zero."""
    counts, stored = [0, 2**63 - 1, 9 * 10**18 + 10**17 + 7, -(10**18) - 1, -(2**63) + 10**4], b""
    counts.append(-2_440_588 * 86_400 * 10**6 - 5)
    for count in counts:
        julian = (count + 2_440_588 * 86_400 * 10**6 + 2**63) % 2**64 - 2**63
        day, time = (np.sign(julian) * part for part in divmod(abs(julian), 86_400 * 10**6))
        stored += np.int64(1000 * time).tobytes() + ints([day])
    path = hm.write(tmp_path / "x.parquet", [page(len(counts), stored)], physical=Physical.INT96)
    assert tailrace.read(path, backend=backend)["x"].to_arrow() == pa.array(counts, "timestamp[us]")


@pytest.mark.parametrize("writer", ["by hand", "parquet-mr"])
def test_any_rows_of_lists_that_span_pages(writer, kernel_backend, tmp_path, monkeypatch):
    monkeypatch.setattr(locate, "COUNTED_BYTES", 0)
    expected = [[*range(100 * k, 100 * k + size)] for k, size in enumerate([3, 0, 11, 2, 0, 4, 1])]
    entries = [(k > 0, bool(row), row[k : k + 1]) for row in expected for k in range(len(row) or 1)]
    pieces = [zip(*entries[k : k + 4], strict=True) for k in range(0, len(entries), 4)]
    pages = [lists(r, d, [x for one in values for x in one]) for r, d, values in pieces]
    path = hm.write(tmp_path / "x.parquet", pages, REPEATED, rows=len(expected), writer=writer)
    whole = tailrace.read(path, backend=kernel_backend).report.bytes_read
    for start in range(7):
        for stop in {start + 1, min(start + 3, 7)}:
            table = tailrace.read(path, rows=slice(start, stop), backend=kernel_backend)
            assert table["x"].to_arrow().to_pylist() == expected[start:stop]
            assert table.report.bytes_read < whole


PAIR = [
    hm.element("x", REPEATED, children=2),
    *(hm.element(name, hm.REQUIRED, Physical.INT32) for name in "ab"),
]
NULLABLE, LISTS = {"repetition": OPTIONAL}, {"repetition": REPEATED, "rows": 1}
DAMAGED = [
    ("fewer values than it claims", [page(2**31 - 1, ints([1]))], {}),
    ("fewer values than it claims", [page(2, prefixed(b"\4\1") + ints([1]))], NULLABLE),
    ("fewer values than it claims", [page(3, ints([1, 2]))], {}),
    ("fewer values than it claims", [page(9, b"\1")], {"physical": Physical.BOOLEAN}),
    ("fewer values than it claims", [dictionary(2**31 - 1, ints([1])), indices(1, 0, b"\2")], {}),
    ("outside its dictionary", [TENS, indices(2, 2, packed([1, 3], 2))], {}),
    ("outside its dictionary", [TENS, indices(2, 1, b"\4\x09")], {}),
    ("runs are cut short", [TENS, indices(9, 2, packed([1] * 8, 2))], {}),
    ("runs are cut short", [TENS, indices(1, 33, packed([1], 33))], {}),
    ("runs are cut short", [TENS, indices(1, 2, bytes(99))], {}),
    ("runs are cut short", [TENS, page(1, b"", CODED)], {}),
    ("levels are cut short or out", [page(1, b"\xff\xff\xff\xff\2\1" + ints([1]))], NULLABLE),
    ("levels are cut short or out", [page(1, b"\2")], NULLABLE),
    ("levels are cut short or out", [page(1, prefixed(b"\2\2") + ints([1]))], NULLABLE),
    ("levels are cut short or out", [lists([1, 0], [1, 1], [1, 2])], LISTS),
    ("levels are cut short or out", [lists([0, 1], [1, 0], [1])], LISTS),
    ("as many rows as it states", [lists([0, 0], [1, 1], [1, 2])], LISTS),
    ("as many values as it states", [page(2, ints([1, 2]))], {"entries": 1}),
    ("as many values as it states", [page(1, ints([1]))], {"entries": 2**39}),
    ("dictionary is missing", [indices(1, 0, b"\2")], {}),
    ("dictionary comes after", [TENS, TENS, indices(1, 0, b"\2")], {}),
    ("an encoding that its type", [page(1, ints([1]), Encoding.DELTA_BYTE_ARRAY)], {}),
    ("an encoding that its type", [page(1, ints([1]), 77)], {}),
    ("misstates its levels", [page(1, ints([1]), levels=Encoding.PLAIN)], NULLABLE),
    ("levels are larger", [page_v2(1, 1, b"", b"\2\1", ints([1]), fields={5: 99})], NULLABLE),
    ("header is malformed", [page(1, ints([1]), header={3: -1})], {}),
    ("header is malformed", [b"\x1c" * 99], {"entries": 1}),
    ("past its chunk's end", [page(1, ints([1]), header={3: 5})], {}),
    ("outside the file", [page(1, ints([1]))], {"offset": 2**50}),
    ("could decompress to", [page(1, ints([1]), header={2: 2**31 - 1})], {"codec": Codec.ZSTD}),
    ("to its stated size", [page(1, ints([1]), header={2: 5})], {"codec": Codec.SNAPPY}),
    ("match its checksum", [page(1, ints([1]), header={4: 12345})], {}),
    ("length does not fit", [page(1, b"\x09\0\0\0abc")], {"physical": Physical.BYTE_ARRAY}),
    ("length does not fit", [page(1, prefixed(b"\1" * 17))], DECIMAL),
    ("length does not fit", [page(1, prefixed(b""))], DECIMAL),
    (
        "fields disagree",
        None,
        {"schema": PAIR, "rows": 1, "chunks": [[lists([0], [1], [1])], [lists([0], [0], [])]]},
    ),
]


@pytest.mark.parametrize(("cause", "pages", "options"), DAMAGED)
def test_damage_is_named(cause, pages, options, kernel_backend, tmp_path):
    path = hm.write(tmp_path / "x.parquet", pages, **options)
    with pytest.raises(FileError, match=f"^{re.escape(str(path))}, column 'x': .*{cause}"):
        tailrace.read(path, backend=kernel_backend)
    assert not tailrace.device(kernel_backend).fault()


@pytest.mark.parametrize("repetition", [hm.REQUIRED, OPTIONAL])
def test_a_claim_is_checked_before_it_is_allocated(repetition, device, tmp_path, monkeypatch):
    monkeypatch.setattr(wave, "_HARMLESS_BYTES", 0)
    sizes, allocate = [], device._allocate
    monkeypatch.setattr(device, "_allocate", lambda *x: sizes.append(x[0][0]) or allocate(*x))
    path = hm.write(tmp_path / "x.parquet", [TENS, indices(10**5, 2, packed([1], 2))], repetition)
    with pytest.raises(FileError, match="cut short"):
        tailrace.read(path, backend=device.backend)
    assert max(sizes) < 10**4
    path = hm.write(tmp_path / "x.parquet", [TENS, indices(10**5, 2, repeated(1, 10**5, 2))])
    assert tailrace.read(path, backend=device.backend)["x"].to_arrow() == pa.array(
        [20] * 10**5, "i4"
    )


def test_damage_is_blamed_on_its_own_column(kernel_backend, tmp_path):
    path, marker = tmp_path / "t.parquet", np.int64(0x0123456789ABCDEF)
    table = pa.table({"a": [1, 2], "b": [marker, 2], "c": ["x", "y"]})
    options = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, path, **options)
    path.write_bytes(path.read_bytes().replace(marker.tobytes(), bytes(8)))
    with pytest.raises(FileError, match=r"column 'b': .* checksum"):
        tailrace.read(path, backend=kernel_backend)
    assert tailrace.read(path, ["a", "c"], backend=kernel_backend).to_arrow() == table.drop("b")


def test_lists_that_lack_the_size_of_their_type(kernel_backend, tmp_path):
    fixed = pa.schema({"x": pa.list_(pa.int64(), 2)})
    pq.write_table(fixed.empty_table(), tmp_path / "fixed.parquet")
    table = pa.table({"x": [[1], [2, 3, 4]]})
    with pq.ParquetWriter(tmp_path / "t.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(pq.read_metadata(tmp_path / "fixed.parquet").metadata)
    with pytest.raises(FileError, match=r"column 'x': .* fixed size"):
        tailrace.read(tmp_path / "t.parquet", backend=kernel_backend)


def test_mutated_pages_under_address_sanitizer():
    fuzz("fuzz_pages.py", "emulate", 600, with_address_sanitizer())


@pytest.mark.gpu
def test_mutated_pages_on_the_gpu():
    fuzz("fuzz_pages.py", "cuda", 3000)
