"""Changes to the tokens that keep sqlglot's parser from misreading an expression."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence

from sqlglot import Dialect, Token, TokenType, exp

from tailrace.kernels.compute.expressions.functions import AS_WRITTEN

_AFTER_MAP = (TokenType.L_PAREN, TokenType.L_BRACE)  # before anything else, "map" names a column
# No name that the parser knows starts with this.
_DISGUISE = "\0disguised\0"
# The parser counts these among the names of functions, but after an operand they are operators.
_OPERATOR_WORDS = {TokenType.LIKE, TokenType.ILIKE, TokenType.GLOB, TokenType.RLIKE, TokenType.XOR}
# Some releases of sqlglot reduce an interval's text to its one number with a unit, and so drop the
# rest of '1 day 02:00'. They leave text alone that has several.
_SEVERAL_UNITS = f"{_DISGUISE}0 a 0 a "
_HAS_UNIT = re.compile(r"[0-9]\s*[a-zA-Z]")
_ONE_WHOLE_UNIT = re.compile(r"\s*-?[0-9]+\s*[a-zA-Z]+\s*")
_EXPONENT_BEFORE_SIGN = re.compile(r"[eE][0-9_]+(?=[-+])")


def tokenized(dialect: Dialect, text: str) -> tuple[str, list[Token]]:
    """Returns the text and its tokens, after adding a space to `1e3+1`, which sqlglot misreads."""
    while True:
        tokens = dialect.tokenize(text)
        numbers = (token for token in tokens if token.token_type is TokenType.NUMBER)
        found = (_EXPONENT_BEFORE_SIGN.search(text, each.start, each.end + 1) for each in numbers)
        cuts = [match.end() for match in found if match]
        if not cuts:
            return text, tokens
        text = " ".join(text[a:b] for a, b in itertools.pairwise([0, *cuts, len(text)]))


def find_calls(tokens: Sequence[Token], names: Collection[TokenType]) -> set[int]:
    """Returns the positions of the tokens that name a call."""
    return {
        k
        for k, (token, after) in enumerate(itertools.pairwise(tokens))
        if after.token_type is TokenType.L_PAREN
        and token.token_type in names
        and token.token_type not in _OPERATOR_WORDS
        and not (token.token_type is TokenType.REPLACE and _has_alias(tokens, k + 1))
    }


def _has_alias(tokens: Sequence[Token], opening: int) -> bool:
    """Whether an AS lies directly within that bracket, as it does in `* REPLACE (a AS b)`."""
    depth = 0
    for k in range(opening, len(tokens)):
        kind = tokens[k].token_type
        depth += (kind is TokenType.L_PAREN) - (kind is TokenType.R_PAREN)
        if not depth or (depth == 1 and kind is TokenType.ALIAS):
            break
    return depth > 0


def disguise_names(tokens: Sequence[Token], calls: set[int], types: Collection[TokenType]) -> None:
    """Hides the calls that are to stay as written from the parser, and the names before subscripts.

    The parser would take `list[1]` and `map` for literals, and `text[1]` for a type. A subclass
    with other tables would be plainer, but sqlglot's compiled build allows none.
    """
    around = [None, *(token.token_type for token in tokens), None]
    for k, token in enumerate(tokens):
        before, after, name = around[k], around[k + 2], token.text.lower()
        if before in (TokenType.DCOLON, TokenType.ALIAS):
            continue
        is_bare_map = token.token_type is TokenType.MAP and after not in _AFTER_MAP
        if k in calls and name in AS_WRITTEN:
            token.text = _DISGUISE + token.text
        elif after is TokenType.L_BRACKET or is_bare_map:
            is_literal = token.token_type is TokenType.ARRAY and before is not TokenType.DOT
            if token.token_type in types and not is_literal:
                token.token_type = TokenType.VAR
            if token.token_type in (TokenType.VAR, TokenType.IDENTIFIER):
                token.text = _DISGUISE + token.text


def disguise_intervals(tokens: Sequence[Token]) -> None:
    for before, token in itertools.pairwise(tokens):
        is_text = before.token_type is TokenType.INTERVAL and token.token_type is TokenType.STRING
        if is_text and _HAS_UNIT.search(token.text) and not _ONE_WHOLE_UNIT.fullmatch(token.text):
            token.text = _SEVERAL_UNITS + token.text


def with_padded_subscripts(tokens: Sequence[Token]) -> list[Token]:
    """Adds tokens to subscripts and slices, so that the parser leaves them as written.

    Some releases of sqlglot subtract 1 from an index that is alone in its brackets, and take the
    end of `s[:n]` for a parameter unless it has a sign.
    """
    padded = list(tokens[:1])
    for before, token in itertools.pairwise(tokens):
        place = token.line, token.col, token.start, token.end
        is_slices_end = [t.token_type for t in padded[-2:]] == [
            TokenType.L_BRACKET,
            TokenType.COLON,
        ]
        if token.token_type is TokenType.R_BRACKET and before.token_type is not TokenType.L_BRACKET:
            padded.append(Token(TokenType.COMMA, ",", *place))
            padded.append(Token(TokenType.STRING, _DISGUISE, *place))
        elif is_slices_end and token.token_type is not TokenType.COLON:
            padded.append(Token(TokenType.PLUS, "+", *place))
        padded.append(token)
    return padded


def restore(tree: exp.Expr) -> None:
    """Takes the disguises and the padding out of the tree."""
    for node in list(tree.bfs()):
        name = node.args.get("this")
        if isinstance(node, (exp.Bracket, exp.Array, exp.List)) and _is_padded(node):
            node.set("expressions", node.expressions[:-1])
        elif isinstance(name, str):
            prefix = _SEVERAL_UNITS if isinstance(node, exp.Literal) else _DISGUISE
            node.set("this", name.removeprefix(prefix))


def mark_calls(tokens: Sequence[Token], types: Collection[TokenType]) -> None:
    """Turns a type's name into a plain name where nested brackets show that it is a call.

    The parser would try it as a type first, so each level of `date(date(...))` would double its
    time.
    """
    opened: list[Token] = []  # the token before each bracket that is open
    for before, token in itertools.pairwise(tokens):
        if token.token_type in (TokenType.L_PAREN, TokenType.L_BRACKET):
            if opened and opened[-1].token_type in types:
                opened[-1].token_type = TokenType.VAR
            opened.append(before)
        elif opened and token.token_type in (TokenType.R_PAREN, TokenType.R_BRACKET):
            opened.pop()


def _is_padded(node: exp.Expr) -> bool:
    return node.expressions[-1:] == [exp.Literal.string(_DISGUISE)]
