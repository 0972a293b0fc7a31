"""A table with nulls and edge values, random SQL over it, and DuckDB as the judge."""

import datetime
import decimal
import functools

import numpy as np
import pyarrow as pa
import pytest

from tailrace.kernels.columns.table import Table
from tailrace.kernels.runtime.backends import device_for
from tailrace.pipeline.plan.sql_steps import Derive

WORDS = ["", "a", "ab", "abc", "b", "B", "é", "zebra", "a%", "日本", "x" * 70]


@functools.cache
def _database():
    """Opening one takes longer than most queries. Each cursor has its own settings and views."""
    return pytest.importorskip("duckdb").connect()


def duck(query, **tables):
    with _database().cursor() as connection:
        connection.execute("set TimeZone = 'UTC'")
        for name, table in tables.items():
            connection.register(name, table)
        return connection.sql(query).to_arrow_table()


def derived(table, texts, backend):
    named = tuple((f"r{k}", text) for k, text in enumerate(texts))
    result = Derive(named).apply(Table.from_arrow(device_for(backend), pa.table(table)))
    return result.select([name for name, _ in named]).to_arrow()


def values(table, texts, backend):
    found = derived(table, texts, backend)
    found.validate(full=True)
    return [column.to_pylist() for column in found.columns]


def assert_duckdbs_values(table, texts, backend):
    """The values are compared as text, so that a NaN equals itself and -0.0 differs from 0.0."""
    expected = duck(f"select {', '.join(texts)} from t", t=pa.table(table))
    for text, ours, theirs in zip(
        texts, values(table, texts, backend), expected.columns, strict=True
    ):
        assert list(map(str, ours)) == list(map(str, theirs.to_pylist())), text


def assert_like_duckdb(found, expected):
    """Exactly, but for floats, whose sums DuckDB rounds at every step."""
    for ours, theirs in zip(found.columns, expected.columns, strict=True):
        if ours.type == pa.float64():
            np.testing.assert_allclose(ours, theirs, rtol=1e-12)
        else:
            assert ours.to_pylist() == theirs.to_pylist()


def decimals(counts, precision, scale, mask=None):
    with decimal.localcontext(prec=80):
        values = [decimal.Decimal(int(count)).scaleb(-scale) for count in counts]
    kind = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    return pa.array(values, kind, mask=mask)


@functools.cache
def mixed_table(rows=300, seed=0):
    rng = np.random.default_rng(seed)

    def nulls():
        return rng.random(rows) < 0.15

    def column(values, kind=None):
        array = pa.array(values, mask=nulls())
        return array.cast(kind) if kind else array

    def integers(limit, dtype="i8"):
        return rng.integers(-limit, limit, rows).astype(dtype)

    return pa.table(
        {
            "tiny": column(integers(6, "i1")),
            "small": column(rng.integers(0, 9, rows).astype("u2")),
            "i": column(integers(1000, "i4")),
            "big": column(integers(10**9)),
            "whole": integers(5),
            "price": decimals(integers(10**6), 15, 2, nulls()),
            "rate": decimals(integers(2000), 5, 4, nulls()),
            "vast": decimals([int(x) * 10**12 + 7 for x in integers(10**9)], 26, 2, nulls()),
            "x": column(np.where(rng.random(rows) < 0.3, integers(8) / 2, rng.normal(0, 9, rows))),
            "y": column((integers(80) / 4).astype("f4")),
            "flag": column(rng.random(rows) < 0.5),
            "s": column(rng.choice(WORDS, rows)),
            "two words": column(rng.choice(WORDS, rows), pa.large_string()),
            "day": column(integers(4, "i4") + 10_000, pa.date32()),
            "at": column((integers(16) + 40_000) * 6 * 3600, pa.timestamp("s")),
        }
    )


class RandomSql:
    """Of operations that round correctly, so that every backend must give the same bits."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def any(self, depth):
        return self.pick(self.condition, self.condition, self.exact, self.real, self.text)(depth)

    def fill(self, depth, leaves, *forms):
        if depth == 0:
            return self.pick(*leaves)
        makers = {"c": self.condition, "e": self.exact, "r": self.real, "t": self.text}
        makers |= {"d": self.instant, "n": self.pick(self.exact, self.real)}
        first, *rest = self.pick(*forms).split("$")
        filled = (makers[part[0]](self.rng.integers(depth)) + part[1:] for part in rest)
        return f"({first}{''.join(filled)})"

    def exact(self, depth):
        return self.fill(
            depth,
            ("tiny", "small::int", "i", "big", "whole", "price", "rate", "vast", "3", "-2", "0.25"),
            *("$e + $e", "$e - $e", "$e * whole", "$e * rate", "- $e", "abs($e)", "$e % 7"),
            *("coalesce($e, $e)", "case when $c then $e else $e end", "nullif($e, $e)"),
            *("least($e, $e)", "greatest($e, $e, 1)", "round($e, 1)", "round($e, -1)", "sign($e)"),
            *("cast($e as decimal(30, 1))", "cast(price as int)", "floor(price)", "ceil(rate)"),
            *("cast(x as bigint)", "cast(y as decimal(9, 1))", "cast($c as int)", "trunc(price)"),
        )

    def real(self, depth):
        return self.fill(
            depth,
            ("x", "y", "x", "1.5e0", "price::double"),
            *("$r + $r", "$r - i", "$r * rate", "$r / 3", "i / 7", "- $r", "abs($r)", "$r % 2.5"),
            *("sqrt(abs($r))", "floor($r)", "ceil($r)", "round($r)", "round(x, 2)", "trunc($r)"),
            *("case when $c then $r when $c then x end", "coalesce($r, i)", "least($r, $r)"),
        )

    def text(self, depth):
        return self.fill(
            depth,
            ("s", '"two words"', "'ab'", "''"),
            *("coalesce($t, $t)", "case when $c then $t else $t end", "greatest($t, $t)"),
            "case tiny when 1 then 'one' when -2 then $t end",
        )

    def instant(self, depth):
        first = datetime.date(1997, 5, 19)
        return self.fill(
            depth,
            ("day", '"at"', f"date '{first}'", f"timestamp '{first} 06:00:00'"),
            *("coalesce($d, $d)", "cast($d as date)", "cast($d as timestamp)", "day + tiny"),
        )

    def condition(self, depth):
        symbol = self.pick("<", "<=", "=", "<>", ">=", ">")
        return self.fill(
            depth,
            ("flag", "(i > 0)", "(x < 1)", "true"),
            *(f"{side} {symbol} {side}" for side in ("$e", "$r", "$t", "$d", "$c")),
            *("$c and $c", "$c or $c", "not $c", "$n is null", "$t is not null", "$c is true"),
            *("$e between $e and $e", "$r not between -2 and $r", "$e in (1, -2, 0.25, 3)"),
            *("$e not in (0, whole, null)", "$t in ('a', 'é', '')", "$r in (0.5, -1, 2)"),
            *("$t like 'a%'", "$t not like 'ab'", "$t like 'a!%%' escape '!'", "$c is not false"),
        )
