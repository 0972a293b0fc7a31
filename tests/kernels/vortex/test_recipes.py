"""A shape that was parsed before is planned by its recipe, which must never change the outcome."""

import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import vortex
from support import handmade as hm
from support.fuzz import write_seeds

import tailrace
from tailrace.kernels.decode.device_read import DecodeRequest, DryRead
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime import host_scratch
from tailrace.kernels.vortex import chunks as vortex_chunks
from tailrace.kernels.vortex import shapes
from tailrace.kernels.vortex.chunks import VortexChunks
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import locate
from tailrace.kernels.vortex.recipes import book
from tailrace.kernels.vortex.recipes.book import SHELF


def launch_tables(path, names=None):
    """The kernels of a dry run, and the words that they would be given; or the error."""
    try:
        with VortexFile(path) as file:
            chunks = VortexChunks(file, file.select(names))
            read, tables = DryRead(DecodeRequest(chunks, [range(file.num_rows)])), []
            upload = read.device.upload
            read.device.upload = lambda words: tables.append(words.tobytes()) or upload(words)
            _, report = read.run()
            return list(read.device.programs), tables, report.fallbacks
    except FileError as error:
        return str(error)


def write_usual_columns(path, seed, is_compact):
    rng, rows = np.random.default_rng(seed), 3000 + 20 * seed
    small, rare = rng.integers(0, 13 + 16 * seed, rows), np.arange(rows) % 50 == seed
    words = rng.choice(["a", "bb", f"word number {seed}"], rows)
    columns = {
        "patched": pa.array(
            np.where(rare, 2**40 + np.arange(rows), small), mask=rng.random(rows) < 0.3
        ),
        "prices": np.round(rng.random(rows) * 99, 2),
        "noise": rng.normal(size=rows),
        "constant": np.full(rows, seed),
        "words": pa.array(words, mask=rare),
        "text": [f"the {k}th row of {seed}" for k in range(rows)],
        "lists": [list(small[k : k + k % 3]) for k in range(rows)],
    }
    if is_compact:  # the seeds' lists get unlike encodings
        del columns["lists"]
    # In another order and under other names.
    named = {f"{name} {seed}": column for name, column in columns.items()}
    options = vortex.io.VortexWriteOptions
    options = options.compact() if is_compact else options.default()
    options.write(pa.table(dict(list(named.items())[:: -1 if seed else 1])), str(path))
    return path


@pytest.mark.parametrize("is_compact", [False, True])
def test_another_file_with_the_same_shapes_runs_no_parser(is_compact, tmp_path, monkeypatch):
    first, second = (write_usual_columns(tmp_path / f"{k}.vortex", k, is_compact) for k in (0, 1))
    SHELF.clear()
    expected = launch_tables(second)
    SHELF.clear()
    assert launch_tables(first) != expected
    monkeypatch.setattr(shapes, "Encoded", None)
    assert launch_tables(second) == expected


def packed(width, offset=0):
    values = [k << (width - 4) for k in range(10)]
    return hm.bit_packed(values, "u8", width, offset), values[offset : offset + 5]


def far_fill(fill):
    """Its fill is too far from the segment's end to be read along with the tree."""
    array = hm.sparse(fill, range(1, 999), hm.primitive(range(998), "u8"))
    return array, [fill, *range(998), fill]


def coded(code_type):
    return hm.dictionary([1, 0], hm.primitive([5, 6], "u8"), 2, code_type), [6, 5]


def write_chunks(path, chunks, kind=None):
    layout = hm.chunked(*(hm.flat(array, len(values)) for array, values in chunks))
    path = hm.write_column(path, kind or pa.uint64(), layout)
    return path, [v for _, values in chunks for v in values]


def values_in(path, backend):
    return tailrace.read(path, backend=backend)["x"].to_arrow().to_pylist()


@pytest.mark.parametrize(
    "twins",
    [
        [packed(6), packed(60), packed(6, offset=2)],
        [(hm.constant(value), [value] * 3) for value in (7, None, 2**40)],
        [far_fill(7), far_fill(None), far_fill(2**40)],
        [coded("u1"), coded("u2")],
    ],
)
def test_arrays_that_differ_only_in_what_a_parser_asks(tmp_path, kernel_backend, twins):
    """Each is read after the others, and then all as the chunks of one column."""
    for number, chunks in enumerate([*([twin] for twin in twins * 2), twins, twins[::-1]]):
        path, expected = write_chunks(tmp_path / f"{number}.vortex", chunks)
        assert values_in(path, kernel_backend) == expected


def decimal_constant(number, stored_bytes):
    stored = hm.message({8: number.to_bytes(stored_bytes, "little", signed=True)})
    return hm.Array("vortex.constant", buffers=[stored]), [Decimal(number)] * 3


def decimals(sign, widths):
    """A null, and a number that needs each of those widths."""
    numbers = {
        width: sign * int.from_bytes(b"\x9c" * (width - 1) + b"\1", "little") for width in widths
    }
    return [(hm.constant(None), [None]), *(decimal_constant(n, w) for w, n in numbers.items())]


