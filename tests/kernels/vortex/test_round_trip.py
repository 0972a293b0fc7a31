"""Random schemas, values, nulls and row ranges through the real writer."""

import numpy as np
import pyarrow as pa
import pytest
import vortex
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.compare import assert_same

import tailrace

FLAT_TYPES = [
    *(pa.type_for_alias(f"{kind}{width}") for kind in "iu" for width in (1, 2, 4, 8)),
    *(pa.float16(), pa.float32(), pa.float64(), pa.bool_(), pa.string(), pa.binary(), pa.null()),
    *(pa.date32(), pa.timestamp("us", "UTC"), pa.decimal128(12, 2), pa.decimal256(50, 0)),
]
TYPES = st.recursive(
    st.sampled_from(FLAT_TYPES),
    lambda inner: st.one_of(
        st.builds(pa.list_, inner),
        st.builds(pa.list_, inner, st.integers(1, 3)),
        st.builds(pa.map_, st.just(pa.int32()), inner.filter(lambda kind: kind != pa.null())),
        st.builds(lambda a, b: pa.struct({"a": a, "b": b}), inner, inner),
    ),
    max_leaves=3,
)


def distinct_values(rng, kind, count):
    if pa.types.is_null(kind):
        return pa.nulls(count)
    if pa.types.is_struct(kind):
        fields = [random_array(rng, field.type, count) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind))
    if pa.types.is_fixed_size_list(kind):
        items = random_array(rng, kind.value_type, count * kind.list_size)
        return pa.Array.from_buffers(kind, count, [None], children=[items])
    if pa.types.is_nested(kind):
        offsets = np.r_[0, np.cumsum(rng.integers(0, 4, count))].astype("i4")
        if pa.types.is_list(kind):
            return pa.ListArray.from_arrays(
                offsets, random_array(rng, kind.value_type, offsets[-1])
            )
        items = random_array(rng, kind.item_type, offsets[-1])
        return pa.MapArray.from_arrays(offsets, np.arange(offsets[-1], dtype="i4"), items)
    numbers = rng.integers(-rng.integers(2), 2 ** rng.integers(1, 33), count) * rng.choice([1, 10])
    numbers = np.sort(numbers) if rng.random() < 0.3 else numbers
    if kind in (pa.string(), pa.binary()):
        return pa.array([f"é{n % 7} " * (n % 5) + str(n) for n in numbers], pa.string()).cast(kind)
    if pa.types.is_decimal(kind):
        words = np.repeat(numbers[:, None] >> 63, kind.byte_width // 8, axis=1)
        words[:, 0] = numbers
        return pa.Array.from_buffers(kind, count, [None, pa.py_buffer(words)])
    if pa.types.is_floating(kind):
        values = numbers % 60_000 / 100 if rng.random() < 0.5 else rng.normal(size=count)
        values[rng.random(count) < 0.01] = rng.choice([np.nan, np.inf, -0.0])
        return pa.array(values.astype(f"f{kind.byte_width}"))
    if kind == pa.bool_():
        return pa.array(numbers % 2 == 0)
    return pa.array(numbers.astype(f"i{kind.byte_width}")).view(kind)


def random_array(rng, kind, count):
    """Unique, few, constant or in runs; with no, some, mostly or only nulls."""
    size = rng.choice([max(count, 1), 20, 1], p=[0.5, 0.4, 0.1])
    picks = np.arange(count) if size == count else rng.integers(0, size, count)
    picks = np.repeat(picks, rng.choice([1, 1, 40]))[:count]
    nulls = rng.random(count) < rng.choice([0, 0, 0.1, 0.1, 0.97, 1])
    return distinct_values(rng, kind, size).take(pa.array(picks, mask=nulls))


@settings(
    max_examples=80,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    kinds=st.lists(TYPES, min_size=1, max_size=3),
    count=st.sampled_from([0, 1, 33, 1024, 2050, 5000]),
    seed=st.integers(0, 2**32),
    dispatch=st.sampled_from(["auto", "standalone"]),
)
def test_what_is_written_is_read(tmp_path, kernel_backend, kinds, count, seed, dispatch):
    rng = np.random.default_rng(seed)
    table = pa.table({f"c{k}": random_array(rng, kind, count) for k, kind in enumerate(kinds)})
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
        ({"path": ["a.vortex"]}, "one file's path"),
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
