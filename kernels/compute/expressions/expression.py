"""An expression that a planner has put together, in place of the text that a user would write."""

from __future__ import annotations

import functools
import pickle
from typing import Any, Self

from sqlglot import ErrorLevel, exp

from tailrace.kernels.compute.expressions.keyed_text import KeyedText


class Expression(KeyedText):
    """A parsed expression that can stand wherever SQL text can. `sql.parse` returns its tree.

    Its text is only for people. It is never parsed, since sqlglot does not print every tree so
    that it reads back the same, and a parameter's value is to stay a value.
    """

    _key: str

    def __new__(cls, tree: exp.Expr) -> Self:
        """`tree` must have no parent, and is never changed again."""
        text = tree.sql("duckdb", comments=False, unsupported_level=ErrorLevel.IGNORE)
        made = super().__new__(cls, text)
        vars(made).update(tree=tree, _key=structure(tree))
        return made

    @functools.cached_property
    def tree(self) -> exp.Expr:
        """The tree, unpickled on demand, since a worker with a cached plan never needs it."""
        tree: exp.Expr = pickle.loads(self._pickled)
        return tree

    @functools.cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self.tree)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (str(self), self._key, self._pickled)


def structure(node: object) -> str:
    """Returns text that two trees share only if they mean the same. Brackets are ignored."""
    if isinstance(node, exp.Paren):
        return structure(node.this)
    if isinstance(node, list):
        return f"[{','.join(map(structure, node))}]"
    if not isinstance(node, exp.Expr):
        return repr(node)
    if isinstance(node, exp.Connector):  # a chain may be too long to follow by recursion
        return f"{node.key}{structure(list(node.flatten()))}"
    if isinstance(node, exp.Anonymous):
        return f"{node.name.lower()!r}{structure(node.expressions)}"
    given = ((name, value) for name, value in sorted(node.args.items()) if value or value == "")
    return f"{node.key}({','.join(f'{name}={structure(value)}' for name, value in given)})"


def _restored(text: str, key: str, pickled: bytes) -> Expression:
    made = str.__new__(Expression, text)
    vars(made).update(_key=key, _pickled=pickled)
    return made
