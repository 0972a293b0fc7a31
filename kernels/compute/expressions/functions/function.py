"""The rows of the tables of SQL's functions and special syntax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

from sqlglot import exp

from tailrace.kernels.compute.expressions.builder import Builder


class Function(NamedTuple):
    """A SQL function, with the fewest and the most arguments that it takes.

    `build` is given the builder and a term for each argument, and returns the result's term.
    """

    build: Callable[..., int]
    fewest: int = 1
    most: float = 1


class Binding(Protocol):
    """The binder, as a form sees it."""

    builder: Builder

    def bind(self, node: exp.Expr) -> int: ...


# A form binds a node that is not a plain call. To leave the node to the binder, it returns None
# before it has bound any child.
Form: TypeAlias = Callable[[Binding, Any], int | None]
