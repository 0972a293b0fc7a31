"""Many rows of strings from a dictionary, which are copied from its records."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm

import tailrace
from tailrace.kernels.columns import offsets
from tailrace.kernels.decode import codegen, fusion
from tailrace.kernels.decode.node import STRETCH
from tailrace.kernels.decode.nodes import records

ROWS = STRETCH + 2048 + 77  # so that the second chunk's offsets and bits are not aligned
RANGES = (slice(None), slice(1028, -1500))


@pytest.fixture(autouse=True)
def writers(monkeypatch):
    """As if every column had millions of rows. Gives the writers that are launched."""
    found, describe = set(), codegen.describe

    def recording(node, writer):
        found.add(writer)
        return describe(node, writer)

    monkeypatch.setattr(fusion, "MANY_ROWS", 1)
    monkeypatch.setattr(records, "_ROWS_PER_WORD", 0.02)
    monkeypatch.setattr(codegen, "describe", recording)
    return found


def words_of(lengths, rng):
    return ["".join(map(chr, rng.integers(0, 128, length))) for length in lengths]


def write_chunks(folder, *arrays):
    layout = hm.chunked(*(hm.flat(array, ROWS) for array in arrays))
    return hm.write_column(folder / "x.vortex", pa.string(), layout)


def coded(codes, words, bounds=None):
    kind = "u1" if len(words) <= 256 else "u2"
    return hm.dictionary(codes, hm.varbin(words, bounds), len(words), kind)


def assert_reads(path, expected, backend):
    for rows in RANGES:
        found = tailrace.read(path, rows=rows, backend=backend)["x"].to_arrow()
        found.validate(full=True)
        assert found.to_pylist() == expected[rows]
        assert found.buffers()[2].size == sum(len(text or "") for text in expected[rows])


@pytest.mark.parametrize(
    "lengths",
    [
        pytest.param([0], id="empty"),
        pytest.param([1, 1, 1], id="flags"),
        pytest.param([2, 2], id="a run is two words"),
        pytest.param([3] * 200, id="a run is three words"),
        pytest.param([4, 4], id="a run is four words"),
        pytest.param(range(8), id="within heads"),
        pytest.param([7] * 99 + [8], id="seldom beyond a head"),
        pytest.param([0] * 29 + [4], id="mostly empty"),
        pytest.param([2] * 511 + [3], id="only the last differs"),
        pytest.param([2] * 512 + [3], id="too many to compare"),
        pytest.param(range(64), id="every length of a record"),
        pytest.param([63], id="as much as is staged"),
        pytest.param([64, 64], id="too long for records"),
        pytest.param(range(80), id="every alignment of a row"),
        pytest.param([0] * 9 + [256, 257], id="for a thread and for a warp"),
        pytest.param([1, 255, 300], id="a round that is not staged"),
    ],
)
def test_every_length(lengths, writers, tmp_path, kernel_backend):
    rng = np.random.default_rng(1)
    chunks = [(rng.integers(0, len(lengths), ROWS), words_of(lengths, rng)) for _ in range(2)]
    path = write_chunks(tmp_path, *(coded(*chunk) for chunk in chunks))
    assert_reads(path, [words[k] for codes, words in chunks for k in codes], kernel_backend)
    assert writers == {"write_values", "sum_records", "write_records"}


@pytest.mark.parametrize(
    ("count", "longest"), [(records.MOST_STAGED_TAGS - 2, 7), (records.MOST_STAGED_TAGS - 1, 20)]
)
def test_large_dictionaries(count, longest, writers, tmp_path, kernel_backend):
    rng = np.random.default_rng(4)
    words = words_of(rng.integers(1, longest + 1, count), rng)
    codes = rng.integers(0, count, ROWS)
    codes[0] = count - 1
    assert_reads(
        write_chunks(tmp_path, coded(codes, words)), [words[k] for k in codes], kernel_backend
    )
    assert "write_records" in writers


@pytest.mark.parametrize(("kind", "widths"), [("u1", [1, 3, 7]), ("u2", [5, 9, 12])])
def test_bit_packed_codes(kind, widths, writers, tmp_path, kernel_backend):
    rng, arrays, expected = np.random.default_rng(6), [], []
    for width in widths:
        words = words_of(rng.integers(0, width + 1, 1 << width), rng)
        codes = rng.integers(0, len(words), ROWS)
        packed = hm.bit_packed(codes, kind, width)
        arrays.append(hm.dictionary(packed, hm.varbin(words), len(words), kind))
        expected += [words[k] for k in codes]
    assert_reads(write_chunks(tmp_path, *arrays), expected, kernel_backend)
    assert "write_records" in writers


@pytest.mark.parametrize("length", [16, 17])
def test_a_tile_with_far_more_text_than_the_others(length, tmp_path, kernel_backend):
    codes, words = np.arange(ROWS) // codegen.TILE == 2, ["a", "tailrace and weirs"[:length]]
    path = write_chunks(tmp_path, coded(codes.astype(int), words))
    assert_reads(path, [words[k] for k in codes.tolist()], kernel_backend)


@pytest.mark.parametrize("lengths", [[2, 2, 2], [1, 6, 30]])
def test_blocks_of_several_stretches(lengths, writers, tmp_path, kernel_backend, monkeypatch):
    """Runs make a block prepare for each stretch. Pairs of chunks share a dictionary."""
    monkeypatch.setattr(records, "_ENOUGH_BLOCKS", 1)
    rng, rows, layouts, expected = np.random.default_rng(5), 4 * STRETCH + 1100, [], []
    for _ in range(2):
        words, ends = words_of(lengths, rng), np.arange(4, rows + 1, 4)
        runs = rng.integers(0, 3, len(ends))
        codes = hm.flat(hm.run_end(ends, hm.primitive(runs, "u1")), rows)
        children = [hm.flat(hm.varbin(words), 3), hm.chunked(codes, codes)]
        layouts.append(hm.Layout("vortex.dict", 2 * rows, children))
        expected += [words[k] for k in runs.repeat(4)] * 2
    path = hm.write_column(tmp_path / "x.vortex", pa.string(), hm.chunked(*layouts))
    assert_reads(path, expected, kernel_backend)
    assert "write_records" in writers


def test_null_codes_among_values_of_one_length(tmp_path, kernel_backend):
    codes, is_valid = np.arange(ROWS) % 2, np.arange(ROWS) % 7 > 0
    array = hm.dictionary(hm.primitive(codes, "u1", [hm.bools(is_valid)]), hm.varbin(["a", "b"]), 2)
    expected = ["ab"[k % 2] if k % 7 else None for k in range(ROWS)]
    path = write_chunks(tmp_path, coded(codes, ["c", "d"]), array)
    assert_reads(path, ["cd"[k] for k in codes] + expected, kernel_backend)


@pytest.mark.parametrize("most_small", [offsets.MAX_SMALL_OFFSET, 100])
def test_nulls_and_a_few_long_strings(most_small, writers, tmp_path, kernel_backend, monkeypatch):
    monkeypatch.setattr(offsets, "MAX_SMALL_OFFSET", most_small)
    rng = np.random.default_rng(2)
    words = ["", "\1", "null", "mill race", "wheel" * 200]
    codes, is_valid = rng.integers(0, 4, ROWS), rng.random(ROWS) < 0.8
    codes[[1500, STRETCH]], is_valid[[1500, STRETCH]] = 4, True
    codes[~is_valid] = 200  # what lies under a null is arbitrary
    values = hm.varbin(words)
    values.children.append(hm.bools([1, 1, 0, 1, 1]))
    array = hm.dictionary(hm.primitive(codes, "u1", [hm.bools(is_valid)]), values, len(words))
    expected = [None if code in (2, 200) else words[code] for code in codes]
    assert_reads(write_chunks(tmp_path, array, array), expected * 2, kernel_backend)
    assert "write_records" in writers


def test_a_dictionary_that_is_decoded_first(writers, write, kernel_backend):
    rng = np.random.default_rng(3)
    words = [f"N{number}UA" for number in range(300)]
    columns = {
        "tail": [words[k] for k in rng.integers(0, 300, 20_000)],
        "mode": [words[k] for k in rng.integers(0, 7, 20_000)],
    }
    assert tailrace.read(write(columns), backend=kernel_backend).to_arrow().to_pydict() == columns
    assert {"write_tokens", "write_records"} <= writers


def test_few_rows_do_not_repay_records(writers, tmp_path, kernel_backend, monkeypatch):
    monkeypatch.setattr(records, "_ROWS_PER_WORD", 1)
    path = write_chunks(tmp_path, coded([1] * ROWS, ["a", "bc"]))
    found = tailrace.read(path, rows=slice(5, 9), backend=kernel_backend)["x"].to_arrow()
    assert found.to_pylist() == ["bc"] * 4
    assert writers == {"write_offsets", "write_strings"}


@pytest.mark.parametrize("words", [["a", "b"], ["a", "bcdef"]])
@pytest.mark.parametrize(("row", "code"), [(0, 2), (STRETCH - 1, 3), (ROWS - 1, 255)])
def test_a_bad_code(words, row, code, tmp_path, kernel_backend):
    codes = np.ones(ROWS, int)
    codes[row] = code
    path = write_chunks(tmp_path, coded(codes, words))
    with pytest.raises(tailrace.TailraceError, match=r"'x'.*a code lies outside its dictionary"):
        tailrace.read(path, backend=kernel_backend)


def test_a_bad_value_matters_only_if_a_row_has_it(tmp_path, kernel_backend):
    codes = np.zeros(ROWS, int)
    codes[5] = 1
    path = write_chunks(tmp_path, coded(codes, ["a", "b"], [0, 1, 9]))
    with pytest.raises(tailrace.TailraceError, match="an offset runs backwards or lies outside"):
        tailrace.read(path, backend=kernel_backend)
    found = tailrace.read(path, rows=slice(6, None), backend=kernel_backend)["x"].to_arrow()
    assert found.to_pylist() == ["a"] * (ROWS - 6)
