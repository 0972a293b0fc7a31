"""Parts of dates and times, intervals and zones, against DuckDB and zoneinfo."""

import datetime
import importlib.resources
import importlib.util
import re
import zoneinfo

import numpy as np
import pyarrow as pa
import pytest
from support import time_cases
from support.nvrtc import assert_compiles
from support.sql import duck
from support.time_checks import assert_as_duckdb, counts, program_of, values

from tailrace.kernels.compute import views
from tailrace.kernels.compute.expressions import codegen
from tailrace.kernels.compute.expressions.binder import condition_program
from tailrace.kernels.compute.expressions.operations import times
from tailrace.kernels.compute.expressions.pruning import Statistics, possible_zones
from tailrace.kernels.errors import DataError, UsageError

CLOCK = ["hour", "minute", "second", "millisecond", "microsecond"]
UNITS = ["millennium", "century", "decade", "year", "quarter", "month", "week", "day", *CLOCK]
PARTS = [
    *UNITS,
    "isoyear",
    "yearweek",
    "dayofweek",
    "isodow",
    "dayofyear",
    "era",
    "epoch",
    "julian",
]
OTHERS = ["last_day", "days_in_month", "dayname", "monthname", "nanosecond", "epoch_us"]
INTERVALS = ["span", "short", "interval (n) month", "interval '1 year -2 days 03:00'"]


def for_instants(*columns):
    forms = [f"{name}($)" for name in (*PARTS, *OTHERS)]
    forms += [f"date_trunc('{unit}', $)" for unit in (*UNITS, "isoyear")]
    forms += [f"$ {sign} {interval}" for sign in "+-" for interval in INTERVALS]
    forms += ["extract(year from $)", "extract(dow from $)", "date_part('DOY', $)", "$ - ts"]
    return [form.replace("$", column) for form in forms for column in columns]


def for_pairs(*pairs):
    calls = [f"{name}('{unit}', " for name in ("date_diff", "date_sub") for unit in UNITS]
    return [f"{call}{pair})" for call in calls for pair in pairs]


ASSORTED = [
    *(f"{part}({x})" for part in (*CLOCK, "epoch", "epoch_ms") for x in ("clock", "short")),
    *("day(ts - sec)", "hour(ts - sec)", "epoch(ts - sec)", "(ts - sec) / 7", "minute(span)"),
    *("date_trunc('minute', span)", "-span"),
    *("d + clock", "clock32 + span", "clock - interval (n) month", "span * n", "x * span"),
    *("epoch_ms(ts)", "epoch_ms(n)", "epoch_ns(nano)", "to_timestamp(x)", "to_seconds(x)"),
    *("make_date(n)", "make_timestamp(n)", "make_date(n * 50, abs(n) % 12 + 1, 28)"),
    *("make_time(abs(n) % 24, abs(n), abs(x) % 60)", "ts::time", "nano::time", "date(tokyo)"),
    *("interval (x) minute", "ts + n * interval 1 hour", "d64 + n", "ts + '1 day'"),
    *("date_add(d, to_years(n) - to_days(n))", "ts - -interval 1 month", "to_weeks(n) + span"),
    *("ts - sec > interval 90 month", "ts - sec between -interval 900 day and '2000 days'"),
    *("utc + (to_months(n) + (ts - sec))", "date_diff('minute', clock, clock32)"),
    *("date_diff('day', '2020-01-01', d)", "timezone('America/Chicago', sec)", "year(null::date)"),
]


def test_functions_give_duckdbs_values_and_types(backend):
    texts = [*for_instants("ts"), *for_pairs("ts, sec")[:8], *ASSORTED]
    assert_as_duckdb(time_cases.table(), texts, backend)


def test_every_unit_and_zone_of_a_column():
    texts = for_instants("d", "d64", "sec", "milli", "nano", "utc", "tokyo")
    texts += for_pairs("d, d64", "nano, milli", "utc, tokyo", "ts, utc")
    assert_as_duckdb(time_cases.table(), texts, "cpu")


