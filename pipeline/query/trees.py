"""Making and taking apart expressions. A tree is never changed once it is part of a relation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from sqlglot import exp

from tailrace.kernels.compute.expressions.expression import structure


def column(name: str) -> exp.Column:
    return exp.Column(this=exp.Identifier(this=name, quoted=False))


def name_of(tree: exp.Expr) -> str | None:
    """Returns the column's name, if the tree is just a column."""
    tree = bare(tree)
    return tree.name if isinstance(tree, exp.Column) else None


def bare(tree: exp.Expr) -> exp.Expr:
    while isinstance(tree, exp.Paren):
        tree = tree.this
    return tree


def operand(tree: exp.Expr) -> exp.Expr:
    """Returns a copy that can be part of another tree, in brackets if it needs them to print."""
    needs_brackets = isinstance(tree, exp.Binary | exp.Not | exp.Predicate)
    return exp.Paren(this=tree.copy()) if needs_brackets else tree.copy()


def names_in(*trees: exp.Expr) -> frozenset[str]:
    return frozenset(found.name for tree in trees for found in tree.find_all(exp.Column))


def rewritten(tree: exp.Expr, replace: Callable[[exp.Expr], exp.Expr | None]) -> exp.Expr:
    """Returns a copy, with each outermost node for which `replace` gives a tree replaced by it."""

    def visit(node: exp.Expr) -> exp.Expr:
        new = replace(node)
        return node if new is None else new

    found: exp.Expr = tree.transform(visit)
    return found


def renamed(tree: exp.Expr, names: Mapping[str, str]) -> exp.Expr:
    found = tree.copy()
    for each in found.find_all(exp.Column):
        each.this.set("this", names.get(each.name, each.name))
    return found


def equal(a: exp.Expr, b: exp.Expr, is_null_safe: bool = False) -> exp.Expr:
    return (exp.NullSafeEQ if is_null_safe else exp.EQ)(this=operand(a), expression=operand(b))


def is_null(tree: exp.Expr) -> exp.Expr:
    return exp.Is(this=operand(tree), expression=exp.Null())


def case(*arms: tuple[exp.Expr, exp.Expr], otherwise: exp.Expr | None = None) -> exp.Expr:
    ifs = [exp.If(this=condition.copy(), true=value.copy()) for condition, value in arms]
    return exp.Case(ifs=ifs, default=otherwise and otherwise.copy())


def coalesce(first: exp.Expr, second: exp.Expr) -> exp.Expr:
    return exp.Coalesce(this=first.copy(), expressions=[second.copy()])


def all_of(trees: Iterable[exp.Expr]) -> exp.Expr:
    return _chained(exp.And, trees)


def any_of(trees: Iterable[exp.Expr]) -> exp.Expr:
    return _chained(exp.Or, trees)


def conjuncts(tree: exp.Expr) -> list[exp.Expr]:
    return _parts(exp.And, tree)


def disjuncts(tree: exp.Expr) -> list[exp.Expr]:
    return _parts(exp.Or, tree)


def factored(tree: exp.Expr) -> list[exp.Expr]:
    """Splits a tree at its ANDs. `(a AND b) OR (a AND c)` gives `a` and `b OR c`."""
    found: list[exp.Expr] = []
    for part in conjuncts(tree):
        options = [{_meaning(c): c for c in conjuncts(option)} for option in disjuncts(part)]
        common = [key for key in options[0] if all(key in option for option in options)]
        if len(options) == 1 or not common:
            found.append(part)
            continue
        found += [options[0][key] for key in common]
        rests = [[c for key, c in option.items() if key not in common] for option in options]
        if all(rests):
            found.append(any_of(map(all_of, rests)))
    return found


def sides(condition: exp.Expr, names: Iterable[str]) -> tuple[exp.Expr, exp.Expr] | None:
    """Splits an equality into the side that uses only those columns, and one that uses none.

    It returns None for any other condition.
    """
    condition, own = bare(condition), frozenset(names)
    if type(condition) not in (exp.EQ, exp.NullSafeEQ):
        return None
    pair = condition.this, condition.expression
    for ours, theirs in (pair, pair[::-1]):
        inside, outside = names_in(ours), names_in(theirs)
        if inside and outside and inside <= own and not outside & own:
            return ours, theirs
    return None


def _meaning(condition: exp.Expr) -> str:
    """Returns a key that is the same for `a = b` and `b = a`."""
    if type(condition) is not exp.EQ:
        return structure(condition)
    return "=".join(sorted(map(structure, (condition.this, condition.expression))))


def _chained(kind: type[exp.Connector], trees: Iterable[exp.Expr]) -> exp.Expr:
    parts: Sequence[exp.Expr] = [
        exp.Paren(this=t.copy()) if isinstance(t, exp.Connector) else t.copy() for t in trees
    ]
    return bare(functools.reduce(lambda a, b: kind(this=a, expression=b), parts)).copy()


def _parts(kind: type[exp.Connector], tree: exp.Expr) -> list[exp.Expr]:
    found, waiting = [], [tree]
    while waiting:
        node = bare(waiting.pop())
        if isinstance(node, kind):
            waiting += [node.expression, node.this]
        else:
            found.append(node)
    return found
