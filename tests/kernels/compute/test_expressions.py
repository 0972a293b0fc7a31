import contextlib
import datetime
import functools
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
import sqlglot
from support.compare import assert_same
from support.sql import RandomSql, decimals, derived, duck, mixed_table, values

import tailrace
from tailrace.kernels.compute.expressions import codegen, sql
from tailrace.kernels.compute.expressions.binder import condition_program, values_program

NAN, INF = math.nan, math.inf


@functools.cache
def random_texts(seed):
    """Those that do not overflow."""
    maker, texts = RandomSql(seed), []
    while len(texts) < 40:
        text = maker.any(3)
        try:
            derived(mixed_table(), [text], "cpu")
        except tailrace.TailraceError as error:
            if "overflows" not in str(error):
                raise
        else:
            texts.append(text)
    return texts


@pytest.mark.parametrize("seed", range(3))
def test_random_expressions_agree_across_backends(kernel_backend, seed):
    texts = random_texts(seed)
    assert_same(derived(mixed_table(), texts, kernel_backend), derived(mixed_table(), texts, "cpu"))


@pytest.mark.parametrize("seed", range(10))
def test_random_expressions_agree_with_duckdb(seed):
    texts = random_texts(seed)
    for text, found in zip(texts, values(mixed_table(), texts, "cpu"), strict=True):
        assert found == duck(f"select {text} from t", t=mixed_table())[0].to_pylist(), text


def test_maths_functions(backend):
    x = np.random.default_rng(0).uniform(0.01, 0.99, 50)
    names = ("sqrt", "cbrt", "exp", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh")
    cases = {f"{name}(x)": getattr(math, name) for name in (*names, "tanh", "log2", "log10")}
    cases |= {"ln(x)": math.log, "log(x)": math.log10, "log(3, x)": lambda x: math.log(x, 3)}
    cases |= {"pow(x, 2.5)": lambda x: x**2.5, "atan2(x, -pi())": lambda x: math.atan2(x, -math.pi)}
    for function, found in zip(cases.values(), values({"x": x}, cases, backend), strict=True):
        np.testing.assert_allclose(found, [function(value) for value in x], rtol=1e-15)


def test_nan_follows_ieee_and_null_follows_sql(backend):
    cases = {
        "x = x": [True, False, True, None],
        "x <> 1": [False, True, True, None],
        "x >= 100": [False, False, True, None],
        "not x < 100": [False, True, True, None],
        "x in (1, 'nan'::double)": [True, False, False, None],
        "x not in (5, null)": [None] * 4,
        "x > 0 or true": [True] * 4,
        "x > 0 and null": [None, False, None, None],
        "isnan(x - x)": [False, True, True, None],
        "isfinite(x)": [True, False, False, None],
        "isinf(x / 0)": [True, False, True, None],
        "least(x, 2)": [1, 2, 2, 2],
        "null": [None] * 4,
    }
    assert values({"x": [1, NAN, INF, None]}, cases, backend) == list(cases.values())


def test_exact_numbers_at_their_limits(backend):
    most = 10**38 - 1
    table = {
        "d": decimals([most, -most, 1], 38, 0),
        "p": decimals([10**15 - 1, -5, 5], 15, 2),
        "u": pa.array([2**64 - 1, 2**63, 0], pa.uint64()),
        "i": [-(2**63), 2**63 - 1, 2**53 + 1],
    }
    cases = {
        "d > 0.5": [True, False, True],
        "d - d + 1": [1, 1, 1],
        "p * p": [Decimal(f"{(10**15 - 1) ** 2}e-4"), Decimal("0.0025"), Decimal("0.0025")],
        "round(p, 1)": [Decimal(10**13), Decimal("-0.1"), Decimal("0.1")],
        "u > i": [True, True, False],
        "u + i": [2**63 - 1, 2**64 - 1, 2**53 + 1],
        "u in (18446744073709551615, -1)": [True, False, False],
        "i = 9007199254740993": [False, False, True],
        "i >= -9223372036854775808": [True] * 3,
        "i % -1": [0, 0, 0],
        "d::double": [1e38, -1e38, 1],
        "0.1 + 0.2 = 0.3": [True] * 3,
        "0.30000000000000004::double = 0.1::double + 0.2::double": [True] * 3,
    }
    assert values(table, cases, backend) == list(cases.values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("i + 1", r"`i \+ 1` overflows int64"),
        ("small * small", "overflows int8"),
        ("-u", "overflows uint8"),
        ("abs(small)", "overflows int8"),
        ("d + d", r"overflows decimal128\(38, 0\)"),
        ("d * d", r"overflows decimal128\(38, 0\)"),
        ("cast(i as int)", "overflows int32"),
        ("cast(x as int)", "meets a NaN"),
        ("i % (u - u)", "divides by zero"),
        ("i + 1 is null", "overflows"),
    ],
)
def test_overflow_is_an_error_only_where_it_counts(backend, text, message):
    table = {
        "i": [1, 2**63 - 1],
        "small": pa.array([1, -128], pa.int8()),
        "u": pa.array([0, 1], pa.uint8()),
        "d": decimals([1, 9 * 10**37], 38, 0),
        "x": [1, NAN],
    }
    with pytest.raises(tailrace.TailraceError, match=message):
        derived(table, [text], backend)
    guarded = [f"case when i < 0 then {text} end", f"({text}) is null and i < 0"]
    assert values(table, guarded, backend) == [[None, None], [False, False]]


