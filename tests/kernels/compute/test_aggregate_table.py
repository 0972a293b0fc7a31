"""Every row of the table of aggregates, against DuckDB."""

import functools
import itertools

import numpy as np
import pyarrow as pa
import pytest
from support.aggregates import aggregated
from support.compare import assert_same
from support.sql import duck, mixed_table

from tailrace.kernels.compute.aggregate.functions import AGGREGATES

CUTS = [0, 100, 100, 217]


@functools.cache
def table():
    """It has dates before 1970, and a group in which the other columns are all null."""
    rows = mixed_table()
    rng, nulls = np.random.default_rng(1), np.asarray(rows["i"].is_null())
    days, instants = rng.integers(-9, 4, len(rows), "i4"), rng.integers(-(10**15), 99, len(rows))
    added = {
        "early": pa.array(days, pa.date32(), mask=nulls),
        "moment": pa.array(instants, pa.timestamp("us"), mask=nulls),
        "clock": pa.array(instants % (86_400 * 10**6), pa.time64("us")),
        "unique": rng.permutation(len(rows)),
    }
    for name, column in added.items():
        rows = rows.append_column(name, [column])
    blank = {
        f.name: pa.array([7] * 2, f.type) if f.name == "tiny" else pa.nulls(2, f.type)
        for f in rows.schema
    }
    return pa.concat_tables([rows, pa.table(blank)])


def arguments_for(name):
    """For each type of column that the function takes."""
    row, schema = AGGREGATES[name], table().schema
    other = [pa.int64()] * (row.arguments - 1)
    taken = [f'"{f.name}"' for f in schema if row.result_type(f.type, *other) is not None]
    if name == "avg":  # DuckDB has none for truth values
        taken.remove('"flag"')
    if row.takes_fractions:
        return [f"{x}, {q}" for x in taken for q in ("0.3", "[0, 0.25, 0.9, 1]", "-0.35")]
    if row.arguments == 1:
        return taken
    if name.startswith("arg"):  # DuckDB settles a tie by arrival, so these have none that matter
        return [f'{x}, "unique"' for x in taken] + [f"{x}, {x}" for x in taken]
    return [f"{x}, {y}" for x, y in itertools.pairwise([*taken, taken[0]])]


@functools.cache
def answer(query, is_empty):
    return duck(query, t=table()[:0] if is_empty else table())


def assert_agrees(texts, backend, by=("tiny",), is_empty=False):
    rows = table()[:0] if is_empty else table()
    found = aggregated(rows, by, texts, backend, CUTS)
    places = ", ".join(str(k + 1) for k in range(len(by)))
    grouping = f"group by {places} order by {places}" if by else ""
    expected = answer(f"select {', '.join([*by, *texts])} from t {grouping}", is_empty)
    for text, ours, theirs in zip([*by, *texts], found.columns, expected.columns, strict=True):
        if ours.type == pa.float64():
            assert theirs.type == pa.float64(), text
            assert ours.is_null().equals(theirs.is_null()), text
            # DuckDB rounds its sums at every step.
            np.testing.assert_allclose(ours, theirs, rtol=1e-11, err_msg=text)
        else:
            assert ours.to_pylist() == theirs.to_pylist(), text
    if backend != "cpu":
        assert_same(found, aggregated(rows[::-1], by, texts, "cpu"))
    return found, expected


@pytest.mark.parametrize("name", AGGREGATES)
def test_an_aggregate_gives_duckdbs_values_for_every_type_that_it_takes(name, backend):
    texts = [f"{name}({arguments})" for arguments in arguments_for(name)]
    assert texts
    assert_agrees(texts, backend)
    assert_agrees(texts[-1:], backend, by=())
    for by in (("s",), ()):
        assert_agrees(texts[-1:], backend, by, is_empty=True)


@pytest.mark.parametrize("name", ["median", "quantile_cont", "quantile_disc", "arg_min"])
def test_types_are_duckdbs(name):
    texts = [f"{name}({x})" for x in arguments_for(name) if "two words" not in x]
    found, expected = assert_agrees(texts, "cpu")
    assert found.schema.types == expected.schema.types


def test_other_names():
    texts = ["count()", "count_star()", "MEAN(i)"]
    texts += [
        f"percentile_{way}(0.3) within group (order by i{how})"
        for way in ("cont", "disc")
        for how in ("", " desc")
    ]
    for name, row in AGGREGATES.items():
        others = [x for x in row.other_names if not x.startswith(("percentile", "count_star"))]
        texts += [f"{other}({arguments_for(name)[0]})" for other in others]
    assert_agrees(texts, "cpu")


@pytest.mark.parametrize("by", [(), ("tiny",), ("s", "early"), ("big",)], ids=str)
def test_distinct(by, backend):
    texts = [f"count(distinct {argument})" for argument in arguments_for("count")]
    texts += [f"{name}(distinct y)" for name in ("sum", "avg", "median", "stddev", "max")]
    assert_agrees([*texts, "sum(distinct price)", "quantile(distinct s, 0.4)"], backend, by)


def test_filters(backend):
    texts = [f"{name}({arguments_for(name)[0]}) filter (where flag)" for name in AGGREGATES]
    texts += ["count(*) filter (where i > 0)", "count(distinct s) filter (where x > 0)"]
    texts += ["sum(i * 2) filter (where false)", "median(early) filter (where s <> '')"]
    assert_agrees(
        [*texts, "corr(x + 1, i) filter (where whole > 0)", "max(s) filter (where null)"], backend
    )


def test_expressions_as_keys_and_over_aggregates(backend):
    texts = ["sum(i) / count(*)", "round(avg(x), 2)", "max(price) - min(price)", "(count(*))", "7"]
    texts += [
        "(I % 3) * count(distinct s)",
        "case when count(*) > 9 then min(s) end",
        "-y + sum(x)",
    ]
    assert_agrees(texts, backend, by=("i % 3", "y", "s < 'b'"))
