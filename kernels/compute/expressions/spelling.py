"""Finds the stretch of the user's text that each node of sqlglot's tree came from.

sqlglot records the places of only some leaves, but it carries comments from tokens to nodes. So
each token gets its number as its comment. A node then spans the tokens that it and its children
received, with the partners of any brackets among them.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sqlglot import Token, TokenType, exp

SHOWN_CHARACTERS = 80
_KEY = "tailrace_spelling"
_OPENERS = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE}
_CLOSERS = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END}
# Words that start a node, but whose comments sqlglot may drop.
_PREFIXES: dict[type, Collection[str]] = {
    exp.Neg: ("-",),
    exp.Not: ("not", "!"),
    exp.BitwiseNot: ("~",),
    exp.Abs: ("@",),
    exp.Array: ("[",),
    exp.ToMap: ("map",),
    exp.Cast: ("date", "time", "timestamp", "timestamptz"),
}


class Spelling(NamedTuple):
    """How the user wrote a node."""

    text: str  # cut to SHOWN_CHARACTERS
    name: str  # its function's name or its operator; empty if it has neither
    is_call: bool


def spelling_of(node: exp.Expr) -> Spelling | None:
    """Returns how the user wrote a node, or None for a node that Tailrace made."""
    found: Spelling | None = node.meta.get(_KEY)
    return found


def shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 3] + "..."


class Speller:
    """Marks tokens before they are parsed, and afterwards notes each node's spelling."""

    def __init__(self, text: str, tokens: Sequence[Token], calls: Collection[int]) -> None:
        """`calls` has the positions of the tokens that name a call."""
        self._text, self._tokens, self._calls = text, tokens, calls
        self._reach = [(k, k) for k in range(len(tokens))]  # what a node with that token must span
        opened: list[list[int]] = []  # each open bracket, with the commas directly inside it
        for k, token in enumerate(tokens):
            token.comments[:] = [] if token.token_type is TokenType.COMMA else [str(k)]
            if token.token_type in _OPENERS:
                opened.append([k])
            elif token.token_type is TokenType.COMMA and opened:
                opened[-1].append(k)
            elif token.token_type in _CLOSERS and opened:
                first = opened[-1][0] - (opened[-1][0] - 1 in calls)
                for member in (first, *opened.pop(), k):
                    self._reach[member] = first, k

    def note(self, tree: exp.Expr) -> None:
        spans: dict[int, tuple[int, int]] = {}
        at = {token.start: k for k, token in enumerate(self._tokens)}
        given = {**self._intervals(tree), id(tree): (0, len(self._tokens) - 1)}
        for node in reversed(list(tree.bfs())):
            children = list(node.iter_expressions())
            inner = sorted(spans[id(child)] for child in children if id(child) in spans)
            marks = [self._reach[int(mark)] for mark in node.comments or ()]
            marks += [given[id(node)]] if id(node) in given else []
            if isinstance(node, exp.Identifier) and node.meta.get("start") in at:
                marks.append(self._reach[at[node.meta["start"]]])
            node.comments = None
            if not (inner or marks):
                continue
            first, last = self._span(node, inner, marks)
            spelling = self._spelling(first, last, inner)
            # An operator whose operand was not found would be cut short.
            is_cut = isinstance(node, exp.Binary) and len(inner) < len(children)
            if spelling.is_call or node is tree or not is_cut:
                spans[id(node)], node.meta[_KEY] = (first, last), spelling

    def _intervals(self, tree: exp.Expr) -> dict[int, tuple[int, int]]:
        """Finds the spans of intervals by their order, since the parser drops their comments."""
        starts = [k for k, t in enumerate(self._tokens) if t.token_type is TokenType.INTERVAL]
        nodes = [node for node in tree.dfs() if isinstance(node, exp.Interval)]
        found = {}
        for node, first in zip(nodes, starts, strict=True) if len(nodes) == len(starts) else ():
            last = self._reach[min(first + 1, len(self._tokens) - 1)][1]
            unit = self._tokens[last + 1 : last + 2]
            found[id(node)] = first, last + any(t.token_type is TokenType.VAR for t in unit)
        return found

    def _span(
        self, node: exp.Expr, inner: list[tuple[int, int]], marks: list[tuple[int, int]]
    ) -> tuple[int, int]:
        pieces = sorted(inner + marks)
        pieces += [self._reach[k] for k in _between(pieces)]
        first, last = min(pieces)[0], max(end for _, end in pieces)
        is_bare = bool(inner) and inner[0][0] == first and first > 0
        if is_bare and self._written(first - 1, first - 1).lower() in _PREFIXES.get(type(node), ()):
            return first - 1, max(last, self._reach[first - 1][1])
        return first, last

    def _spelling(self, first: int, last: int, inner: list[tuple[int, int]]) -> Spelling:
        text = shortened(self._written(first, last))
        if first in self._calls and self._reach[first][1] == last:
            return Spelling(text, self._written(first, first), True)
        ends = itertools.pairwise([(0, first - 1), *inner, (last + 1, 0)])
        gaps = ((a + 1, b - 1) for (_, a), (b, _) in ends if a + 1 < b)
        name = next((shortened(self._written(*gap)) for gap in gaps), "")
        return Spelling(text, name.partition("(")[0].strip(), False)

    def _written(self, first: int, last: int) -> str:
        start, end = self._tokens[first].start, self._tokens[last].end + 1
        return self._text[start : min(end, start + SHOWN_CHARACTERS + 1)]


def _between(spans: Sequence[tuple[int, int]]) -> Iterator[int]:
    """Yields the numbers that lie between sorted spans."""
    reached = spans[0][1]
    for first, last in spans:
        yield from range(reached + 1, first)
        reached = max(reached, last)
