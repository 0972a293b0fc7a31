"""Dates and times to and from text, against DuckDB."""

import random
import re

import pyarrow as pa
import pytest
from support import time_cases
from support.sql import duck
from support.time_checks import assert_as_duckdb, counts, program_of, values

from tailrace.kernels.compute.expressions import codegen
from tailrace.kernels.errors import DataError, UsageError

EVERY_SPECIFIER = (
    "%a %A %w %u %d %-d %b %h %B %m %-m %y %-y %Y %G %H %-H %I %-I %p %M %-M %S %-S %f %g %n "
    "%z %Z %j %-j %U %W %V %c %x %X %T %% é"
)
DATES = ["2020-02-29", "2021-02-29", "1969/7/9", "20 1 2", "-44-03-15", "0044-03-15 (BC)"]
DATES += ["000002262\\04\\12", "300000-01-01", "2020-01/02", "20200102", "epoch"]
CLOCKS = ["13:05", "1:2:3", "23:59:59.9995", "00:00:01.1234567891", "1:", "1:60", "24:00:01"]
SUFFIXES = ["", " ", "\t", "Z", "+02", "-0230", "+05:45:01", "+16", "+2", " UTC", "+02: utc", "x"]
CASTS = ["date", "time", "timestamp", "timestamptz", "timestamp_s", "timestamp_ms", "timestamp_ns"]
FORMATS = [
    *("%Y-%m-%d %H:%M:%S", "%d/%m/%y %I:%M %p", "%Y%m%d%H%M", "%a, %d %b %Y %T %z", "%-H%% é"),
    *("%A %B %-d, %Y", "%c.%f", "%x %X.%g", "%xT%X.%n%z", "%Y %j", "%Y %U %w", "%W %y"),
    *("%G-W%V-%u", "%G"),
]


def test_writing(backend):
    texts = [f"{x}::varchar" for x in ("d", "d64", "ts", "sec", "nano", "tokyo", "clock")]
    texts += [f"strftime({x}, '{EVERY_SPECIFIER}')" for x in ("d", "nano", "tokyo")]
    texts += ["strftime('%Y', milli)", "strftime(d, 'plain')", "strftime(d, null)", "'at ' || ts"]
    assert_as_duckdb(time_cases.table(), texts, backend)
    assert_as_duckdb(time_cases.table().slice(0, 0), texts, backend)


def spellings():
    clocks = [clock + suffix for clock in CLOCKS for suffix in SUFFIXES]
    stamps = [date + gap + clock for date in DATES for gap in (" ", "T", "") for clock in clocks]
    dates = [f"{before}{date}{after}" for date in DATES for before in ("", "  ") for after in " T"]
    return pa.table({"s": [*DATES, *dates, *clocks, *stamps, "", " " * 999, "日本", None]})


def test_casts_accept_what_duckdb_accepts(backend):
    texts = [f"try_cast(s as {kind})" for kind in CASTS]
    assert_as_duckdb(spellings(), texts, backend)
    assert_as_duckdb(spellings().slice(0, 0), texts, backend)


def test_literals_take_the_spellings_of_columns():
    texts = ["date '2020/1/2'", "time '1:2:3'", "timestamp_s '2020-1-2 1:2:3.5'", "d > '1969/7/9'"]
    texts += ["try_cast('2020-13-01' as date)", "strptime('1.2.69', '%d.%m.%y')", "date('20-1-2')"]
    assert_as_duckdb(time_cases.table(), texts, "cpu")


def damaged(text, rng):
    at, character = rng.randrange(len(text)), rng.choice("0139 -:+aé")
    ways = [text.upper(), text[:at], text[:at] + text[at + 1 :], text[:at] + character + text[at:]]
    return rng.choice([text, text[:at] + character + text[at + 1 :], *ways])


@pytest.mark.parametrize("format", FORMATS)
def test_formats_accept_what_duckdb_accepts(format, backend):
    written = duck(f"select strftime(utc, '{format}') from t", t=time_cases.table())[0]
    rng = random.Random(0)
    texts = [text and text.replace("+00", "-03:30") for text in written.to_pylist()]
    table = pa.table({"s": [*texts, *(damaged(text, rng) for text in texts if text), " Epoch"]})
    assert_as_duckdb(table, [f"try_strptime(s, '{format}')"], backend)


def test_the_first_format_that_matches_is_used():
    table = pa.table({"s": ["01/02/1969", "13/02/1969", "1969-02-13", "no", None]})
    assert_as_duckdb(table, ["try_strptime(s, ['%m/%d/%Y', '%d/%m/%Y', '%x'])"], "cpu")


def test_a_format_and_a_zone_are_no_part_of_the_source():
    def source(format, zone):
        text = f"strftime(strptime(s, '{format}') at time zone '{zone}', '{format}')"
        return codegen.source(program_of([text], time_cases.table()), [pa.string()])

    assert source("%Y", "CET") == source("%d */ %b", "Asia/Tokyo")


READINGS = ["a::date", "strptime(b, '%x')", "try_cast(c as timestamptz)", "try_cast(d as time)"]
READINGS += ["try_strptime(e, '%x %Z')"]


@pytest.mark.parametrize(
    ("column", "text", "problem"),
    [
        ("a", "2021-02-29", "cannot be read as date32"),
        ("b", "2021-02-28x", "cannot be read as timestamp"),
        ("a", "infinity", "not supported"),
        ("c", " -INF", "not supported"),
        ("c", "2020-01-02 03:04:05 CET", "not supported"),
        ("d", "24:00:00", "not supported"),
        ("e", "infinity", "not supported"),
        ("e", "2020-01-02 Europe/Paris", "not supported"),
    ],
)
def test_text_that_duckdb_reads_is_never_a_null(column, text, problem, backend):
    good = {"a": "1970-1-2", "b": "1970-1-2", "c": "no", "d": "no", "e": "1970-1-1 UTC"}
    found = values(pa.table({name: [x] for name, x in good.items()}), READINGS, backend)
    assert [counts(x)[0] for x in found] == [1, 86_400 * 10**6, None, None, 0]
    table = pa.table({name: [x, text if name == column else None] for name, x in good.items()})
    quoted = re.escape(READINGS["abcde".index(column)])
    with pytest.raises(DataError, match=f"`{quoted}` .*{problem}"):
        values(table, READINGS, backend)


def test_an_unsupported_literal_is_no_null_either():
    with pytest.raises(DataError, match="not supported"):
        values(time_cases.table(), ["try_cast('infinity' as date)"], "cpu")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("strftime(d, '%F')", "%F is no specifier"),
        ("strftime(d, '%-Y')", "%-Y is no specifier"),
        ("strftime(d, '100%')", "% is no specifier"),
        ("strftime(d, '')", "from 1 to 1,000 bytes"),
        (f"strftime(d, '{'x' * 1001}')", "from 1 to 1,000 bytes"),
        ("strftime(d, s)", "the format must be quoted text"),
        ("strftime(clock, '%H')", "a date or a timestamp is needed"),
        ("strptime(n, '%Y')", "text is needed"),
        ("strptime(s, '%Y %V')", "both %V and %Y"),
        ("strptime(s, '%j %m')", "both %j and %m"),
        ("date '2021-02-29'", "is not a value of date32"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals(text, problem):
    with pytest.raises(UsageError, match=re.escape(problem)):
        program_of([text], time_cases.table())
