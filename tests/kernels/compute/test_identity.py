"""`hash`, IS DISTINCT FROM and `//`."""

import datetime
import math

import pyarrow as pa
import pytest
from support.sql import assert_duckdbs_values, decimals, mixed_table, values

import tailrace


def mix(x):
    for _ in range(2):
        x = (x ^ x >> 32) * 0xD6E8FEB86659FD93 % 2**64
    return x ^ x >> 32


@pytest.mark.internals
def test_hashes_never_change(backend):
    """Users keep these values. They are DuckDB 2.0's, but for the last, which is the manual's."""
    table = {
        "i": [1, -1, None],
        "s": ["", "a", "naïve, and over sixteen bytes"],
        "x": [-0.0, 0.5, -math.nan],
        "d": decimals([10**30, -(10**30), 5], 38, 2),
        "ns": pa.array([1000, 1002, -1], pa.timestamp("ns")),
    }
    cases = {
        "hash(i)": [4717996019076358352, 4939931809569846361, 13787848793156543929],
        "hash(s)": [5104928228550385088, 12561829011207016135, 6708327376406501326],
        "hash(x)": [0, 14878752034231939099, 9170934016072976158],
        "hash(d)": [11838462253313658815, 1437596799417391370, 4244145009296420692],
        "hash(i, s, x)": [16875626260498297651, 18126077345564164934, 11605751185730893049],
        "hash(ns)": [mix(1), mix(1) ^ mix(2), mix(2**64 - 1) ^ mix(998)],
    }
    assert values(table, cases, backend) == list(cases.values())


def test_equal_values_hash_alike_whatever_their_width_or_unit(backend):
    noon = datetime.datetime(1969, 7, 20, 12)
    groups = [
        (-3, [pa.int8(), pa.int32(), pa.int64(), pa.decimal128(30)]),
        (2**63, [pa.uint64(), pa.decimal128(20)]),
        ("é", [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())]),
        (0.25, [pa.float32(), pa.float64()]),
        (noon, [pa.timestamp("s"), pa.timestamp("us", "UTC"), pa.timestamp("ns")]),
        (noon.date(), [pa.date32(), pa.date64()]),
    ]
    table = {str(kind): pa.array([value, None], kind) for value, kinds in groups for kind in kinds}
    found = dict(zip(table, values(table, [f'hash("{n}")' for n in table], backend), strict=True))
    assert [len({tuple(found[str(kind)]) for kind in kinds}) for _, kinds in groups] == [1] * 6


def test_distinctness_and_quotients_are_duckdbs(backend):
    table = mixed_table().append_column("z", [[math.nan, None, 0.0] * 100])
    pairs = ("tiny", "whole"), ("s", '"two words"'), ("z", "z + x"), ("day", '"at"'), ("i", "null")
    texts = [f"{a} is {word} distinct from {b}" for a, b in pairs for word in ("", "not")]
    texts += ["big // -7", "divide(tiny, 2)", "i // 2.5", "x // 2", "null // i", "1 + i // 2 * 3"]
    texts += ["(abs(big)::ubigint + i) // 7", "i::decimal(38, 0) // 7", "hash(s) // 10 % 4"]
    texts += ["abs(nullif(hash(s) + i, 0)) // 7", "-(hash(s) + i) // 7", "(i + 0::decimal(5)) // 2"]
    texts += ["add(i, 1)", "subtract(i)", "multiply(price, 2)", "ceiling(x)", "@ i", "tiny ^ 2"]
    assert_duckdbs_values(table, texts, backend)


def test_a_quotient_by_zero_or_too_large_is_an_error(backend):
    for row in ([1, 0, 1.0], [-(2**63), -1, 1.0], [1, 1, 0.0]):
        table = {name: [value] for name, value in zip("abx", row, strict=True)}
        with pytest.raises(tailrace.TailraceError, match="divides by zero, or overflows"):
            values(table, ["a // b", "a // x"], backend)