@pytest.mark.parametrize("scale", [2, 20, 30, 38])
def test_decimals_become_the_nearest_double(backend, scale):
    rng = np.random.default_rng(scale)
    counts = [int(k) * 10 ** int(rng.integers(20)) for k in rng.integers(-(10**18), 10**18, 200)]
    counts += [0, 1, 3 * 10 ** min(scale, 37), (2**53 + 1) * 100, (2**53 + 3) * 100]
    (found,) = values({"d": decimals(counts, 38, scale)}, ["d::double"], backend)
    assert found == [float(Fraction(count, 10**scale)) for count in counts]


def test_no_needless_overflow_or_rounding(backend):
    table = {
        "z": decimals([10**38 - 1], 38, 38),
        "ns": pa.array([5], pa.timestamp("ns")),
        "f": pa.array([0.1], pa.float32()),
    }
    truths = [
        "round(z, -1) = 0",
        "least(ns, date '9999-12-31') = ns",
        "'9007199254740993e0'::bigint = 9007199254740993 and '25e-1'::int = 3",
        "ns::date + null is null",
        "f not in (0.1, f::double * 9)",
    ]
    assert values(table, truths, backend) == [[True]] * len(truths)


def test_dates_and_times_of_any_unit_compare(backend):
    noon = datetime.datetime(2020, 2, 29, 12)
    table = {
        "ns": pa.array([noon], pa.timestamp("ns")),
        "zoned": pa.array([noon], pa.timestamp("ms", "Asia/Tokyo")),
        "day": pa.array([noon.date()], pa.date64()),
        "time": pa.array([noon.time()], pa.time32("s")),
    }
    truths = [
        "ns < '2020-02-29 12:00:00.000000001' and ns < date '9999-12-31' and ns = zoned",
        "zoned = timestamptz '2020-02-29 21:00:00+09:00' and day < ns and day = '2020-02-29'",
        "day < '2020-02-29 00:00:01' and cast(ns as date) - date '2020-01-01' = 59",
        "time between '11:59:59.5' and time '12:00'",
        "cast(timestamp '1969-12-31 23:00' as date) < '1970-01-01'",
    ]
    assert values(table, truths, backend) == [[True]] * 5


def test_columns_of_other_types(backend):
    table = {
        "half": pa.array(np.array([0.5, 2], "f2")),
        "bytes": [b"\xff\x00", b"a"],
        "narrow": pa.array([Decimal("1.5"), None], pa.decimal32(3, 1)),
        "items": [[1], None],
        "nothing": pa.nulls(2),
    }
    cases = {
        "half * 3": [1.5, 6],
        "bytes > 'b'": [True, False],
        "narrow + 1": [Decimal("2.5"), None],
        "items is null": [False, True],
        "items": [[1], None],
        "coalesce(nothing + 1, 2)": [2, 2],
        "HALF > 1 and r0 = 6": [False, True],
    }
    assert values(table, cases, backend) == list(cases.values())


def test_only_structure_enters_the_kernel(backend):
    def source(name, number, text, items):
        schema = pa.schema({name: pa.int64(), "s": pa.string()})
        condition = (
            f""""{name}" > {number} and s like '{text}%' or s in ({items}) or s = '{text}'"""
        )
        return codegen.source(condition_program(condition, schema), schema.types)

    hostile = "*/ } \\ #error"
    assert source("a", 5, "x", "'p'") == source(hostile, -(10**17), hostile, "'q', 'r'")
    table, text = {hostile: [hostile, "x"]}, f""""{hostile}" = '{hostile}'"""
    assert values(table, [text], backend) == [[True, False]]


