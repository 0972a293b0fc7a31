"""Seeded random queries over the flights tables. Each has one right answer."""

import collections
import re
from typing import NamedTuple

from support.random_expressions import (
    DOMAIN_OF,
    KEYS,
    RandomExpressions,
    Term,
    flights_tables,
)

MOST_PAIRS = 30_000  # of rows, that a join may have to consider
JOINS = ("join", "inner join", "left join", "left outer join", "right join", "full join")


class Query(NamedTuple):
    text: str
    params: dict
    is_ordered: bool


class Relation(NamedTuple):
    """A table or a SELECT. Its columns are bare names, and `key` tells its rows apart, if set."""

    sql: str
    columns: list
    rows: int
    key: list | None = None
    is_ordered: bool = False


class Source(NamedTuple):
    """A FROM clause. `star` has the bare names that `*` gives, and `where` its commas' links."""

    sql: str
    scope: list
    star: list
    rows: int
    key: list | None
    where: tuple = ()


def random_query(seed):
    return RandomQueries(seed).query()


def listed(terms):
    return ", ".join(term.sql for term in terms)


def clause(word, conditions):
    return f" {word} {' and '.join(conditions)}" if conditions else ""


class RandomQueries(RandomExpressions):
    """`depth` is how many more levels of SELECT may come, and `outer` the scope around one."""

    def __init__(self, seed):
        super().__init__(seed)
        self.tables = {}
        for name, table in flights_tables().items():
            columns = [Term(column, DOMAIN_OF[column]) for column in table.column_names]
            self.tables[name] = Relation(name, columns, len(table), [KEYS[name]])
        self.pool = [*self.tables.values(), self.tables["flights"]]
        self.around = []  # what a SELECT in a subquery's FROM may use of the outer query

    def query(self):
        shared = []
        for _ in range(self.pick(0, 0, 0, 0, 1, 1, 2)):
            body, name = self.relation(self.pick(0, 0, 1)), self.name("w")
            shared.append(f"{name} as ({body.sql})")
            self.pool += [body._replace(sql=name)] * 8
        body = self.relation(self.pick(0, 1, 1, 1, 2), may_order=0.4)
        text = f"with {', '.join(shared)} {body.sql}" if shared else body.sql
        params = {name: self.params[name] for name in re.findall(r"\$(\w+)", text)}
        return Query(text, params, body.is_ordered)

    def relation(self, depth, may_order=0.15):
        found, hidden = self.select(depth)
        for _ in range(self.pick(*[0] * 12, 1, 1, 2)):
            other, word = self.shaped(depth - 1, found.columns), self.pick("union", "union all")
            key = [term.sql for term in found.columns] if word == "union" else None
            sql, hidden = f"{found.sql} {word} {other.sql}", []
            found = Relation(sql, found.columns, found.rows + other.rows, key)
        if not self.chance(may_order):
            return found
        # Rows that tie on all columns are the same, so their order cannot show.
        names = [self.pick(term.sql, str(k)) for k, term in enumerate(found.columns, 1)]
        terms = [self.value(hidden).sql] if hidden and self.chance(0.3) else []
        sql = f"{found.sql} order by {self.order(terms + self.random.sample(names, len(names)))}"
        if self.chance(0.6):
            sql += f" limit {self.pick(0, *[1, 3, 10, 40, 100] * 4)}"
        if self.chance(0.2):
            sql += f" offset {self.pick(1, 2, 7)}"
        return found._replace(sql=sql, is_ordered=True)

    def shaped(self, depth, columns):
        """A SELECT whose columns have the domains of these."""
        for _ in range(5):
            source = self.source(depth)
            if any(term.domain == columns[0].domain for term in source.scope):
                break
        items = ", ".join(self.column(source.scope, term.domain) for term in columns)
        return Relation(f"select {items}{self.rest(source, depth)}", columns, source.rows)

    def select(self, depth):
        """With the terms that its ORDER BY may use beside its columns."""
        source = self.source(depth)
        rest, scope, key, rows = self.rest(source, depth), source.scope, source.key, source.rows
        names = collections.Counter(term.sql for term in source.star)
        if max(names.values()) == 1 and self.chance(0.15):
            return self.starred(source, rest), scope
        once = {name for name, count in names.items() if count == 1}
        bare = [Term(name, t.domain) for t in scope if (name := t.sql.split(".")[-1]) in once]
        usable = bare if bare and self.chance(0.3) else scope
        if is_grouped := self.chance(0.4):
            items, aliases, grouping, key = self.grouped(usable, depth)
            rest, usable, rows = rest + grouping, items, rows // 2 + 1 if key else 1
        else:
            items = [self.value(usable) for _ in range(self.random.randint(1, 4))]
            aliases = [self.name("c") for _ in items]
        added = []
        if depth > 0 and not is_grouped and self.chance(0.25):
            added.append(self.selected_subquery(scope, depth - 1))
        if has_window := "group by all" not in rest and self.chance(0.2):
            added += [self.window(usable, key) for _ in range(self.pick(1, 1, 2))]
        items, aliases = items + added, aliases + [self.name("c") for _ in added]
        if has_window and self.chance(0.5):
            named, other = Term(aliases[-1], items[-1].domain), self.window(usable, key)
            rest += f" qualify {self.test([self.pick(named, other)])}"
        distinct = "distinct " if self.chance(0.15) else ""
        spelt = ", ".join(f"{t.sql} as {name}" for t, name in zip(items, aliases, strict=True))
        columns = [Term(name, term.domain) for term, name in zip(items, aliases, strict=True)]
        key = aliases if distinct or is_grouped else None
        found = Relation(f"select {distinct}{spelt}{rest}", columns, rows, key)
        return found, [] if distinct or is_grouped else scope

    def starred(self, source, rest):
        columns, star = source.star, "*"
        if len(columns) > 2 and self.chance(0.7):
            excluded = self.some(columns, len(columns) - 1)
            columns = [term for term in columns if term not in excluded]
            star += f" exclude ({listed(excluded)})"
        if self.chance(0.5):
            replaced = self.pick(*columns)
            alike = [term for term in source.scope if term.domain == replaced.domain]
            star += f" replace ({self.value(alike).sql} as {replaced.sql})"
        return Relation(f"select {star}{rest}", columns, source.rows)

    def grouped(self, scope, depth):
        """Its items, their aliases, its GROUP BY and HAVING, and its keys."""
        keys = [self.value(scope) for _ in range(self.pick(0, 1, 1, 1, 2, 2))]
        items = keys + [self.aggregate(scope) for _ in range(self.pick(bool(not keys), 1, 2, 3))]
        aliases, sql = [self.name("c") for _ in items], ""
        if keys:
            spelt = [self.pick(key.sql, aliases[k], str(k + 1)) for k, key in enumerate(keys)]
            sql = f" group by {'all' if self.chance(0.2) else ', '.join(spelt)}"
        if self.chance(0.35):
            # A subquery reaches a group only through a key that is a qualified column.
            plain = [key for key in keys if re.fullmatch(r"\w+\.\w+", key.sql)]
            tested = self.aggregate(scope)
            if depth > 0 and self.chance(0.5):
                sql += f" having {self.subquery_test([tested], plain, depth - 1)}"
            else:
                named = Term(aliases[-1], items[-1].domain)
                sql += f" having {self.test([tested, tested, named, *plain])}"
        return items, aliases, sql, [key.sql for key in keys]

    def rest(self, source, depth, outer=()):
        """FROM and WHERE."""
        conditions = list(source.where)
        if outer:
            conditions += self.links(source.scope, outer)
        elif self.around and self.chance(0.5):
            conditions += self.links(source.scope, self.around)
        for _ in range(self.pick(0, 0, 1, 1, 2) if not outer else depth > 0):
            conditions.append(self.condition(source.scope, depth, outer))
        return f" from {source.sql}{clause('where', conditions)}"

    def condition(self, scope, depth, outer):
        if depth > 0 and self.chance(0.65):
            reachable = [*scope, *outer] if self.chance(0.3) else scope
            found = self.subquery_test(scope, reachable, depth - 1)
        else:
            found = self.test(scope)
        if self.chance(0.2):
            found = f"({found} or {self.condition(scope, depth, outer)})"
        return f"not ({found})" if self.chance(0.08) else found

    def inner(self, outer, depth):
        """The scope of a subquery, and its FROM and WHERE."""
        outer = [term for term in outer if "." in term.sql] if self.chance(0.7) else []
        before, self.around = self.around, outer
        source = self.source(depth + self.chance(0.5), self.pick(0, 0, 0, 1), most_rows=1000)
        self.around = before
        return source.scope, self.rest(source, depth, outer)

    def subquery_test(self, tested, outer, depth):
        maybe, form = self.pick("", "not "), self.pick("exists", "in", "scalar")
        if form == "scalar":
            sql, domain = self.scalar(outer, depth)
            left = self.column(tested, "number" if domain == "mean" else domain)
            return f"{left} {self.comparison()} {sql}"
        scope, rest = self.inner(outer, depth)
        if form == "exists" or not (pair := self.pair(tested, scope)):
            return f"{maybe}exists (select {self.pick('*', '1')}{rest})"
        left, right = pair
        if self.chance(0.15):
            rest += f" group by {right.sql} having {self.test([self.aggregate(scope)])}"
        return f"{left.sql} {maybe}in (select {right.sql}{rest})"

    def scalar(self, outer, depth):
        table = self.pick(*self.tables.values())
        fitting = [t for t in outer if t.domain == DOMAIN_OF[table.key[0]] and "." in t.sql]
        if fitting and self.chance(0.25):
            alias, (name, domain) = self.name("t"), self.pick(*table.columns)
            lookup = f"{alias}.{table.key[0]} = {self.pick(*fitting).sql}"
            return Term(f"(select {alias}.{name} from {table.sql} {alias} where {lookup})", domain)
        scope, rest = self.inner(outer, depth)
        if self.chance(0.1):
            sql, domain = self.pick(*scope)
            return Term(f"(select {sql}{rest} order by {self.order([sql])} limit 1)", domain)
        sql, domain = Term("count(*)", "small") if self.chance(0.2) else self.aggregate(scope)
        return Term(f"(select {self.value([Term(sql, domain)]).sql}{rest})", domain)

    def selected_subquery(self, scope, depth):
        if self.chance(0.6):
            return self.scalar(scope, depth)
        test = self.subquery_test(scope, scope, depth)
        return Term(f"cast(({test}) as bigint)", "small")

    def table(self, depth, most_rows):
        found = self.pick(*self.pool)
        if depth > 0 and self.chance(0.25):
            found = self.relation(depth - 1)
            found = found._replace(sql=f"({found.sql})")
        if found.rows > most_rows:
            found = self.tables["airlines"]
        alias = self.name("t")
        scope = [Term(f"{alias}.{name}", domain) for name, domain in found.columns]
        key = found.key and [f"{alias}.{name}" for name in found.key]
        sql = f"{found.sql} {self.pick('', 'as ')}{alias}"
        return Source(sql, scope, found.columns, found.rows, key)

    def source(self, depth, joins=None, most_rows=MOST_PAIRS):
        found = self.table(depth, most_rows)
        for _ in range(self.pick(0, 0, 0, 1, 1, 1, 2, 3) if joins is None else joins):
            if found.rows * 5 < MOST_PAIRS:
                found = self.joined(found, self.table(depth, MOST_PAIRS // found.rows))
        return found

    def joined(self, left, right):
        names = collections.Counter(term.sql for term in left.star)
        shared = [term for term in right.star if term.sql in names]
        # A comma binds less tightly than JOIN, so only commas follow one.
        word = "," if left.where else self.pick(*JOINS, ",", ",", "cross", "semi", "anti")
        if not left.where and not self.pair(left.scope, right.scope) and self.chance(0.8):
            return left
        # The bare name that USING has left is ambiguous beside another column of that name.
        distinct = [term for term in left.scope if term not in shared]
        linked = [term for term in distinct if word != "," or "." in term.sql]
        links, merged = self.links(linked, right.scope), []
        if word != "," and self.chance(0.04):
            side = self.pick(distinct, right.scope)
            links.append(self.subquery_test(side, [], 0))
        if word == "cross":
            sql = f"{left.sql} cross join {right.sql}"
        elif word == ",":
            sql = f"{left.sql}, {right.sql}"
        elif word in ("semi", "anti"):
            return left._replace(sql=f"{left.sql} {word} join {right.sql}{clause('on', links)}")
        elif shared and all(names[term.sql] == 1 for term in shared) and self.chance(0.5):
            merged = shared if self.chance(0.3) else self.some(shared, 2)
            sql = f"{left.sql} {word} {right.sql} using ({listed(merged)})"
            if merged is shared:
                sql = f"{left.sql} natural {word} {right.sql}"
        else:
            sql = f"{left.sql} {word} {right.sql}{clause('on', links)}"
        scope = distinct + right.scope + merged
        star = left.star + [term for term in right.star if term not in merged]
        # In a full join, a row of nulls on one side cannot be told from the lack of a match.
        key = left.key + right.key if left.key and right.key and word != "full join" else None
        rows = max(left.rows * right.rows // (1 if word == "cross" else 3), left.rows, right.rows)
        return Source(sql, scope, star, rows, key, (*left.where, *links) if word == "," else ())
