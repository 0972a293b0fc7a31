"""Why a node of the tree cannot be bound, in the user's words."""

from __future__ import annotations

from sqlglot import exp

from tailrace.kernels.compute.expressions.parameters import no_value_for
from tailrace.kernels.compute.expressions.spelling import spelling_of
from tailrace.kernels.compute.expressions.sql import unwrapped

# Syntax that has no one word to quote, or whose operands the parser rebuilds.
_DESCRIPTIONS: dict[type, str] = {
    exp.Query: "a subquery",
    exp.Window: "a window (OVER)",
    exp.Array: "a list literal",
    exp.List: "a list literal",
    exp.Comprehension: "a list comprehension",
    exp.Struct: "a struct literal",
    exp.ToMap: "a map literal",
    exp.Tuple: "a row in brackets",
    exp.Placeholder: "a parameter",
    exp.JSONExtract: "`->`",
    exp.JSONExtractScalar: "`->>`",
    exp.ByteString: "text with backslash escapes",
    exp.RawString: "text between dollar signs",
    exp.In: "IN without brackets",
    exp.Collate: "COLLATE",
    exp.Star: "`*`",
    exp.Cast: "this form of cast",
}
# The parser takes these aggregates for plain calls, and these windows for aggregates.
_PLAIN_AGGREGATES = ("MEAN", "COUNT_STAR", "FAVG", "FSUM", "KAHAN_SUM", "SUMKAHAN", "SEM", "MAD")
_WINDOWS = (
    *("RANK", "DENSE_RANK", "PERCENT_RANK", "CUME_DIST", "NTILE", "LAG", "LEAD"),
    *("FIRST_VALUE", "LAST_VALUE", "NTH_VALUE"),
)


def name_of(node: exp.Expr) -> str:
    """Names a node: a call in capitals, an operator as written, or other syntax in a few words."""
    spelling = spelling_of(node)
    if spelling and spelling.is_call and not isinstance(node, (exp.Cast, exp.Filter, exp.Star)):
        return spelling.name.upper()
    if any(isinstance(child, exp.Query) for child in node.iter_expressions()):
        return _DESCRIPTIONS[exp.Query]
    for kind, description in _DESCRIPTIONS.items():
        if isinstance(node, kind):
            return description
    if isinstance(node, exp.Escape):
        return name_of(node.this)
    if not spelling or not spelling.name:
        return "this syntax"
    return spelling.name.upper() if spelling.name[0].isalpha() else f"`{spelling.name}`"


def problem_of(node: exp.Expr) -> str:
    if isinstance(node, exp.Placeholder) and node.this:
        return no_value_for(node)
    call = unwrapped(node)
    spelling = spelling_of(call)
    name = name_of(call if spelling and spelling.is_call else node)
    if name in _PLAIN_AGGREGATES or (isinstance(call, exp.AggFunc) and name not in _WINDOWS):
        return f"{name} belongs in a value of an aggregate step, outside any other aggregate"
    return f"{name} is not supported; docs/sql.md lists what is"
