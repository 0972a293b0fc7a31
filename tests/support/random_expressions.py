"""Samples of the flights tables, and random expressions over their columns."""

import datetime
import functools
import itertools
import random
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailrace.pipeline.cli import example_data

# The columns of one domain have values in common, so comparing or joining them makes sense.
DOMAINS = {
    "small": "day hour engines tz",
    "number": "id dep_delay arr_delay seats built alt wind_dir",
    "price": "temp",
    "real": "wind_speed lat",
    "carrier": "carrier",
    "plane": "tailnum",
    "airport": "origin dest faa",
    "text": "name manufacturer",
    "date": "flown",
}
DOMAIN_OF = {name: domain for domain, names in DOMAINS.items() for name in names.split()}
EXACT, TEXTS = ("small", "number", "price"), ("carrier", "plane", "airport", "text")
# Each is unique, and never null.
KEYS = {"flights": "id", "planes": "tailnum", "airports": "faa", "airlines": "carrier"}
KEYS |= {"weather": "id"}


@functools.cache
def flights_tables():
    """Most keys match, and some on each side do not. Other columns have nulls."""
    rng = np.random.default_rng(0)

    def read(name):
        options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
        return pyarrow.csv.read_csv(example_data.flights_file(name), convert_options=options)

    def sample(table, rows):
        return table.take(np.sort(rng.choice(len(table), rows, replace=False)))

    def first_days(table, rows):
        table = sample(table.filter((pc.field("month") == 1) & (pc.field("day") <= 6)), rows)
        table = table.append_column("flown", table["time_hour"].cast(pa.date32()))
        return table.append_column("id", [np.arange(rows)])

    def referred_to(table, key, values, rows):
        is_used = pc.field(key).isin(values)
        parts = sample(table.filter(is_used), rows), sample(table.filter(~is_used), rows // 5)
        return pa.concat_tables(parts).sort_by(key)

    def spoilt(name, table, names):
        columns = {column: table[column] for column in names.split()}
        for column, values in columns.items():
            if DOMAIN_OF[column] == "real":  # sums of quarters are exact in any order
                values = pc.divide(pc.round(pc.multiply(values, 4)), 4)
            if DOMAIN_OF[column] == "price":
                values = values.cast(pa.decimal128(7, 2))
            is_null = rng.random(len(table)) < (0 if column == KEYS[name] else 0.08)
            columns[column] = pc.if_else(is_null, None, values)
        return pa.table(columns)

    flights, weather = (
        first_days(example_data.flights(), 240),
        first_days(example_data.weather(), 90),
    )
    planes = referred_to(read("planes.csv"), "tailnum", flights["tailnum"], 100)
    places = pa.chunked_array(flights["origin"].chunks + flights["dest"].chunks)
    airports = referred_to(read("airports.csv"), "faa", places, 45)
    tables = {
        "flights": (flights, "id flown day hour carrier tailnum origin dest dep_delay arr_delay"),
        "planes": (
            planes.rename_columns({"year": "built"}),
            "tailnum built manufacturer engines seats",
        ),
        "airports": (airports, "faa name lat alt tz"),
        "airlines": (sample(read("airlines.csv"), 13), "carrier name"),
        "weather": (weather, "id origin flown day hour temp wind_dir wind_speed"),
    }
    return {name: spoilt(name, *table) for name, table in tables.items()}


@functools.cache
def values_of(domain, column):
    """Those of a table's column, or for anything else those of its domain."""
    if domain == "mean":
        return [0, 2, 10, 100]
    names = [column] if DOMAIN_OF.get(column) == domain else DOMAINS[domain].split()
    tables = flights_tables().values()
    columns = (table[name] for table in tables for name in names if name in table.column_names)
    return [value for column in columns for value in column.drop_null().to_pylist()]


class Term(NamedTuple):
    """A column or an expression. An average has the domain "mean", which is never summed."""

    sql: str
    domain: str


def overlap(*terms):
    """The share of values that two terms have in common, as far as their names tell."""
    left, right = (set(values_of(domain, sql.split(".")[-1])) for sql, domain in terms)
    return len(left & right) / len(left | right)


class RandomExpressions:
    """A scope is a list of the terms that an expression may use. None of these can overflow."""

    def __init__(self, seed):
        self.random, self.params, self._numbers = random.Random(seed), {}, itertools.count(1)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, choices, most):
        return self.random.sample(choices, self.random.randint(1, min(most, len(choices))))

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def comparison(self):
        return self.pick("=", "<>", "<", "<=", ">", ">=")

    def literal(self, domain, beside=""):
        return self.spelt(self.pick(*values_of(domain, beside.split(".")[-1])))

    def spelt(self, value):
        if self.chance(0.08):
            self.params[name := self.name("p")] = value
            return f"${name}"
        if isinstance(value, str | datetime.date):
            quoted = "'{}'".format(str(value).replace("'", "''"))
            return quoted if isinstance(value, str) else f"date {quoted}"
        return f"{value}" if isinstance(value, int | Decimal) else f"{value:e}"

    def column(self, scope, domain):
        """Or a literal, if the scope has nothing of that domain."""
        fitting = [term.sql for term in scope if term.domain == domain]
        return self.pick(*fitting) if fitting else self.literal(domain)

    def value(self, scope):
        sql, domain = term = self.pick(*scope)
        if self.chance(0.7):
            return term
        other = self.pick(self.column(scope, domain), self.literal(domain, sql))
        forms = [f"coalesce({sql}, {other})", f"nullif({sql}, {self.literal(domain, sql)})"]
        forms += [f"case when {self.test(scope)} then {sql} else {other} end"]
        forms += [f"coalesce({sql}, {self.literal(domain, sql)})"]
        if domain in EXACT:
            forms += [f"({sql} + {other})", f"({sql} - 1)", f"abs({sql})", f"({sql} * 2)"]
        if domain in TEXTS:
            forms += [f"upper({sql})", f"substring({sql}, 1, 3)"]
        return Term(self.pick(*forms), domain)

    def test(self, scope):
        """A condition without AND, OR or a subquery."""
        sql, domain = self.pick(*scope)
        values = self.random.choices(values_of(domain, sql.split(".")[-1]), k=2)
        (first, second), maybe = map(self.spelt, sorted(values)), self.pick("", "not ")
        forms = [f"{sql} {self.comparison()} {first}"] * 3
        forms += [f"{sql} is {maybe}null", f"{sql} is not null"]
        others = [term for term in scope if term.sql != sql]
        forms += [f"{sql} {maybe}in ({first}, {second}{self.pick('', '', '', ', null')})"]
        forms += [f"{sql} {maybe}between {first} and {second}"]
        forms += [f"{sql} {self.comparison()} {self.column(others, domain)}"]
        forms += [f"coalesce({sql}, {first}) {self.comparison()} {second}"]
        if domain in TEXTS:
            forms += [f"{sql} {maybe}like '{self.pick('%A%', 'N1%', '%r_', 'E%')}'"]
        return self.pick(*forms)

    def pair(self, left, right):
        """A term of each scope, most often two that share many values; or None."""
        pairs = [(a, b) for a in left for b in right if a.domain == b.domain]
        weights = [0.01 + overlap(*pair) for pair in pairs]
        return self.random.choices(pairs, weights)[0] if pairs else None

    def link(self, left, right, operator):
        """A comparison of a term of each scope, or None if they have no domain in common."""
        if not (pair := self.pair(left, right)):
            return None
        sides = [self.pick(term, self.value([term])).sql for term in pair]
        return f" {operator} ".join(self.random.sample(sides, 2))

    def links(self, left, right):
        """The conditions of a join, or of a correlated subquery."""
        equal = [self.pick(*["="] * 9, "is not distinct from")]
        unequal = [self.pick("<>", "<", "<=", ">", ">=")]
        operators = self.pick(*[equal] * 5, equal * 2, equal + unequal, equal + unequal, unequal)
        found = [link for operator in operators if (link := self.link(left, right, operator))]
        if found and self.chance(0.05):
            found[0] = f"({found[0]} or {self.test(left + right)})"
        elif found and self.chance(0.05):
            either = (f"{found[0]} and {self.test(left)} and {self.test(right)}" for _ in range(2))
            found[0] = f"({' or '.join(either)})"
        found += [self.test(side) for side in (left, right) if self.chance(0.2)]
        return found or [self.test(left + right)]

    def aggregate(self, scope, over=""):
        sql, domain = self.value(scope)
        calls = [("count(*)", "small"), (f"count({sql})", "small")]
        calls += [(f"min({sql})", domain), (f"max({sql})", domain)]
        if not over:
            calls += [(f"count(distinct {sql})", "small")]
        if domain in (*EXACT, "real"):
            calls += [(f"sum({sql})", domain), (f"avg({sql})", "mean")] * 2
        call, domain = self.pick(*calls)
        if not over and self.chance(0.08):
            call += f" filter (where {self.test(scope)})"
        return Term(call + over, domain)

    def order(self, texts):
        directions, nulls = ("", "", " desc"), ("", "", "", " nulls first", " nulls last")
        return ", ".join(text + self.pick(*directions) + self.pick(*nulls) for text in texts)

    def window(self, scope, key):
        """`key` tells all rows apart. Without one, only functions that treat ties alike come."""
        parts = ", ".join(term.sql for term in self.some(scope, 2))
        partition = f"partition by {parts} " if self.chance(0.75) else ""
        terms = [term.sql for term in self.some(scope, 2)]
        with_ties = f" over ({partition}order by {self.order(terms)})"
        choices = [
            Term(self.pick("rank()", "rank()", "dense_rank()") + with_ties, "small"),
            self.aggregate(scope, self.pick(with_ties, f" over ({partition.strip()})")),
        ]
        if key:
            total = f" over ({partition}order by {self.order(dict.fromkeys(terms + key))}"
            sql, domain = self.value(scope)
            rest = self.pick("", "", ", 2", f", 1, {self.literal(domain)}")
            frame = self.pick("unbounded preceding", "between 2 preceding and current row")
            choices += [Term(f"row_number(){total})", "small")]
            choices += [Term(f"{self.pick('lag', 'lead')}({sql}{rest}){total})", domain)]
            choices += [self.aggregate(scope, f"{total} rows {frame})")]
        return self.pick(*choices)
