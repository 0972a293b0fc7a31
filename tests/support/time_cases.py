"""SQL that uses each operation on time, for the walk of the table of operations."""

import functools

import numpy as np
import pyarrow as pa

ROWS = 400
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@functools.cache
def table(first_year=1900, last_year=2040):
    """Most values lie near the end of a year, a month, a day or a second."""
    rng = np.random.default_rng(0)

    def often(share, these, others):
        return np.where(rng.random(ROWS) < share, these, others)

    def between(low, high):
        return rng.integers(low, high, ROWS)

    def column(counts, kind):
        return pa.array(counts.astype(f"i{kind.byte_width}"), mask=rng.random(ROWS) < 0.1).view(
            kind
        )

    def days(first=first_year, last=last_year):
        months = between(12 * (first - 1970), 12 * (last - 1970))
        starts = often(0.3, months // 12 * 12, months).view("M8[M]").astype("M8[D]").view("i8")
        return starts + often(0.6, between(-3, 3), between(0, 30))

    def stamps(unit, zone=None):
        parts = PER_SECOND[unit]
        seconds = 86_400 * (days(1900, 2040) if unit == "ns" else days())
        seconds += often(0.4, between(-1, 2), between(0, 86_400))
        fractions = often(0.5, rng.choice([0, parts - 1, parts // 2], ROWS), between(0, parts))
        return column(seconds * parts + fractions, pa.timestamp(unit, zone))

    return pa.table(
        {
            "d": column(days(), pa.date32()),
            "d64": column(days() * 86_400_000, pa.date64()),
            "ts": stamps("us"),
            "sec": stamps("s"),
            "milli": stamps("ms"),
            "nano": stamps("ns"),
            "utc": stamps("us", "UTC"),
            "tokyo": stamps("ms", "Asia/Tokyo"),
            "clock": column(between(0, 86_400 * 10**6), pa.time64("us")),
            "clock32": column(between(0, 86_400), pa.time32("s")),
            "span": column(between(-(10**12), 10**12), pa.duration("us")),
            "short": column(between(-8 * 10**13, 8 * 10**13), pa.duration("ns")),
            "n": column(between(-50, 50), pa.int32()),
            "x": often(0.5, rng.normal(0, 50, ROWS), between(-(10**7), 10**7) / 2e6),
            "s": stamps("us").cast(pa.string()),
        }
    )


# Operations that share their SQL share a kernel too.
_CALENDAR = [
    "strftime(date_trunc('week', utc at time zone 'America/New_York') + interval (n) month, '%c')",
    "(date_trunc('month', ts) at time zone 'Australia/Lord_Howe')::varchar",
]
_MADE = ["make_timestamp(1970 + n, abs(n) % 12 + 1, 28, abs(n) % 24, abs(n), hour(short) + 23.5)"]
_READ = ["epoch_us(s::timestamp) - epoch_us(strptime(s, '%Y-%m-%d %H:%M:%S.%f')) + year(s::date)"]
VALUES = {
    **dict.fromkeys(
        ("time_sum", "time_within", "calendar", "zone_offset", "write_time"), _CALENDAR
    ),
    **dict.fromkeys(("make_date", "make_time", "time_under_a_day"), _MADE),
    **dict.fromkeys(("read_time", "read_format", "time_supported", "time_matched"), _READ),
}
CONDITIONS = {
    "time_sum": "date '1969-12-01' - to_days(n) < '1969-10-07'",
    "calendar": "year(date '1969-02-20' + to_weeks(n)) = 1969",
    "zone_offset": "(epoch_ms(0) + to_days(n)) at time zone 'Asia/Tokyo' > '1970-02-25'",
}
