"""Joining FSST's and OnPair's tokens, at every length and alignment."""

import numpy as np
import pyarrow as pa
import pytest
from support import handmade as hm
from support.handmade import Array, message, primitive

import tailrace
from tailrace.kernels.decode import decoder

# Codes in each row: empty rows, short ones, and some that take several rounds of a warp.
COUNTS = [0, 0, 1, 700, *np.random.default_rng(0).integers(0, 9, 1500), 0, 1300, 2, 0]


def rows_of(tokens, codes):
    ends = np.cumsum(COUNTS)
    return [
        b"".join(tokens[c] for c in codes[b - n : b]) for n, b in zip(COUNTS, ends, strict=True)
    ]


def onpair(rng, token_count):
    tokens = [rng.bytes(size) for size in rng.integers(1, 17, token_count)]
    codes = rng.integers(0, token_count, sum(COUNTS))
    codes[-1300:] = np.argmax([len(token) for token in tokens])  # the most that a round can hold
    rows = rows_of(tokens, codes)
    parts = np.cumsum([0, *map(len, tokens)]), codes, np.cumsum([0, *COUNTS]), list(map(len, rows))
    metadata = message({1: 2, 3: token_count, 4: len(codes), 5: 2, 6: 2, 7: 2})
    children = [primitive(part, "u4") for part in parts]
    return Array("vortex.onpair", metadata, [b"".join(tokens) + bytes(16)], children), rows


def fsst(rng, symbol_count):
    symbols = [rng.bytes(size) for size in rng.integers(1, 9, symbol_count)]
    tokens = [*symbols, *(bytes([byte]) for byte in range(256))]
    spelt = [*(bytes([c]) for c in range(symbol_count)), *(bytes([255, b]) for b in range(256))]
    codes = rng.integers(0, len(tokens), sum(COUNTS))
    codes[rng.random(len(codes)) < 0.2] = len(tokens) - 1  # an escaped escape
    rows, stored = rows_of(tokens, codes), rows_of(spelt, codes)
    table = b"".join(symbol.ljust(8, b"\0") for symbol in symbols), bytes(map(len, symbols))
    parts = list(map(len, rows)), np.cumsum([0, *map(len, stored)])
    children = [primitive(part, "u4") for part in parts]
    return Array("vortex.fsst", message({1: 2, 2: 2}), [*table, b"".join(stored)], children), rows


@pytest.mark.parametrize(
    ("make", "size"),
    [(fsst, 3), (fsst, 255), (onpair, 300), (onpair, 65_536)],  # the last exceeds shared memory
)
@pytest.mark.parametrize("codes_per_block", [999, 1 << 16])
def test_tokens_are_joined(make, size, codes_per_block, tmp_path, kernel_backend, monkeypatch):
    monkeypatch.setattr(decoder, "_CODES_PER_BLOCK", codes_per_block)
    rng = np.random.default_rng(size)
    (first, rows), (second, more) = make(rng, size), make(rng, size)
    layout = hm.chunked(hm.flat(first, len(rows)), hm.flat(second, len(more)))
    path = hm.write_column(tmp_path / "x.vortex", pa.binary(), layout)
    for wanted in (slice(None), slice(4, -3), slice(3, 4), slice(0, 2)):
        table = tailrace.read(path, rows=wanted, backend=kernel_backend, dispatch="fused")
        assert table["x"].to_arrow().to_pylist() == (rows + more)[wanted]


@pytest.mark.parametrize("make", [fsst, onpair])
def test_null_rows_may_have_codes(make, tmp_path, kernel_backend, dispatch):
    array, rows = make(np.random.default_rng(1), 99)
    is_valid = np.arange(len(rows)) % 3 > 0
    array.children.append(hm.bools(is_valid))
    path = hm.write_column(tmp_path / "x.vortex", pa.binary(), array, len(rows))
    found = tailrace.read(path, backend=kernel_backend, dispatch=dispatch)["x"].to_arrow()
    assert found.equals(pa.array(rows, mask=~is_valid))
