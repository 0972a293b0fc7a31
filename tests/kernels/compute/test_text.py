"""Functions of text, beyond the walk in test_tables.py: their edges, faults and memory."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from support import text_cases
from support.nvrtc import assert_compiles
from support.sql import duck

from tailrace.kernels.columns import offsets
from tailrace.kernels.columns.table import Table
from tailrace.kernels.columns.take import shared_rows
from tailrace.kernels.compute import views
from tailrace.kernels.compute.expressions import codegen, launch
from tailrace.kernels.compute.expressions.binder import condition_program, values_program
from tailrace.kernels.compute.expressions.evaluate import evaluate, filter_rows
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.errors import DataError, UsageError
from tailrace.kernels.runtime.backends import device_for

EVERYTHING = [text for texts in text_cases.VALUES.values() for text in texts]
# One use of each operation, with columns for all its arguments where it has such a use.
ONE_OF_EACH = [texts[0] for texts in text_cases.VALUES.values()] + ["trim(s, part)"]


def program_of(texts, table):
    return values_program(tuple((f"r{k}", text) for k, text in enumerate(texts)), table.schema)


def derived(table, texts, backend):
    found = evaluate(program_of(texts, table), Table.from_arrow(device_for(backend), table))
    return [column.to_arrow() for column in found]


def assert_like_duckdb(table, texts, backend):
    expected = duck(f"select {', '.join(texts)} from t", t=table).columns
    for text, ours, theirs in zip(texts, derived(table, texts, backend), expected, strict=True):
        assert ours.to_pylist() == theirs.to_pylist(), text
        assert theirs.type in (ours.type, pa.null()) or theirs.null_count == len(table), text


def test_a_slice_of_a_table_gives_duckdbs_values_and_types():
    # The `cpu` backend cuts its input into batches, whose text then starts inside their buffers.
    whole = text_cases.table()
    without_nulls = whole.drop_null()
    for table in (whole.slice(77, 90), without_nulls.slice(8, 90), without_nulls.slice(77, 90)):
        assert_like_duckdb(table, EVERYTHING, "cpu")


@pytest.mark.parametrize("rows", [0, 1])
def test_tables_with_few_rows(backend, rows):
    assert_like_duckdb(text_cases.table().slice(3, rows), ONE_OF_EACH, backend)


def test_literals_fold_to_duckdbs_values():
    texts = [
        *(
            "lower('ÀİẞΣ')",
            "trim('\u3000a\t ')",
            "'a' || 1 || 2.50",
            "length(null)",
            "'é' like '_'",
        ),
        *("split_part('aaa', 'aa', -1)", "concat_ws(null, 'a')", "concat_ws(',', null, '', 'a')"),
        *("'%' like '%%' escape '%'", "'%' ilike 'x%' escape 'X'", "'a' like 'a' escape null"),
        *("substr('abc', '2')", "lpad('abc', 2, '')", "repeat('', 9223372036854775807)"),
        *("'a\\b' like 'a\\b'", "'' like ''", "'' like '%%'", "null like 'a%'", "'a' like null"),
    ]
    program = program_of(texts, pa.table({"n": [1]}))
    assert {item.operation for item in program.instructions} == {"literal"}
    assert_like_duckdb(pa.table({"n": [1]}), texts, "cpu")


def test_every_character_has_duckdbs_case_and_spaces(backend):
    codes = np.concatenate([np.arange(0xD800), np.arange(0xE000, 0x110000)])
    characters = codes.astype("<u4").tobytes().decode("utf-32-le")
    runs = [characters[at : at + 500] for at in range(0, len(characters), 500)]
    table = pa.table({"s": [*characters[:0x3100], *runs]})
    assert_like_duckdb(table, ["lower(s)", "upper(s)", "trim(s)", "length(s)"], backend)


def test_a_search_finds_a_part_at_every_place_and_alignment(backend):
    cases = [
        ("\0" * at + part[:kept] + "r" * rest, part)
        for part in ("x", "\0x", "reg", "regu", "regular", "regular deposits é")
        for at, rest, kept in itertools.product(range(19), range(11), (None, -1))
    ]
    table = pa.table(list(zip(*cases, strict=True)), names=["s", "part"])
    assert_like_duckdb(table, ["strpos(s, part)", "s like '%regular%'"], backend)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_a_warp_finds_a_literal_only_within_each_row(device, kind):
    # With so few letters, many places start like the part, and many matches span two rows.
    rng = np.random.default_rng(0)
    longest = np.repeat([3, 40, 0, 12, 200, 900, 60, 9], 70)
    texts = ["".join(rng.choice(list("aaaaaabbbé"), rng.integers(n + 1))) for n in longest]
    column = pa.array(texts, kind, mask=rng.random(len(texts)) < 0.1)
    table = pa.table({"s": column}).slice(3)
    uploaded = Table.from_arrow(device, table)
    for start in (0, 75):  # the second's text does not start where its allocation does
        rows, values = shared_rows(uploaded, start, len(table)), table["s"][start:].to_pylist()
        for part in ("", "b", "é", "aba", "abab", "aaaab", "aaaaaaaaa", texts[300][5:45]):
            (found,) = evaluate(program_of([f"contains(s, '{part}')"], table), rows)
            expected = [None if value is None else part in value for value in values]
            assert found.to_arrow().to_pylist() == expected, part


def test_every_short_pattern_matches_as_in_duckdb(backend):
    def words(symbols):
        return ["".join(w) for size in range(5) for w in itertools.product(symbols, repeat=size)]

    pairs = itertools.product(words("aé"), words("aé%_"))
    table = pa.table(list(zip(*pairs, strict=True)), names=["s", "pattern"])
    assert_like_duckdb(table, ["s like pattern"], backend)
    if backend == "cpu":  # as a literal, a pattern may become another operation
        texts = [f"s like '{pattern}'" for pattern in words("aé%_")]
        assert_like_duckdb(pa.table({"s": words("aé")}), texts, backend)


def test_a_pattern_that_would_take_exponential_time(backend):
    table = pa.table({"s": ["a" * 3000, "a" * 3000 + "b"], "pattern": ["%a_" * 500 + "b"] * 2})
    assert derived(table, ["s like pattern"], backend)[0].to_pylist() == [False, True]


def test_numbers_at_the_ends_of_bigint(backend):
    ends = [-(2**63), 1 - 2**63, -(2**32), -1, 0, 2**32 - 1, 2**63 - 1]
    texts = ["left(s, n)", "right(s, n)", "split_part(s, ',', n)", "split_part(s, '', n)"]
    found = derived(pa.table({"s": ["a,é"] * len(ends), "n": ends}), texts, backend)
    assert [column.to_pylist() for column in found] == [
        ["", "", "", "a,", "", "a,é", "a,é"],
        ["", "", "", ",é", "", "a,é", "a,é"],
        ["", "", "", "é", "", "", ""],
        ["", "", "", "é", "", "", ""],
    ]


def test_backends_agree_on_text_that_is_not_utf8(kernel_backend):
    table = text_cases.damaged_table()
    pairs = zip(*(derived(table, ONE_OF_EACH, b) for b in (kernel_backend, "cpu")), strict=True)
    for text, (found, expected) in zip(ONE_OF_EACH, pairs, strict=True):
        assert found.equals(expected), text


FAULTS = {
    "repeat(s, n)": (2**29, "makes a text of over 1,073,741,824 bytes"),
    "lpad(s, n, 'x')": (2**63 - 1, "over 1,073,741,824 bytes"),
    "rpad(s, n, '')": (9, "has no characters to pad with"),
    "substr(s, n)": (2**32, "has a position or a length outside"),
    "chr(n)": (0xD800, "is not a code point"),
    "(s like repeat('!', n) escape '!')::text": (3, "ends with its escape character"),
    "reverse(s || chr(n))": (0x301, "combining accents"),
    "replace(repeat(s, n), 'a', repeat(s, n))": (20_000, "makes a text of over"),
}


def test_faults_are_errors_only_in_rows_that_need_them(backend):
    # One kernel serves all: `which` says what a row computes.
    arms = " ".join(f"when {k} then {text}" for k, text in enumerate(FAULTS))
    texts = [f"case which {arms} else 'none' end"]
    for which, (n, message) in enumerate(FAULTS.values()):
        table = pa.table({"s": ["abc", "abc"], "n": [2, n], "which": [which, which]})
        with pytest.raises(DataError, match=message):
            derived(table, texts, backend)
        table = table.set_column(2, "which", [[-1, -1]])
        assert derived(table, texts, backend)[0].to_pylist() == ["none", "none"]


def test_an_untaken_branch_takes_no_memory(backend):
    table = pa.table({"s": ["ab"] * 5000, "n": [2, *[2**28] * 4999]})
    texts = ["case when n < 9 then repeat(s, n) end", "if(n > 9, s, lpad(s, n + 1, '0'))"]
    repeated, padded = (column.to_pylist() for column in derived(table, texts, backend))
    assert (repeated, padded) == (["abab", *[None] * 4999], ["0ab", *["ab"] * 4999])


def test_scratch_is_bounded_by_running_rows_in_batches(device, monkeypatch):
    table = pa.table({"s": ["é", None, "ab"] * 300, "n": [*range(30)] * 29 + [3000] + [1] * 29})
    texts = ["upper(repeat(s, n)) || s", "length(repeat(s, n))", "repeat(s, n) > 'b'"]
    launches, run = [], launch._Launcher.run

    def recording(self, first, rows, room):
        launches.append((rows, room))
        return run(self, first, rows, room)

    monkeypatch.setattr(launch._Launcher, "run", recording)
    expected = duck(f"select {', '.join(texts)} from t", t=table).columns
    monkeypatch.setattr(launch, "SCRATCH_SHARE", device.total_memory // 10_000)
    monkeypatch.setattr(offsets, "MAX_SMALL_OFFSET", 5000)  # so that some batches need large ones
    found = evaluate(program_of(texts, table), Table.from_arrow(device, table))
    assert [c.to_arrow().to_pylist() for c in found] == [c.to_pylist() for c in expected]
    assert found[0].type == pa.large_string()
    assert all(room <= 10_001 or rows == 1 for rows, room in launches)
    assert 5 < len(launches) < 100


def test_like_on_binary_takes_a_prefix(backend):
    table = pa.table({"raw": [b"a\xff", b"\xffa", None]})
    program = condition_program("raw like 'a%'", table.schema)
    kept = filter_rows(program, Table.from_arrow(device_for(backend), table))
    assert kept.to_arrow()["raw"].to_pylist() == [b"a\xff"]


@pytest.mark.parametrize(
    "condition", ["s like 'b%'", "starts_with(s, 'b')", "s ^@ 'b'", "s like 'b_%z'", "s like 'bb'"]
)
def test_a_literal_prefix_prunes(condition):
    lows, highs, no = pa.array(["a", "ba", "c"]), pa.array(["az", "bz", "d"]), np.zeros(3, bool)
    statistics = {"s": Statistics(np.arange(3), lows, highs, no, ~no, no)}
    program = condition_program(condition, pa.schema({"s": pa.string()}))
    assert possible_zones([program], statistics)[1].tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("length(i)", "text is needed, not int64"),
        ("lower(raw)", "text is needed, not binary"),
        ("raw like '%a'", "text is needed, not binary"),
        ("left(s, 1.5)", "an integer is needed"),
        ("left(s, part)", "an integer is needed, not string"),
        ("left(s)", "cannot take 1 argument"),
        ("substring(s)", "cannot take 1 argument"),
        ("substring(s, 1, 2, 3)", "cannot take 4 arguments"),
        ("position('a', s, 2)", "cannot take 3 arguments"),
        ("s like 'a!' escape '!'", "ends with its escape character"),
        ("s like 'a' escape 'ab'", "ESCAPE takes one character"),
        ("s like pattern escape 'é'", "ESCAPE takes an ASCII character"),
        ("like_escape(s, 'a', part)", "ESCAPE takes one character, in quotes"),
        ("regexp_replace(s, 'a', 'b')", "(?i)regexp_replace.*regular expressions are not"),
        ("s ~ 'a'", "regular expressions are not supported"),
        ("s similar to 'a'", "regular expressions are not supported"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(UsageError, match=message):
        program_of([text], text_cases.table())


def test_nvrtc_compiles_every_operation():
    table = text_cases.table()
    program = program_of(ONE_OF_EACH, table)
    stored = [table.schema.field(name).type for name in program.columns]
    source = codegen.source(program, [getattr(kind, "value_type", kind) for kind in stored])
    assert_compiles(source, views.OPTIONS)
