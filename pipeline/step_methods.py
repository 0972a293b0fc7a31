"""The methods of a data set that add a step, from their arguments to a job's options."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack

import numpy as np

from tailrace.kernels.columns.hints import SplineLike, TableLike
from tailrace.kernels.columns.table import Table
from tailrace.pipeline.job.hints import KernelKeywords


class StepMethods(ABC):
    """The steps of a data set. Each returns a new data set, and reads no rows."""

    @abstractmethod
    def _then(self, **given: object) -> Self:
        """Returns a data set with one more step, which is given as a job would give it."""

    def filter(self, condition: str) -> Self:
        """Keeps the rows in which a SQL condition is true.

        Parts of files whose statistics rule the condition out are not read.

        >>> tailrace.scan({"x": [1, 2, 3, None]}).filter("x > 1 AND x <> 3").head().to_pydict()
        {'x': [2]}
        """
        return self._then(filter=condition)

    def derive(self, values: Mapping[str, str] | None = None, /, **named: str) -> Self:
        """Adds or replaces columns, each of which is given as a SQL expression.

        Name them by keyword, or in a mapping if the names are not Python identifiers. An expression
        can use an earlier one's name. Columns that nothing uses are never computed.

        >>> rows = tailrace.scan({"price": [3, 5]})
        >>> rows.derive(cost="price * 2", is_dear="cost > 8").head().to_pydict()
        {'price': [3, 5], 'cost': [6, 10], 'is_dear': [False, True]}
        """
        return self._then(derive=_joined(values, named))

    def moments(self, max_degree: int = 9, value: bool = False) -> Self:
        """Adds the moments of each row's cell, as `m0` to `m<max_degree>`, and their `status`.

        It reads the columns `left`, `right` and `c0` to `c3`, as `tailrace.moments` does. With
        `value`, it also adds a column of that name.

        >>> tailrace.scan([[0.0, 1.0, 0.5, 1.0, 0.0, 0.0]]).moments(max_degree=2).columns[6:]
        ['m0', 'm1', 'm2', 'status']
        """
        return self._then(moments={"max_degree": max_degree, "value": value})

    def calibrate(
        self,
        q: str = "q",
        b: str = "b",
        score_warp: SplineLike | None = None,
        link_deviation: SplineLike | None = None,
    ) -> Self:
        """Adds each row's calibrated `intercept`, with `da_dq`, `da_db` and `status`.

        `q` and `b` name the columns to read. The splines are as for `tailrace.calibrate`.

        >>> tailrace.scan({"q": [-1.0], "b": [0.75]}).calibrate().columns
        ['q', 'b', 'intercept', 'da_dq', 'da_db', 'status']
        """
        splines = {"score_warp": score_warp, "link_deviation": link_deviation}
        return self._then(calibrate={"q": q, "b": b, **splines})

    def map(self, function: str | Callable[[Table], TableLike]) -> Self:
        """Gives each partition to a function, and goes on with what the function returns.

        The function gets a table on its worker's device, and returns a table or a mapping of names
        to arrays. It can also be named, as "module:function". It may be given any part of the rows,
        and must return the same columns each time.

        >>> def with_roots(table):
        ...     return {**table, "root": np.sqrt(table["x"].to_arrow())}
        >>> tailrace.scan({"x": [4.0, 9.0]}).map(with_roots).head().to_pydict()
        {'x': [4.0, 9.0], 'root': [2.0, 3.0]}
        """
        return self._then(map={"function": function})

    def kernel(
        self,
        source: str | os.PathLike[str],
        name: str,
        inputs: str | Sequence[str],
        outputs: Mapping[str, str],
        **options: Unpack[KernelKeywords],
    ) -> Self:
        """Adds the columns that a CUDA kernel of yours writes, with a thread for each row.

        `source` is a `.cu` file, and `name` is the kernel in it. The kernel gets a pointer for each
        of the `inputs`, then any `arguments`, a pointer for each of the `outputs`, and the number
        of rows. `outputs` maps the new columns' names to their Arrow types.

        >>> from pathlib import Path
        >>> _ = Path("twice.cu").write_text('''
        ... extern "C" __global__ void twice(const double* x, double* y, long long rows) {
        ...   const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
        ...   if (i < rows) y[i] = 2 * x[i];
        ... }''')
        >>> rows = tailrace.scan({"x": [1.0, 2.5]})
        >>> rows.kernel("twice.cu", "twice", ["x"], {"y": "float64"}).head().to_pydict()
        {'x': [1.0, 2.5], 'y': [2.0, 5.0]}
        """
        given = {"source": source, "name": name, "inputs": inputs, "outputs": outputs}
        return self._then(kernel={**given, **options})

    def select(self, columns: str | Sequence[str], *more: str) -> Self:
        """Keeps only those columns, in that order. Others are not read unless a step needs them.

        >>> tailrace.scan({"a": [1], "b": [2], "c": [3]}).select("c", "a").columns
        ['c', 'a']
        """
        return self._then(select=[*_names(columns), *more])

    def aggregate(
        self,
        by: str | Sequence[str] | None = None,
        values: Mapping[str, str] | None = None,
        **named: str,
    ) -> Self:
        """Groups the rows by the keys in `by`, and computes the named values for each group.

        Keys and values are SQL, so a key can be "year(day) AS y" and a value "sum(a) / count(*)".
        The groups come in the order of their keys. Without `by`, the result is one row.

        >>> rows = tailrace.scan({"shop": ["b", "a", "b"], "price": [3, 5, 4]})
        >>> rows.aggregate("shop", sales="count(*)", mean="avg(price)").head().to_pydict()
        {'shop': ['a', 'b'], 'sales': [1, 2], 'mean': [5.0, 3.5]}
        """
        return self._then(aggregate={"by": _names(by), "values": _joined(values, named)})

    def drop(self, columns: str | Sequence[str], *more: str) -> Self:
        """Keeps all the columns except those.

        >>> tailrace.scan({"a": [1], "b": [2], "c": [3]}).drop("b").columns
        ['a', 'c']
        """
        return self._then(drop=[*_names(columns), *more])

    def rename(self, names: Mapping[str, str] | None = None, /, **named: str) -> Self:
        """Gives columns new names, as `old="new"`. All change at once, so two can swap.

        >>> tailrace.scan({"a": [1], "b c": [2]}).rename({"b c": "d"}, a="x").columns
        ['x', 'd']
        """
        return self._then(rename=_joined(names, named))

    def unnest(self, columns: str | Sequence[str], *more: str) -> Self:
        """Turns a list into a row for each item, and a struct into a column for each field.

        An empty or null list gives no row. Several lists go side by side, padded with nulls.

        >>> rows = tailrace.scan({"id": [1, 2], "tags": [["a", "b"], []]})
        >>> rows.unnest("tags").head().to_pydict()
        {'id': [1, 1], 'tags': ['a', 'b']}
        """
        return self._then(unnest=[*_names(columns), *more])

    def sort(self, by: str | Sequence[str], *more: str) -> Self:
        """Sorts the rows by columns or SQL expressions, such as "price DESC NULLS FIRST".

        Rows that tie keep their order, and by default nulls come last. All the rows must fit on one
        device, unless a `limit` follows.

        >>> tailrace.scan({"x": [2, None, 3]}).sort("x DESC").head().to_pydict()
        {'x': [3, 2, None]}
        """
        return self._then(sort=[*_names(by), *more])

    def limit(self, n: int, offset: int = 0) -> Self:
        """Skips `offset` rows and keeps the next `n`. Reading stops once there are enough.

        >>> tailrace.scan({"x": [5, 6, 7, 8]}).limit(2, offset=1).head().to_pydict()
        {'x': [6, 7]}
        """
        return self._then(limit={"count": _plain(n), "offset": _plain(offset)})

    def distinct(
        self, by: str | Sequence[str] | None = None, order: str | Sequence[str] | None = None
    ) -> Self:
        """Keeps one row for each value of the `by` columns, which by default are all of them.

        It keeps the row that is first in `order`, which is written as for `sort`. Of rows that tie,
        the earliest is kept. The kept rows stay in the input's order.

        >>> rows = tailrace.scan({"id": [1, 2, 1], "version": [1, 1, 2]})
        >>> rows.distinct("id", order="version DESC").head().to_pydict()
        {'id': [2, 1], 'version': [1, 2]}
        """
        return self._then(distinct={"by": by, "order": order})


def _plain(count: Any) -> Any:
    """Turns NumPy's integers into Python's. Anything else is left for the check to name."""
    return int(count) if isinstance(count, np.integer) else count


def _names(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _joined(values: Any, named: Mapping[str, str]) -> Any:
    """Anything but a mapping is left for the check to name."""
    return {**(values or {}), **named} if isinstance(values, Mapping | None) else values
