"""Casts between text and numbers or booleans, and TRY_CAST."""

import itertools
import math
from decimal import Decimal, localcontext

import numpy as np
import pyarrow as pa
import pytest
from support.sql import assert_duckdbs_values, decimals, duck, values

import tailrace
from tailrace.kernels.compute.expressions.binder import condition_program
from tailrace.kernels.compute.expressions.functions import casts
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones

KINDS = ["tinyint", "bigint", "decimal(5, 2)", "decimal(38, 20)", "float", "double", "boolean"]
SPELLINGS = [
    *("".join(letters) for n in range(5) for letters in itertools.product("01_.e+- x", repeat=n)),
    *(" -7\t", "\v1\f", "1.5", "-2.5", "0.005", "999.995", "127", "128", "25e-1", "1_000.2_5"),
    *("0x7F", "0XfF", "0x1_f", "0b101", "0b2", "0x8000000000000000", "0x" + "f" * 40, "1e1_0"),
    *(str(2**63 - 1), str(-(2**63)), str(2**64), "9" * 38, "9" * 60, "0" * 60 + "1"),
    *("0." + "3" * 60, "1e" + "0" * 30 + "1", "1e400", "-1e-400", "1,5", "\u0663", "1\0", "1\n"),
    *("inf", "-Infinity", "infinit", "NaN", "nan(a_1)", "nan(", "nan(-)", " +inf ", "+-inf"),
    *("true", "T", "Yes", "y", "FALSE", "f", "no", "N", "on", " true", "tru", "nope", "é", None),
]


def test_text_becomes_what_duckdb_makes_of_it(backend):
    texts = [f"try_cast(s as {kind})" for kind in KINDS]
    assert_duckdbs_values({"s": SPELLINGS}, texts, backend)


@pytest.mark.parametrize("kind", ["ubigint", "decimal(5, 2)", "double", "boolean"])
def test_a_literal_is_cast_as_a_column_is(kind):
    words = ["1_0", "0x1F", "yes", "nan(1)", "1e1.", "1e", "", "x", "1e400", "18446744073709551615"]
    table = pa.table({"s": words})
    expected = duck(f"select try_cast(s as {kind}) from t", t=table)[0].to_pylist()
    for word, value in zip(words, expected, strict=True):
        forms = ["try_cast", "cast"] if value is not None else ["try_cast"]
        found = values({"n": [0]}, [f"{form}('{word}' as {kind})" for form in forms], "cpu")
        assert str(found) == str([[value]] * len(forms))


def test_a_literal_with_underscores_keeps_every_digit():
    assert values({"n": [0]}, ["'9_007_199_254_740_993'::bigint"], "cpu") == [[2**53 + 1]]


