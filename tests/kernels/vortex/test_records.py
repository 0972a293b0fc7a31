"""Many rows of strings from a dictionary, which are copied from its records."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm

import tailrace
from tailrace.kernels.columns import offsets
from tailrace.kernels.decode import codegen, fusion
from tailrace.kernels.decode.node import STRETCH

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
    monkeypatch.setattr(codegen, "describe", recording)
    return found


def words_of(lengths, rng):
    return ["".join(map(chr, rng.integers(0, 128, length))) for length in lengths]


def write_chunks(folder, *arrays):
    layout = hm.chunked(*(hm.flat(array, ROWS) for array in arrays))
    return hm.write_column(folder / "x.vortex", pa.string(), layout)


def coded(codes, words, bounds=None):
    return hm.dictionary(codes, hm.varbin(words, bounds), len(words))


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
        pytest.param([0, 1, 2, 3], id="within heads"),
        pytest.param([0] * 29 + [4], id="mostly empty"),
        pytest.param([5] * 31, id="a group of records and one more"),
        pytest.param([2] * 128 + [3], id="only the last differs"),
        pytest.param(range(25), id="every length of a record"),
        pytest.param([16], id="as much as is staged"),
        pytest.param([16, 17], id="more than is staged"),
        pytest.param([25, 25], id="too long for records"),
    ],
)
def test_every_length(lengths, writers, tmp_path, kernel_backend):
    rng = np.random.default_rng(1)
    chunks = [(rng.integers(0, len(lengths), ROWS), words_of(lengths, rng)) for _ in range(2)]
    path = write_chunks(tmp_path, *(coded(*chunk) for chunk in chunks))
    assert_reads(path, [words[k] for codes, words in chunks for k in codes], kernel_backend)
    assert writers == {"write_values", "sum_records", "write_records"}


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


def test_few_rows_do_not_repay_records(writers, tmp_path, kernel_backend):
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