@pytest.mark.parametrize("years", [(-300, 300), (9_000, 250_000)])
def test_distant_years(years, backend):
    texts = [f"{part}({x})" for part in UNITS[:4] for x in ("d", "utc")]
    texts += [f"date_trunc('{unit}', {x})" for unit in ("century", "month") for x in ("ts", "utc")]
    texts += ["yearweek(d)", "date_diff('decade', utc, tokyo)", "date_diff('quarter', d, ts)"]
    texts += ["d::varchar", "utc::varchar", "strftime(ts, '%Y %y %G %j')", "d + to_months(n)"]
    assert_as_duckdb(time_cases.table(*years), texts, backend)


def test_spellings_of_an_interval():
    texts = ["3 day", "'3' month", "'1.5' day", "1.5 second", "(-3) weeks", "2 decade", "'3'"]
    texts += ["'1.5 days'", "'1.5 month'", "'-1.25 years'", "'1.5 quarter'", "'1.0000005 s'"]
    texts += ["'1 year 2 days'", "'@ 1d 2h 3m 4s 5ms 6us'", "'1 Mon 2 yrs ago'", "'-100:02'"]
    texts += ["'1 day 01:02:03.5'", "'1.9 us'", "'-1 day 2 hours'"]
    texts += ["'2.999 years'", "'-0.25 month'", "'1.33 quarter'"]
    texts = [f"ts + interval {text}" for text in texts] + ["ts - '2 months'::interval"]
    assert_as_duckdb(time_cases.table(), texts, "cpu")


@pytest.mark.parametrize(
    "zone", ["America/New_York", "Europe/Dublin", "Australia/Lord_Howe", "Pacific/Apia", "utc"]
)
def test_zones_in_both_directions(zone, backend):
    """Each quarter hour of days with gaps and repeats, and years beyond the listed changes."""
    days = ["2011-03-13", "2011-03-27", "2011-04-02", "2011-10-01", "2011-10-30", "2011-11-06"]
    days += ["2011-12-30", "1000-06-01", "1969-10-26", "2411-03-13", "2811-11-06", "20411-03-13"]
    starts = np.array(days, "M8[us]")[:, None]
    local = pa.array((starts + np.arange(0, 2880, 15).astype("m8[m]")).ravel())
    table = pa.table({"ts": local, "utc": local.cast(pa.timestamp("us", "UTC"))})
    assert_as_duckdb(table, [f"ts at time zone '{zone}'", f"timezone('{zone}', utc)"], backend)


@pytest.mark.parametrize("zone", ["Africa/Cairo", "Asia/Gaza", "Asia/Manila"])
def test_irregular_zones_follow_zoneinfo(zone):
    seconds = np.random.default_rng(0).integers(-6 * 10**9, 5 * 10**9, 5000)
    table = pa.table({"utc": pa.array(seconds, pa.timestamp("s", "UTC"))})
    (found,) = values(table, [f"utc at time zone '{zone.lower()}'"], "cpu")
    with (importlib.resources.files("tzdata.zoneinfo") / zone).open("rb") as file:
        rules = zoneinfo.ZoneInfo.from_file(file)
    expected = [datetime.datetime.fromtimestamp(x, rules) for x in seconds.tolist()]
    assert found.to_pylist() == [x.replace(tzinfo=None) for x in expected]


def test_a_date_less_an_interval_is_one_literal():
    text = "d <= date '1998-12-01' - interval '90' day + interval 1 month"
    program = condition_program(text, time_cases.table().schema)
    (literal,) = (item for item in program.instructions if item.operation == "literal")
    assert literal.detail == np.datetime64("1998-10-02", "us").view("i8")


