"""Reaching into structs, lists and maps."""

import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import nested_cases
from support.sql import assert_duckdbs_values, derived, duck, values

import tailrace
from tailrace.kernels.compute.expressions import evaluate, sql

TEXTS = [
    *("a.items[-1].name", "a.items[i].n", 'a."Two Words"', "a['Two Words']['ok']", "(a).vast"),
    *("list[0]", "list[null]", "list[len(list)]", "list[list[1]]", "list_extract(text, i + 1)"),
    *("list[9223372036854775807]", "list[-9223372036854775807]", "len(a.items[1].name)"),
    *("grid[i]", "grid[1][-1]", "grid[2][i][2]", "len(grid[1][1])", "a.items[3] is null"),
    *("map.a", "map[s]", "len(map[s])", "codes[i::tinyint]", "text[1][2]", "s[2:]"),
    "case when i > 0 then a.items[i].price * 2 else a.vast end",
]


def test_nested_values_are_duckdbs_in_a_slice_of_a_table(backend, monkeypatch):
    monkeypatch.setattr(evaluate, "_CPU_BATCH_ROWS", 100)
    assert_duckdbs_values(nested_cases.table().slice(11), TEXTS, backend)


def test_fields_of_other_types_and_what_a_null_parent_hides(backend):
    key = uuid.UUID(int=5)
    fields = {
        "half": pa.array(np.array([0.5, 2, 3], "f2")),
        "coded": pa.array(["é", "b", None]).dictionary_encode(),
        "narrow": pa.array([Decimal("-1.5"), 2, None], pa.decimal32(3, 1)),
        "nothing": pa.nulls(3),
        "key": pa.array([key.bytes, key.bytes, None], pa.binary(16)).cast(pa.uuid()),
        "none": pa.array([[], [], None], pa.list_(pa.string())),
    }
    hidden = pa.array([False, True, False])
    table = {
        "a": pa.StructArray.from_arrays(fields.values(), list(fields), mask=hidden),
        "l": pa.ListArray.from_arrays([0, 1, 2, 3], [7, 8, 9], mask=hidden),
    }
    cases = {
        "a.half": [0.5, None, 3],
        "a.coded": ["é", None, None],
        "a.narrow": [Decimal("-1.5"), None, None],
        "a.nothing": [None] * 3,
        "a.key": [key, None, None],
        "a.none[1]": [None] * 3,
        "l[1]": [7, None, 9],
        "len(l)": [1, None, 1],
    }
    assert values(table, cases, backend) == list(cases.values())


def test_a_missing_item_is_null_though_no_column_has_nulls_and_an_index_can_overflow(backend):
    table = {"l": [[[1]], [[2], [3]]], "i": [2, 2**62]}
    found = derived(table, ["l[i]", "l[2][1]", "case when i < 9 then l[i * 2 - 3][1] end"], backend)
    assert list(found.to_pydict().values()) == [[None, None], [None, 3], [1, None]]
    with pytest.raises(tailrace.TailraceError, match=r"`i \* 2` overflows"):
        derived(table, ["l[i * 2]"], backend)


def test_a_job_reads_filters_and_derives_through_fields(backend, tmp_path):
    table = nested_cases.table().select(["a", "i"])
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100)
    found = (
        tailrace.scan(str(tmp_path / "a.parquet"), backend=backend, executor="local")
        .filter("a.id > 0")
        .derive(item="a.items[1]", price="item.price")
        .select("price")
        .to_arrow()
    )
    expected = duck("select a.items[1].price from t where a.id > 0", t=table)
    assert found[0].to_pylist() == expected[0].to_pylist()


def test_a_field_mentions_only_its_column():
    assert sql.column_names('a.b.c.d.e.f + "a.b" + list[i].x') == {"a", "a.b", "list", "i"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.idd", "no field 'idd'; it has id, Two Words, items, vast"),
        ("a.items.price", "a struct is needed for the field 'price', not list"),
        ("a[s]", "named by a text literal"),
        ("list[1.5]", "index must be an integer"),
        ("list[1:2]", r"in `list\[1:2\]`, a slice is supported only of text"),
        ("list[1, 2]", "a subscript takes one value"),
        ("i[1]", "a list, a struct, a map or text is needed, not int32"),
        ("map[1]", "a key of text is needed"),
        ("array_length(grid, 2)", "only dimension 1"),
        ("a.*", r"`\*` is not supported"),
        ("s.lower()", r"write a call as f\(x\)"),
        ("hash(list)", "cannot be hashed"),
    ],
)
def test_what_cannot_be_reached_is_refused(text, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        derived(nested_cases.table(), [text], "cpu")