def test_long_lists_and_chains(backend):
    texts = [f"i in ({', '.join(map(str, range(0, 30_000, 3)))})", " + ".join(["i"] * 120)]
    texts.append(" or ".join(f"i = {k}" for k in range(200)))
    texts.append("coalesce(" * 25 + "i" + ", 1)" * 25)
    expected = [[True, False], [360, 48_000], [True, False], [3, 400]]
    assert values({"i": [3, 400]}, texts, backend) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prise > 1", "no column 'prise'; did you mean 'price'"),
        ('s = "abc"', "Text takes single quotes"),
        ("s > 1", "string and int32 do not mix"),
        ("i = '1'", "int32 and text do not mix"),
        ("day > '1998-13-01'", "'1998-13-01' is not a value of date32"),
        ("not i", "a condition is needed, not int32"),
        ("frobnicate(s)", "FROBNICATE is not supported"),
        ("i in (select 1)", "not supported"),
        ("sum(i)", "SUM belongs .* aggregate step"),
        ("sum(i) over ()", r"a window \(OVER\) is not supported"),
        ("cast(i as decimal(50, 1))", r"decimal\(50, 1\)\)`, the type is not supported"),
        ("round(x, i)", "integer literal"),
        ("log10(i, 2)", "LOG10 cannot take 2 arguments"),
        ("mod(i, (2), abs(3))", "MOD cannot take 3 arguments"),
        ("cast(i as int default 1 on conversion error)", "not supported"),
        ("t.i", "quote a name with a dot"),
        ("i; drop table t", "not .*SQL expression"),
        ("i j", "not a SQL expression"),
        ("'open", "not one SQL expression"),
        ("", "not .*SQL expression"),
        ("(" * 5000 + "i" + ")" * 5000, "over 25 brackets"),
        ("i" + " + i" * 200, "nested more than 150 deep"),
        ("i" + " " * 100_000, "100,000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_refused_is_named(text, message):
    with pytest.raises(tailrace.TailraceError, match=message):
        values_program((("r", text),), mixed_table().schema)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("i  &  1", "`&`"),
        ("i<<2", "`<<`"),
        ("~i", "`~`"),
        ("s ->> '$.a'", "`->>`"),
        ("s glob 'a*'", "GLOB"),
        ("editdist3(s, 'a')", "EDITDIST3"),
        ("xor(i, 1)", "XOR"),
        ("Today()", "TODAY"),
        ("lag(i)", "LAG"),
        ("[1, i]", "a list literal"),
        ("{'a': i}", "a struct literal"),
        ("exists (select 1)", "EXISTS"),
        ("i in (select 1)", "a subquery"),
        ("rank() over (order by i)", "a window (OVER)"),
        ("i::hugeint", "the type"),
    ],
)
def test_a_refusal_quotes_the_users_own_text_and_name(text, name):
    with pytest.raises(tailrace.TailraceError) as error:
        values_program((("r", f"coalesce(null, ({text}), 2) is null"),), mixed_table().schema)
    assert str(error.value).startswith(f"r: in `{text}`, {name} is not supported")


@pytest.mark.parametrize("text", ["mean(i)", "any_value(i)", "max(i) filter (where flag)"])
def test_an_aggregate_outside_its_step_is_told_where_to_go(text):
    with pytest.raises(tailrace.TailraceError, match=f"{text[:3].upper()}.* aggregate step"):
        values_program((("r", f"1 + {text}"),), mixed_table().schema)


def test_other_names_of_types_and_exponents_before_a_sign_are_duckdbs():
    kinds = ["uint8", "uint64", "int8", "integral", "float(24)", "float(25)", "nvarchar(1)"]
    texts = [f"small::{kind}" for kind in kinds] + ["1e3+1e2-1.5e1+2.5", "x*1e-3-1"]
    texts += [f"day::timestamp{suffix}" for suffix in ("_us", "(0)", "(2)", "(7)")]
    expected = duck(f"select {', '.join(texts)} from t", t=mixed_table())
    assert derived(mixed_table(), texts, "cpu").columns == expected.columns


def test_lists_and_subscripts_are_parsed_as_they_are_written():
    tree = sql.parse("quantile_cont(list[1], [0.25, 0.75])")
    assert [node.name for node in tree.find_all(sqlglot.exp.Literal)] == ["1", "0.25", "0.75"]


@pytest.mark.parametrize(
    "name", ["date", "timestamp", "char", "array", "struct", "map", "if", "left"]
)
def test_parsing_nested_calls_takes_no_more_steps_than_their_square(name, monkeypatch):
    steps, advance = [], sqlglot.Parser._advance
    monkeypatch.setattr(
        sqlglot.Parser, "_advance", lambda *given: steps.append(1) or advance(*given)
    )
    with contextlib.suppress(tailrace.TailraceError):
        sql.parse(f"{name}(" * 12 + "day" + ")" * 12)
    assert len(steps) < 36**2