@pytest.mark.parametrize(
    "text",
    [
        "year(ts) = 1995",
        "year(utc) = 1995",
        "date_trunc('month', utc) = '1960-03-01'",
        "date_trunc('week', ts) < '1931-01-01'",
        "ts + interval 400 day between '1969-01-01' and '1971-01-01'",
        "ts::date + interval 1 month > '2020-01-31'",
        "epoch_ms(ts) < 0",
    ],
)
def test_filters_prune_all_zones_without_rows(text):
    days = pa.array(np.arange(-15_000, 20_000).astype("M8[D]")).cast(pa.timestamp("us"))
    table = pa.table({"ts": days, "utc": days.cast(pa.timestamp("us", "UTC"))})
    table = table.append_column("zone", [np.arange(len(days)) // 500])
    starts = np.arange(0, len(days), 500)
    no, yes = np.zeros(len(starts), bool), np.ones(len(starts), bool)
    statistics = {
        name: Statistics(
            starts, table[name].take(starts), table[name].take(starts + 499), no, yes, no
        )
        for name in ("ts", "utc")
    }
    _, is_possible = possible_zones([condition_program(text, table.schema)], statistics)
    zones = duck(f"select distinct zone from t where {text}", t=table)[0]
    assert set(np.flatnonzero(is_possible)) == set(zones.to_pylist())


def test_a_zone_that_spans_both_eras_is_not_pruned():
    ends = pa.array(np.array(["-0050", "0040"], "M8[us]")).cast(pa.timestamp("us", "UTC"))
    yes = np.ones(1, bool)
    statistics = {"utc": Statistics(np.zeros(1, np.int64), ends[:1], ends[1:], yes, yes, yes)}
    program = condition_program("year(utc) = 5", time_cases.table().schema)
    assert possible_zones([program], statistics)[1].all()


FAULTS = {
    "make_date(2021, 2, a)": (28, 29, "that make no date"),
    "make_date(b, 1, 1)": (1, -(2**63), "that make no date"),
    "make_time(c, 0, 0)": (23, 24, "that make no time of day"),
    "to_days(d)": (10**8, 2**63 - 1, "overflows duration"),
    "date '2000-01-01' + to_years(e)": (290_000, 300_000, "overflows timestamp"),
    "epoch_ns(make_date(f))": (100_000, 110_000, "overflows int64"),
    "to_timestamp(g)": (9 * 10**12, 10**13, "overflows timestamp"),
    "hour(h)": (-86_399, -86_400, "a day or more"),
}


@pytest.mark.parametrize("text", FAULTS)
def test_a_fault_names_its_expression(text, backend):
    def run(faulty):
        rows = [[good, bad if key == faulty else None] for key, (good, bad, _) in FAULTS.items()]
        columns = dict(zip("abcdefgh", rows, strict=True))
        columns["h"] = pa.array(columns["h"], pa.duration("s"))
        return values(pa.table(columns), list(FAULTS), backend)

    assert all(counts(column)[0] is not None for column in run(None))
    with pytest.raises(DataError, match=f"`{re.escape(text)}` .*{FAULTS[text][2]}"):
        run(text)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("interval 1 month", "an interval with months can only"),
        ("ts + 1.5 * interval 1 month", "an interval with months can only"),
        ("ts + interval '1 fortnight'", "'fortnight' is no part"),
        ("ts + interval '1 day, 2 hours'", "is not an interval"),
        ("ts + interval '9999999999 years 1 day'", "is too long"),
        ("ts + 1", "use an INTERVAL"),
        ("ts + ts", "does not work on timestamp"),
        ("year(clock)", "a time of day has no year"),
        ("month(span)", "a duration has no month"),
        ("hour(span + short)", "only a column or a difference"),
        ("year(n)", "a date, a time or a duration is needed"),
        ("extract(moon from d)", "is no part of a date"),
        ("date_trunc(s, d)", "the part must be quoted text"),
        ("date_trunc('era', d)", "era is no unit"),
        ("make_date(2020, 1)", "a year, a month and a day"),
        ("make_date(2020, 1, x)", "an integer is needed"),
        ("ts at time zone s", "the zone must be quoted text"),
        ("ts at time zone 'Mars/Olympus'", "'Mars/Olympus' is not in"),
        ("ts at time zone '../UTC'", "is not in"),
        ("ts at time zone 'America'", "is not in"),
        ("ts at time zone 'localtime'", "is not in"),
    ],
)
def test_refusals(text, problem):
    with pytest.raises(UsageError, match=re.escape(problem)):
        program_of([text], time_cases.table())


def test_nvrtc_compiles_every_operation():
    table = time_cases.table()
    program = program_of(sorted({texts[0] for texts in time_cases.VALUES.values()}), table)
    assert {item.operation for item in program.instructions} >= set(times.OPERATIONS)
    source = codegen.source(program, [table[name].type for name in program.columns])
    assert_compiles(source, views.OPTIONS)
