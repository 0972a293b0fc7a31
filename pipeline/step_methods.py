"""The methods of a data set that add a step, from their arguments to a job's options."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tailrace.kernels.columns.table import Table


class StepMethods(ABC):
    """Each gives a new data set, and reads no data."""

    @abstractmethod
    def _then(self, **given: object) -> Self:
        """With one more step, which is given as a job would give it."""

    def filter(self, condition: str) -> Self:
        """The rows in which a SQL condition is true, such as "price > 0 AND day >= '2024-01-01'".

        Parts of files whose statistics rule the condition out are not read.
        """
        return self._then(filter=condition)

    def derive(self, values: Mapping[str, str] | None = None, /, **named: str) -> Self:
        """Adds or replaces columns, each given as SQL: `derive(cost="price * count")`.

        An expression can use an earlier one's name. Columns that nothing uses are never computed.
        """
        return self._then(derive=_joined(values, named))

    def moments(self, max_degree: int = 9, value: bool = False) -> Self:
        """Adds `m0` to `m<max_degree>` and `status`, for the cell in each row.

        It reads the columns `left`, `right` and `c0` to `c3`. With `value`, it adds that too.
        """
        return self._then(moments={"max_degree": max_degree, "value": value})

    def calibrate(
        self, q: str = "q", b: str = "b", score_warp: Any = None, link_deviation: Any = None
    ) -> Self:
        """Adds `intercept`, `da_dq`, `da_db` and `status`, from the columns named `q` and `b`.

        The splines are as for `tailrace.calibrate`.
        """
        splines = {"score_warp": score_warp, "link_deviation": link_deviation}
        return self._then(calibrate={"q": q, "b": b, **splines})

    def map(self, function: str | Callable[[Table], Any]) -> Self:
        """Gives each partition to a function, or to one named as "module:function".

        It gets a table on its worker's device, and returns a table or a mapping of arrays.
        """
        return self._then(map={"function": function})

    def kernel(
        self,
        source: str | os.PathLike[str],
        name: str,
        inputs: str | Sequence[str],
        outputs: Mapping[str, str],
        **options: Any,
    ) -> Self:
        """Adds the `outputs`, by name and type, that a CUDA kernel in the file `source` writes.

        `options` are the step's other keys, such as `arguments`.
        """
        given = {"source": source, "name": name, "inputs": inputs, "outputs": outputs}
        return self._then(kernel=given | options)

    def select(self, columns: str | Sequence[str], *more: str) -> Self:
        """Only those columns, in that order. The others are not read, unless a step needs them."""
        return self._then(select=[*_names(columns), *more])

    def aggregate(
        self,
        by: str | Sequence[str] | None = None,
        values: Mapping[str, str] | None = None,
        **named: str,
    ) -> Self:
        """A row for each value of the `by` keys, in their order, or one row without them.

        Keys and values are SQL: `aggregate("year(day) AS y", mean="sum(cost) / count(*)")`.
        """
        return self._then(aggregate={"by": _names(by), "values": _joined(values, named)})

    def drop(self, columns: str | Sequence[str], *more: str) -> Self:
        """All columns but those."""
        return self._then(drop=[*_names(columns), *more])

    def rename(self, names: Mapping[str, str] | None = None, /, **named: str) -> Self:
        """Gives columns new names, all at once: `rename(old="new")`."""
        return self._then(rename=_joined(names, named))

    def unnest(self, columns: str | Sequence[str], *more: str) -> Self:
        """A list gives a row for each item, and a struct a column for each field.

        An empty or null list gives no row. Several lists go side by side, padded with nulls.
        """
        return self._then(unnest=[*_names(columns), *more])

    def sort(self, by: str | Sequence[str], *more: str) -> Self:
        """The rows in the order of columns or SQL: `sort("price DESC", "name NULLS FIRST")`.

        Rows that tie keep their order, and nulls come last. All the rows must fit on one device,
        unless a `limit` follows.
        """
        return self._then(sort=[*_names(by), *more])

    def limit(self, n: int, offset: int = 0) -> Self:
        """The first `n` rows after `offset`. Reading stops once there are enough."""
        return self._then(limit={"count": _plain(n), "offset": _plain(offset)})

    def distinct(
        self, by: str | Sequence[str] | None = None, order: str | Sequence[str] | None = None
    ) -> Self:
        """One row for each value of `by`, or of all columns: the first in `order`, as for `sort`.

        `distinct("id", order="updated DESC")` keeps each id's latest row. Of rows that tie, the
        earliest is kept, and the kept rows stay in the input's order.
        """
        return self._then(distinct={"by": by, "order": order})


def _plain(count: Any) -> Any:
    """NumPy's integers as Python's. Anything else is left for the check to name."""
    return int(count) if isinstance(count, np.integer) else count


def _names(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _joined(values: Any, named: Mapping[str, str]) -> Any:
    """Anything but a mapping is left for the check to name."""
    return {**(values or {}), **named} if isinstance(values, Mapping | None) else values
