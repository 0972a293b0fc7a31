"""Pages of each encoding give back the values that went into them, or the fault that fits."""

import numpy as np
import pyarrow as pa
import pytest
from support import encoded_values as ev
from support import fuzz_values
from support.encoded_values import Page, decode, deltas, varint

import tailrace
from tailrace.kernels.parquet.read import addressing
from tailrace.kernels.parquet.spec import Encoding

PLAIN, SPLIT = Encoding.PLAIN, Encoding.BYTE_STREAM_SPLIT
INTEGERS, LENGTHS = Encoding.DELTA_BINARY_PACKED, Encoding.DELTA_LENGTH_BYTE_ARRAY
PREFIXES = Encoding.DELTA_BYTE_ARRAY
FOR_BYTES = {PLAIN: ev.plain, LENGTHS: ev.delta_lengths, PREFIXES: ev.delta_prefixes}
TILE = 32 * addressing._SLICE_BYTES
ROUND = addressing._BLOCK * addressing._DELTAS_EACH
COUNTS = [1, 2, 8, 9, 32, 33, 34, 128, 129, 130, ROUND - 1, ROUND, ROUND + 1, 2 * ROUND + 2]


def page_of(encoding, values, width=0, **options):
    return Page(encoding, FOR_BYTES[encoding](values, **options), len(values), width)


def as_bytes(numbers):
    return [number.tobytes() for number in numbers]


@pytest.mark.parametrize("kind", fuzz_values.KINDS)
def test_byte_arrays_of_every_kind(device, kind):
    rng = np.random.default_rng(0)
    columns = [fuzz_values.KINDS[kind](rng, count) for count in (1, 40, 2500)]
    pages = [page_of(encoding, values) for encoding in FOR_BYTES for values in columns]
    assert decode(device, pages) == columns * 3


def test_a_length_at_every_place_around_a_tiles_edge(device):
    columns = [
        [b"x" * (TILE + shift), *rest]
        for shift in range(-13, 2)
        for rest in ([], [b""], [b"", b"a", b"bc"])
    ]
    assert decode(device, [page_of(PLAIN, values) for values in columns]) == columns


def test_a_page_of_more_tiles_than_a_warp_joins_at_once(device):
    rng = np.random.default_rng(0)
    kinds = [*fuzz_values.KINDS.values()] * 2
    values = [value for kind in kinds for value in kind(rng, 700)]
    values.insert(3000, ev.plain([b"a false chain"] * (2 * TILE)))
    assert decode(device, [page_of(PLAIN, values)]) == [values]


