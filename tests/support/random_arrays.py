"""Arrays of random types, values and nulls."""

import numpy as np
import pyarrow as pa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

FLAT_TYPES = [
    *(pa.type_for_alias(f"{kind}{width}") for kind in "iu" for width in (1, 2, 4, 8)),
    *(pa.float16(), pa.float32(), pa.float64(), pa.bool_(), pa.string(), pa.binary(), pa.null()),
    *(pa.date32(), pa.timestamp("us", "UTC"), pa.decimal128(12, 2), pa.decimal256(50, 0)),
]


def nested_types(flat_types):
    return st.recursive(
        st.sampled_from(flat_types),
        lambda inner: st.one_of(
            st.builds(pa.list_, inner),
            st.builds(pa.list_, inner, st.integers(1, 3)),
            st.builds(pa.map_, st.just(pa.int32()), inner.filter(lambda kind: kind != pa.null())),
            st.builds(lambda a, b: pa.struct({"a": a, "b": b}), inner, inner),
        ),
        max_leaves=3,
    )


TYPES = nested_types(FLAT_TYPES)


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


def random_table(rng, kinds, count):
    return pa.table({f"c{k}": random_array(rng, kind, count) for k, kind in enumerate(kinds)})


def for_random_tables(examples, types=TYPES, counts=(0, 1, 33, 1024, 2050, 5000), **more):
    """Gives a test `kinds`, a `count` and a `seed` for `random_table`, the same on every run."""
    drawn = given(
        kinds=st.lists(types, min_size=1, max_size=3),
        count=st.sampled_from(counts),
        seed=st.integers(0, 2**32),
        **{name: st.sampled_from(choices) for name, choices in more.items()},
    )
    seeded = settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seeded(drawn(test))
