"""Random schemas, values, nulls and row ranges through the real writer."""

import numpy as np
import pytest
import vortex
from support.compare import assert_same
from support.random_arrays import for_random_tables, random_table

import tailrace


@for_random_tables(80, dispatch=["auto", "standalone"])
def test_what_is_written_is_read(tmp_path, kernel_backend, kinds, count, seed, dispatch):
    rng = np.random.default_rng(seed)
    table = random_table(rng, kinds, count)
    path = tmp_path / "random.vortex"
    vortex.io.write(table, str(path))
    for rows in (slice(None), slice(*sorted(rng.integers(0, count + 1, 2).tolist()))):
        found = tailrace.read(path, rows=rows, backend=kernel_backend, dispatch=dispatch)
        assert_same(found, table[rows])
        assert found.report.fallbacks == []


def test_a_range_inside_blocks(write, backend):
    path = write({"x": np.arange(4096, dtype="u4") % 64})
    values = tailrace.read(path, rows=slice(700, 1724), backend=backend)["x"]
    assert values.to_arrow().to_pylist() == [(60 + k) % 64 for k in range(1024)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ["prize"]}, "no column 'prize'; did you mean 'price'"),
        ({"columns": "price"}, "a list of distinct names"),
        ({"columns": ["price", "price"]}, "a list of distinct names"),
        ({"columns": 5}, "a list of distinct names"),
        ({"path": 5}, "path must be a str or a Path"),
        ({"rows": slice(0, 9, 2)}, "without a step"),
        ({"rows": (0, 9)}, "must be a slice"),
        ({"dispatch": "fast"}, "one of auto, fused, standalone"),
        ({"backend": "gpu"}, "one of auto, cuda, cpu, emulate"),
        ({"filter": "prise > 1"}, "filter: .*did you mean 'price'"),
    ],
)
def test_bad_arguments_are_explained(write, arguments, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        tailrace.read(**{"path": write({"price": [1.5]}), "backend": "cpu"} | arguments)