@pytest.mark.parametrize("encoding", FOR_BYTES)
def test_what_follows_the_values_is_ignored(device, encoding):
    values = fuzz_values.words(np.random.default_rng(0), 1500)
    whole, counts = page_of(encoding, values), [0, 1, 33, 600, 1499]
    pages = [whole._replace(count=count) for count in counts]
    pages += [whole._replace(data=whole.data + b"\xff" * size, spare=20_000) for size in (1, TILE)]
    assert decode(device, pages) == [values[:count] for count in counts] + [values] * 2


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"unused_width": 255, "is_padded": False},
        {"block": 2048, "miniblocks": 8},
        {"block": 384, "miniblocks": 1},
        {"block": 1 << 14, "miniblocks": 1 << 9},
    ],
    ids=str,
)
def test_deltas_of_every_width_and_count(device, bits, options):
    rng, kind = np.random.default_rng(0), f"i{bits // 8}"
    noise = np.frombuffer(rng.bytes(8 * 4096), f"u{bits // 8}")
    columns = [noise[:count].view(kind) for count in COUNTS]
    for width in range(bits):  # the sums wrap
        columns.append((noise[:70] & (2**width - 1)).cumsum(dtype=noise.dtype).view(kind))
    pages = [Page(INTEGERS, deltas(c, bits, **options), len(c), bits // 8) for c in columns]
    pages.append(pages[len(COUNTS) - 1]._replace(count=100))
    expected = [*columns, columns[len(COUNTS) - 1][:100]]
    assert decode(device, pages) == list(map(as_bytes, expected))


@pytest.mark.parametrize("encoding", [LENGTHS, PREFIXES])
def test_lengths_around_the_edges_of_blocks(device, encoding):
    values = fuzz_values.sorted_keys(np.random.default_rng(0), max(COUNTS))
    pages = [page_of(encoding, values[:count], unused_width=77) for count in COUNTS]
    assert decode(device, pages) == [values[:count] for count in COUNTS]


def test_prefixes_that_come_from_far_back(device):
    growing = [bytes(range(size)) for size in range(200)]
    columns = [growing + growing[::-1], [b"abc" * 9] * 3000, [b"a", *[b""] * 3000, b"b"], [b""]]
    assert decode(device, [page_of(PREFIXES, values) for values in columns]) == columns


def test_split_streams_of_any_width(device):
    rng = np.random.default_rng(0)
    shapes = [(width, count) for width in (1, 2, 3, 4, 8, 16, 37) for count in (1, 5, 16, 2050)]
    columns = [[rng.bytes(width) for _ in range(count)] for width, count in shapes]
    pages = [Page(SPLIT, ev.split(values), len(values), len(values[0])) for values in columns]
    pages.append(pages[-1]._replace(count=2000, spare=50))
    assert decode(device, pages) == [*columns, columns[-1][:2000]]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_pages_that_pyarrow_wrote(device, version):
    rng = np.random.default_rng(0)
    text, digests = fuzz_values.sorted_keys(rng, 5000), sorted(rng.bytes(5) for _ in range(5000))
    large, small = rng.integers(-(2**63), 2**63, 5000), rng.integers(-9, 99, 5000, np.int32)
    cases = [(encoding, pa.array(text), text) for encoding in FOR_BYTES]
    for encoding in PREFIXES, SPLIT:
        cases.append((encoding, pa.array(digests, pa.binary(5)), digests))
    for numbers in large, small:
        cases += [(e, pa.array(numbers), as_bytes(numbers)) for e in (INTEGERS, SPLIT)]
    for encoding, array, expected in cases:
        pages = ev.pyarrow_pages(array, encoding, data_page_size=16_000, data_page_version=version)
        assert [value for values in decode(device, pages) for value in values] == expected


def test_pages_with_no_values_or_an_earlier_fault(device):
    kinds = [(PLAIN, 0), (LENGTHS, 0), (PREFIXES, 0), (PREFIXES, 3), (INTEGERS, 8), (SPLIT, 4)]
    empty = [Page(e, b"", 0, width, spare) for e, width in kinds for spare in (0, 9)]
    unsound = [Page(e, b"\xff" * 12, 3, width, is_sound=False) for e, width in kinds]
    assert decode(device, empty + unsound) == [[]] * len(empty) + [None] * len(unsound)


def header(block=128, miniblocks=4, count=3):
    return varint(block) + varint(miniblocks) + varint(count) + b"\0"


MANY = ev.plain([b"word"] * 5000)
DAMAGED = {
    "TOO_FEW_VALUES": [
        Page(PLAIN, b"", 1),
        Page(PLAIN, MANY + b"\0\0\0", 5001),
        Page(PLAIN, bytes(40), 2**31 - 1),
        Page(INTEGERS, deltas([1, 2]), 3, 4),
        Page(INTEGERS, deltas([1, 2]), 2**31 - 1, 8),
        Page(LENGTHS, ev.delta_lengths([b"a"]), 2),
        Page(PREFIXES, deltas([0, 0]) + ev.delta_lengths([b"a"]), 2),
        Page(PREFIXES, ev.delta_prefixes([b"a"]), 2**31 - 1),
        Page(SPLIT, bytes(11), 3, 4),
        Page(SPLIT, bytes(16), 2**31 - 1, 16),
    ],
    "BAD_LENGTH": [
        Page(PLAIN, MANY[:-1], 5000),
        Page(PLAIN, MANY + b"\xfc\xff\xff\xff" + MANY, 10_000),
        Page(LENGTHS, deltas([1, 2]) + b"ab", 2),
        Page(LENGTHS, deltas([2, -1]) + b"ab", 2),
        Page(PREFIXES, deltas([1]) + ev.delta_lengths([b"a"]), 1),
        Page(PREFIXES, deltas([0, 2]) + ev.delta_lengths([b"a", b"b"]), 2),
        Page(PREFIXES, deltas([0, -1]) + ev.delta_lengths([b"a", b"b"]), 2),
        Page(PREFIXES, ev.delta_prefixes([b"ab", b"ac"])[:-1], 2),
        Page(PREFIXES, ev.delta_prefixes([b"ab", b"abc"]), 2, 2),
        # These spell out to 2 GiB.
        Page(
            PREFIXES,
            deltas([0] + [1 << 18] * 8191) + ev.delta_lengths([bytes(1 << 18)] + [b""] * 8191),
            8192,
        ),
        Page(SPLIT, bytes(13), 3, 4),
        Page(SPLIT, bytes(16), 3, 4),
    ],
    "BAD_DELTAS": [
        *(
            Page(INTEGERS, header(*shape) + bytes(99), 3, 4)
            for shape in [(0, 4), (64, 2), (128, 0), (128, 8), (128, 256), (2**32 + 128, 4)]
        ),
        Page(INTEGERS, b"\x80" * 99, 3, 4),
        Page(INTEGERS, header()[:-1], 1, 4),
        Page(INTEGERS, header() + b"\0\0\0\0", 3, 4),
        Page(INTEGERS, header() + b"\0\x21" + bytes(999), 3, 4),
        Page(INTEGERS, header() + b"\0\x41" + bytes(999), 3, 8),
        Page(INTEGERS, deltas([0, 999, 5], is_padded=False)[:-1], 3, 4),
        Page(LENGTHS, header(count=2**32 - 1) + bytes(999), 3),
        Page(PREFIXES, deltas([0, 0]), 2),
    ],
}


@pytest.mark.parametrize("fault", DAMAGED)
def test_damage_is_reported_for_its_page_alone(device, fault):
    sound = [page_of(encoding, [b"ab", b"ac"]) for encoding in FOR_BYTES]
    uploaded = ev.Uploaded(device, DAMAGED[fault] + sound).address()
    assert list(uploaded.results()) == [fault] * len(DAMAGED[fault]) + [[b"ab", b"ac"]] * 3
    assert sum(array.nbytes for array in uploaded.kept) < 1 << 20


def test_faults_are_raised_before_prefixes_are_spelled(device):
    with device.trace() as trace, pytest.raises(ZeroDivisionError):
        ev.Uploaded(device, [page_of(PREFIXES, [b"a"])]).address(lambda: 1 / 0)
    assert [launch.name for launch in trace.launches] == ["measure_values"]


def test_mutated_pages_read_as_a_serial_decoder_reads_them(device):
    refused, read = fuzz_values.run(device, seed=0, rounds=4)
    assert min(refused, read) > 20


@pytest.mark.gpu
def test_many_mutated_pages_on_the_gpu():
    assert min(fuzz_values.run(tailrace.device("cuda"), seed=1, rounds=30)) > 200
