"""What a SQL function or a piece of syntax must say of itself, to be a row of the tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

from sqlglot import exp

from tailrace.kernels.compute.expressions.builder import Builder


class Function(NamedTuple):
    """`build` is given the builder and a term for each argument, and gives the result's term."""

    build: Callable[..., int]
    fewest: int = 1
    most: float = 1


class Binding(Protocol):
    """The binder, as a form sees it."""

    builder: Builder

    def bind(self, node: exp.Expr) -> int: ...


# Binds a node of sqlglot's that is no plain call. It gives None, before it has bound any child,
# for a node that it leaves to the binder.
Form: TypeAlias = Callable[[Binding, Any], int | None]
