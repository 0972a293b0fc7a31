"""Jobs that are built twice: as a data set, and as SQL for the same rows in the same order."""

import numpy as np
import pyarrow as pa
from support.sql import duck


class Twin:
    """`expected` is DuckDB's result for the steps so far."""

    def __init__(self, dataset, expected):
        self.dataset, self.expected = dataset, expected

    @classmethod
    def of(cls, scan, table, **options):
        return cls(scan(table, **options), table)

    def check(self):
        found = self.dataset.to_arrow()
        assert found.column_names == self.expected.column_names, self.dataset
        assert found.schema == self.dataset.schema
        assert repr(found.to_pylist()) == repr(self.expected.to_pylist()), self.dataset
        return found

    def then(self, dataset, query, **others):
        """In the query, `t` has the rows so far. Every table has their numbers, as `_place`."""
        tables = {"t": self.expected, **others}
        numbered = {
            name: table.append_column("_place", [np.arange(len(table))])
            for name, table in tables.items()
        }
        found = duck(query, **numbered)
        return Twin(dataset, found.drop_columns({"_place"} & set(found.column_names)))

    def filter(self, text):
        return self.then(self.dataset.filter(text), f"from t where {text} order by _place")

    def derive(self, name, text):
        dataset = self.dataset.derive({name: text})
        return self.then(dataset, f"select *, {text} as {name} from t order by _place")

    def select(self, names):
        return Twin(self.dataset.select(names), self.expected.select(names))

    def sort(self, *terms):
        return self.then(self.dataset.sort(terms), f"from t order by {', '.join(terms)}, _place")

    def limit(self, n, offset=0):
        query = f"from t order by _place limit {n} offset {offset}"
        return self.then(self.dataset.limit(n, offset), query)

    def distinct(self, by=None, order=()):
        keys = ", ".join(by or map(quoted, self.expected.column_names))
        window = f"partition by {keys} order by {', '.join([*order, '_place'])}"
        query = f"from t qualify row_number() over ({window}) = 1 order by _place"
        return self.then(self.dataset.distinct(by, list(order) or None), query)

    def aggregate(self, by, **values):
        """`by` must name a column."""
        keys, calls = ", ".join(by), "".join(f", {text} as {name}" for name, text in values.items())
        dataset = self.dataset.aggregate(by, values)
        twin = self.then(dataset, f"select {keys}{calls} from t group by all order by {keys}")
        return Twin(dataset, twin.expected.cast(dataset.schema))

    def join(self, other, on, how="inner", condition=None, suffix="_right"):
        """`on` maps this side's names to the other's."""
        dataset = self.dataset.join(other.dataset, on, how, condition=condition, suffix=suffix)
        ours = self.expected.column_names
        names = {n: n + suffix if n in ours else n for n in other.expected.column_names}
        right = pa.table(other.expected.columns, list(names.values()))
        terms = [f"{quoted(a)} = {quoted(names[b])}" for a, b in on.items()]
        terms += [f"({condition})"] if condition else []
        is_filter = how in ("semi", "anti")
        added = [] if is_filter else [new for old, new in names.items() if on.get(old) != old]
        query = (
            f"select {', '.join(map(quoted, [*ours, *added]))} from t {how} join o "
            f"on {' and '.join(terms)} order by t._place{'' if is_filter else ', o._place'}"
        )
        return self.then(dataset, query, o=right)


def quoted(name):
    return f'"{name}"'
