"""An aggregate's keys, and what a value may use outside its calls: keys, and earlier values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.names import Names
from tailrace.kernels.compute.aggregate.calls import refuse_calls
from tailrace.kernels.compute.expressions import kinds, parameters, sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.errors import UsageError

_ALIAS = re.compile(r'\bAS(?:\s+(\w+)|\s*"((?:[^"]|"")+)")\s*\Z', re.IGNORECASE)


class KeyEntry(NamedTuple):
    """An entry of `by`."""

    name: str
    tree: exp.Expr
    is_column: bool  # whether it is just the input's column of that name


def parse_key(entry: str, names: Names) -> KeyEntry:
    """Parses an entry of `by`: a column's exact name, or else SQL with an optional alias."""
    if entry in names.places:
        return KeyEntry(entry, exp.column(entry, quoted=True), True)
    alias = _ALIAS.search(entry) if len(entry) <= sql.MAX_CHARACTERS else None
    text = parameters.with_values_of(entry, entry[: alias.start()]) if alias else entry
    try:
        tree = sql.parse(text).unnest()
    except UsageError as error:
        raise UsageError(f"{error}, and {_absence(entry, names)}") from None
    refuse_calls(tree, entry, "a key")
    if alias:
        return KeyEntry(alias[1] or alias[2].replace('""', '"'), tree, False)
    if re.fullmatch(r"\s*\$\w+\s*", entry):
        raise UsageError(f"{entry} is a value, not a column; to keep it as a key, add `AS name`")
    if tree.is_number:  # SQL would take it for a position
        raise UsageError(_absence(entry, names))
    if isinstance(tree, exp.Column) and not tree.table and (name := _resolved(tree.this, names)):
        return KeyEntry(name, tree, False)
    return KeyEntry(str(entry), tree, False)


class ResultBinder(Binder):
    """Binds values over a table whose columns are named by number: the keys, then the calls."""

    def __init__(
        self,
        given: pa.Schema,
        keys: Sequence[KeyEntry],
        types: Sequence[pa.DataType],
        calls: Mapping[int, int],
    ) -> None:
        """`types` has those columns' types, and `calls` maps a call node's `id` to its column."""
        super().__init__(pa.schema([]))
        self._input, self._input_names = given, Names(given.names)
        self._types, self._calls = types, calls
        self._keys = {self._normal(key.tree): k for k, key in enumerate(keys)}
        self._key_classes = {type(tree) for tree in self._keys}
        self._own_names: set[str] = set()
        for k, key in enumerate(keys):
            self.define(key.name, self._numbered(k))

    def define(self, name: str, term: int) -> None:
        super().define(name, term)
        self._own_names.add(name.lower())

    def bind(self, node: exp.Expr) -> int:
        if id(node) in self._calls:
            return self._numbered(self._calls[id(node)])
        if type(node) in self._key_classes and not isinstance(node, exp.Literal):
            key = self._keys.get(self._normal(node))
            if key is not None:
                return self._numbered(key)
        if isinstance(node, exp.Column):
            first = node.parts[0]
            if _resolved(first, self._input_names) or first.name.lower() not in self._own_names:
                Binder(self._input).bind(node)  # it explains a name that is not the input's either
                raise UsageError(f"`{sql.shown(node)}` must be in `by`, or inside an aggregate")
        return super().bind(node)

    def _numbered(self, number: int) -> int:
        kind = kinds.computed_type(self._types[number])
        return self.builder.emit("column", detail=str(number), to=kind)

    def _normal(self, tree: exp.Expr) -> exp.Expr:
        """Returns a copy that does not depend on brackets, or on how columns were spelt."""
        tree = tree.copy()
        for brackets in list(tree.find_all(exp.Paren)):
            brackets.replace(brackets.this)
        for first in [column.parts[0] for column in tree.find_all(exp.Column)]:
            if name := _resolved(first, self._input_names):
                first.replace(exp.to_identifier(name, quoted=True))
        return tree


def _resolved(identifier: exp.Expr, names: Names) -> str | None:
    """Returns the column that an identifier names, ignoring case unless it is quoted."""
    name, alike = identifier.name, names.alike(identifier.name)
    if name in alike:
        return name
    return alike[0] if len(alike) == 1 and not identifier.args.get("quoted") else None


def _absence(name: str, names: Names) -> str:
    try:
        names.index(sql.shortened(name), "its input")
    except UsageError as error:
        return str(error)
    return "its input has no such column"
