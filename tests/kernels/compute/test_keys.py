from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from support.sql import duck, mixed_table

import tailrace
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.keys import keys_of
from tailrace.kernels.compute.keys.keys import NO_MATCH
from tailrace.kernels.compute.keys.launch import sampled_groups
from tailrace.kernels.runtime.backends import device_for

KEYS = [["i"], ["s", "flag"], ["tiny", "two words", "at"], ["vast"], ["price", "small"]]
KEYS += [["big"], ["tiny", "flag", "day"], ["x", "y"]]


def keys(table, backend):
    on_device = Table.from_arrow(device_for(backend), table)
    return keys_of(on_device.device, on_device.columns, len(table))


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def rows_of(columns):
    return list(zip(*(column.to_arrow().to_pylist() for column in columns), strict=True))


def numbered(table):
    return table.append_column("n", pa.array(np.arange(len(table))))


@pytest.mark.parametrize("names", KEYS, ids=str)
def test_each_row_is_in_the_one_group_of_its_key(names, backend):
    found = keys(mixed_table(1025).select(names), backend)
    groups, rows = found.group(), rows_of(found.columns)
    distinct = rows_of(groups.keys)
    assert groups.size == len(distinct) == len(set(rows))
    assert [distinct[group] for group in on_host(groups.of_rows)] == rows
    assert Counter(rows_of(found.distinct())) == Counter(distinct)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
def test_keys_at_the_ends_of_their_type(dtype, backend):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    probed = [low, low + 1, low + 2, None, high - 2, high - 1, high]
    for built in ([low, low + 2, None], [high - 2, high, high], [low, high], [None]):
        ours, theirs = (pa.table({"k": pa.array(x, dtype)}) for x in (built, probed))
        index = keys(ours, backend).build()
        distinct = index.groups.keys[0].to_arrow().to_pylist()
        assert Counter(distinct) == Counter(set(built))
        found = on_host(index.probe(keys(theirs, backend))).tolist()
        assert found == [
            distinct.index(x) if x in set(built) - {None} else NO_MATCH for x in probed
        ]


@pytest.mark.parametrize("step", [3, 1 << 40])
def test_many_keys_on_the_cpu(step):
    values = np.random.default_rng(0).integers(-200_000, 200_000, 1 << 20) * step
    groups = keys(pa.table({"k": values}), "cpu").group()
    assert groups.size == len(np.unique(values))
    np.testing.assert_array_equal(groups.keys[0].tensor()[groups.of_rows], values)


@pytest.mark.parametrize("rows", [0, 1, 257])
@pytest.mark.parametrize("names", KEYS, ids=str)
def test_probing_finds_what_a_join_does(names, rows, backend):
    built, probing = mixed_table(700)[:rows].select(names), mixed_table(700).select(names)
    index = keys(built, backend).build()
    found, distinct = on_host(index.probe(keys(probing, backend))), rows_of(index.groups.keys)
    quoted = ", ".join(f'"{name}"' for name in names)
    query = f"select n from a semi join b using ({quoted}) order by n"
    matched = duck(query, a=numbered(probing), b=built)["n"].to_pylist()
    assert np.flatnonzero(found != NO_MATCH).tolist() == matched
    wanted = [tuple(row.values()) for row in probing.take(pa.array(matched, "i8")).to_pylist()]
    assert [distinct[group] for group in found[matched]] == wanted
    assert not len(index.probe(keys(probing[:0], backend)))


def test_probing_takes_wider_offsets_but_no_other_type(backend):
    index = keys(pa.table({"k": ["a"]}), backend).build()
    wide = pa.table({"k": pa.array(["b", "a"], pa.large_string())})
    assert on_host(index.probe(keys(wide, backend))).tolist() == [NO_MATCH, 0]
    with pytest.raises(tailrace.TailraceError, match=r"keys of int64 cannot .* keys of string"):
        index.probe(keys(pa.table({"k": [1]}), backend))


@pytest.mark.parametrize("rows", [0, 1, 1025])
@pytest.mark.parametrize("names", KEYS, ids=str)
def test_sorting_is_stable_with_nulls_last(names, rows, backend):
    table, quoted = mixed_table(1025)[:rows].select(names), ", ".join(f'"{n}"' for n in names)
    expected = duck(f"select n from t order by {quoted}, n", t=numbered(table))["n"]
    assert on_host(keys(table, backend).argsort()).tolist() == expected.to_pylist()


def test_a_sample_tells_few_groups_from_many(device):
    n = np.arange(1 << 16)
    coded = pa.array(np.array(["a", "b", "c"])[n % 3]).dictionary_encode()
    table = Table.from_arrow(device, pa.table({"n": n, "cycle": n % 32, "coded": coded}))
    assert sampled_groups(device, [table["cycle"], table["coded"]]) == 96
    assert sampled_groups(device, [table["n"]]) > 1900