def views(word, buffer_count):
    """A short string that lies in its view, and a long one from each buffer."""
    texts = [f"{word} in buffer number {k}".encode() for k in range(buffer_count)]
    listed = [struct.pack("<I4sII", len(text), text, k, k) for k, text in enumerate(texts)]
    listed.append(struct.pack("<I12s", len(word), word.encode()))
    buffers = [*(bytes(k) + text for k, text in enumerate(texts)), b"".join(listed)]
    array = hm.Array("vortex.varbinview", b"", buffers, [], 4)
    return array, [*(text.decode() for text in texts), word]


WIDTHS = 1, 2, 4, 8, 16


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (pa.decimal128(38, 0), decimals(1, WIDTHS), decimals(-1, WIDTHS)),
        (pa.decimal256(76, 0), decimals(-1, (*WIDTHS, 32)), decimals(1, (*WIDTHS, 32))),
        (
            pa.string(),
            [views("one", count) for count in (0, 1, 3)],
            [views(word, count) for word in ("another", "") for count in (3, 0, 1)],
        ),
    ],
)
def test_decimal_constants_and_string_views_have_recipes(
    tmp_path, kernel_backend, monkeypatch, kind, first, second
):
    path, expected = write_chunks(tmp_path / "x.vortex", first, kind)
    assert values_in(path, kernel_backend) == values_in(path, "cpu") == expected
    path, expected = write_chunks(tmp_path / "y.vortex", second, kind)
    monkeypatch.setattr(shapes, "Encoded", None)
    assert values_in(path, kernel_backend) == values_in(path, "cpu") == expected


MIXED = [coded("u1"), packed(6), far_fill(7), coded("u2"), far_fill(9), coded("u4"), coded("u1")]


@pytest.fixture
def on_threads(monkeypatch):
    monkeypatch.setattr(vortex_chunks, "TAILS_READ_AHEAD", range(1, 999))


def test_the_uploads_threads_follow_known_recipes(
    tmp_path, kernel_backend, on_threads, monkeypatch
):
    path, expected = write_chunks(tmp_path / "x.vortex", MIXED)
    SHELF.clear()
    assert values_in(path, kernel_backend) == expected
    # This file numbers its encodings differently.
    path, expected = write_chunks(tmp_path / "y.vortex", [packed(7), *MIXED[::-1]])
    monkeypatch.setattr(shapes.ShapeParser, "_run_here", None)
    assert values_in(path, kernel_backend) == expected


def test_damage_that_a_thread_meets_is_named(tmp_path, kernel_backend, on_threads, capfd):
    path, expected = write_chunks(tmp_path / "x.vortex", MIXED)
    assert values_in(path, kernel_backend) == expected
    with VortexFile(path) as file:
        end, data = file.segment_offsets[3] + file.segment_lengths[3], bytearray(path.read_bytes())
    data[end - 4 : end] = b"\xff" * 4
    path.write_bytes(data)
    with pytest.raises(FileError, match="column 'x': a segment's array tree is longer"):
        values_in(path, kernel_backend)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("words", [16, 1 << 11])
def test_too_little_scratch_space_is_enlarged(words, tmp_path, kernel_backend, monkeypatch):
    monkeypatch.setattr(shapes, "own_scratch", lambda: host_scratch.lazy_words(words))
    path, expected = write_chunks(tmp_path / "x.vortex", MIXED * 40)
    monkeypatch.setattr(vortex_chunks, "TAILS_READ_AHEAD", range(0))
    SHELF.clear()
    assert [values_in(path, kernel_backend) for _ in range(2)] == [expected] * 2


@pytest.mark.parametrize(("limit", "value"), [("_RECIPES", 2), ("_ALL_INSTRUCTIONS", 1)])
def test_recipes_beyond_a_limit_are_forgotten(limit, value, tmp_path, kernel_backend, monkeypatch):
    monkeypatch.setattr(book, limit, value)
    path, expected = write_chunks(tmp_path / "x.vortex", MIXED)
    SHELF.clear()
    assert [values_in(path, kernel_backend) for _ in range(2)] == [expected] * 2
    with VortexFile(path) as file:
        assert 0 < len(SHELF.book((file.columns[0].dtype.key, ())).recipes) <= value


def test_a_number_in_place_of_a_message_is_not_followed(tmp_path):
    array = hm.sparse(1, [0], hm.primitive([2], "u8"))
    array.metadata = hm.message({1: 2**63})
    path = hm.write_column(tmp_path / "x.vortex", pa.uint64(), array, 3)
    assert isinstance(launch_tables(path), tuple)


def test_damage_has_the_same_outcome_with_recipes_as_without(tmp_path):
    rng, changed, refused = np.random.default_rng(0), tmp_path / "changed", 0
    for path in write_seeds(tmp_path):
        data = path.read_bytes()
        with VortexFile(path) as file:
            all_ends, rows = file.segment_offsets + file.segment_lengths, [range(file.num_rows)]
            ends = {c.name: all_ends[locate(file, c, rows).segments()] for c in file.columns}
        for name in list(ends) * 25:
            end = rng.choice(ends[name])
            damaged = bytearray(data)
            at = end - 5 - rng.integers(int.from_bytes(data[end - 4 : end], "little"))
            damaged[at] ^= 1 << rng.integers(8)
            changed.write_bytes(damaged)
            SHELF.clear()
            expected = launch_tables(changed, [name])
            SHELF.clear()
            launch_tables(path, [name])
            assert launch_tables(changed, [name]) == expected, (path.name, name, at)
            refused += isinstance(expected, str)
    assert refused > 50
