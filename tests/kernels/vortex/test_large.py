"""Strings and lists past the reach of 32-bit offsets."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import handmade as hm

import tailrace
from tailrace.kernels.columns import offsets


def test_wide_offsets_in_every_kernel(write, kernel_backend, dispatch, monkeypatch):
    monkeypatch.setattr(offsets, "MAX_SMALL_OFFSET", 100)
    text = [None if k % 9 == 0 else f"the mill wheel turns {k * k} times" for k in range(5000)]
    columns = {
        "text": text,
        "words": [f"word {k % 5}" for k in range(5000)],
        "lists": [text[k : k + k % 3] for k in range(5000)],
    }
    table = tailrace.read(
        write(columns), rows=slice(7, None), backend=kernel_backend, dispatch=dispatch
    )
    assert table.schema.types == [*[pa.large_string()] * 2, pa.large_list(pa.large_string())]
    assert table.to_arrow().to_pydict() == {name: rows[7:] for name, rows in columns.items()}


@pytest.mark.gpu
def test_strings_past_four_gibibytes(tmp_path):
    words = [letter * (4000 + k) for k, letter in enumerate("abc")]
    codes = np.random.default_rng(4).integers(0, 3, 1_100_000)
    array = hm.dictionary(codes, hm.varbin(words), 3)
    path = hm.write_column(tmp_path / "x.vortex", pa.string(), array, len(codes))
    column = tailrace.read(path, backend="cuda")["x"].to_arrow()
    assert column.buffers()[2].size > 2**32
    assert column.equals(pc.take(pa.array(words, pa.large_string()), codes))