def test_text_that_cannot_be_cast_is_an_error_that_quotes_the_cast(backend):
    texts = ["a::int", "b::DOUBLE", "cast(c as bool)"]
    good = {name: ["1", None] for name in "abc"}
    assert values(good, texts, backend) == [[1, None]] * 3
    for name, text in zip("abc", texts, strict=True):
        with pytest.raises(tailrace.TailraceError, match="TRY_CAST gives null") as error:
            values({**good, name: ["1", "one"]}, texts, backend)
        assert f"`{text}` meets text" in str(error.value)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_are_read_correctly_rounded_and_written_shortest(backend, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    bits = rng.integers(0, info.max.view(f"u{dtype[1]}"), 300, dtype=f"u{dtype[1]}")
    edges = [0, info.smallest_subnormal, info.tiny, 1e-5, 1e-4, 0.1, 1e9, 1e15, 1e16, 1e23]
    powers = 2.0 ** np.arange(info.minexp, info.maxexp, 7)
    x = np.concatenate([bits.view(dtype), np.array([*edges, *powers, *range(99)], dtype)])
    above = np.nextafter(x, info.max)
    with localcontext(prec=2000):
        halves = [
            (Decimal(float(a)) + Decimal(float(b))) / 2 for a, b in zip(x, above, strict=True)
        ]
        nudge = Decimal(10) ** -900
        table = {
            "under": [str(half * (1 - nudge)) for half in halves],
            "tie": [f"{half:f}" for half in halves],
            "above": [str(half * (1 + nudge)) for half in halves],
            "x": -x,
        }
    kind = "float" if dtype == "f4" else "double"
    texts = [f"under::{kind}", f"tie::{kind}", f"above::{kind}", "x::text"]
    found = values(table, texts, backend)
    even = np.where(x.view(bits.dtype) % 2, above, x)
    assert found[:3] == [x.tolist(), even.tolist(), above.tolist()]
    assert found[3] == [repr(float(np.format_float_scientific(value))) for value in -x]


def test_numbers_become_duckdbs_text(backend):
    table = {
        "i": [-(2**63), 0, 2**63 - 1, None],
        "u": pa.array([2**64 - 1, 10**19, 10**19 - 1, 7], pa.uint64()),
        "d": decimals([1 - 10**38, 10**38 - 1, 10**19, -5], 38, 20),
        "f": decimals([-50, 0, 99, 5], 2, 2),
        "x": [math.nan, -math.inf, -0.0, 1.7976931348623157e308],
        "b": [True, False, None, True],
    }
    texts = [f"{name}::varchar" for name in table]
    texts += ["0.5::text", "(f * 0.5)::text", "0.5::decimal(1, 1)::text", "(-1e-7)::text"]
    assert_duckdbs_values(table, texts, backend)


def test_try_cast_forgives_the_cast_but_not_its_argument(backend):
    table = {"i": [1, 2**62, -1], "x": [1.5, 1e300, math.inf], "s": ["7", "x", "300"]}
    texts = [f"try_cast({name} as {kind})" for name in table for kind in ("utinyint", "float")]
    texts += ["try_cast(300 as tinyint)", "try_cast(try_cast(s as int) as tinyint) is null"]
    assert_duckdbs_values(table, texts, backend)
    for text in ("try_cast(i * 4 as tinyint)", "try_cast(s::int as tinyint)"):
        with pytest.raises(tailrace.TailraceError, match=r"^`(i \* 4|s::int)`"):
            values(table, [text], backend)


def test_try_cast_keeps_a_firm_fault(backend, monkeypatch):
    def in_two_steps(b, term, target):
        return b.cast(b.cast(term, pa.int32()), target)

    monkeypatch.setattr(casts.times, "cast", in_two_steps)
    monkeypatch.setattr(casts, "FIRM_FAULTS", {"scale"})
    text = "try_cast(firm as tinyint)"
    assert values({"firm": [1, math.nan]}, [text], backend) == [[1, None]]
    with pytest.raises(tailrace.TailraceError, match="overflows int8"):
        values({"firm": [300, math.nan]}, [text], backend)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("try_cast(n as tinyint) is null", [True, True]),
        ("try_cast(n as tinyint) > 100", [False, True]),
        ("try_cast(s as int) is null", [True, True]),
        ("not s::double < 9", [False, True]),
    ],
)
def test_statistics_keep_the_zones_in_which_a_cast_fails_or_gives_nan(condition, expected):
    starts, no, yes = np.array([0, 5]), np.zeros(2, bool), np.ones(2, bool)
    ends = {"n": ([0, 90], [9, 900]), "s": (["1", "nan"], ["1", "nan"])}
    statistics = {
        name: Statistics(starts, pa.array(low), pa.array(high), no, yes, no)
        for name, (low, high) in ends.items()
    }
    program = condition_program(condition, pa.schema({"n": pa.int64(), "s": pa.string()}))
    assert possible_zones([program], statistics)[1].tolist() == expected


@pytest.mark.parametrize("text", ["raw::double", "raw::bool", "try_cast(raw as int)"])
def test_binary_is_not_read_as_a_number(text):
    with pytest.raises(tailrace.TailraceError, match="binary cannot be cast"):
        condition_program(f"{text} is null", pa.schema({"raw": pa.binary()}))
