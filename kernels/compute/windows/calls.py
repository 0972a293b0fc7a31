"""Reading one call with its OVER clause. It needs no schema."""

from __future__ import annotations

import re
from typing import NamedTuple, Self

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.compute.aggregate.calls import refusal
from tailrace.kernels.compute.expressions import kinds, sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.spelling import spelling_of
from tailrace.kernels.compute.windows import codes
from tailrace.kernels.compute.windows.codes import FAR
from tailrace.kernels.compute.windows.layout import Frame


class Function(NamedTuple):
    """A window function that is no aggregate."""

    code: int
    picks_row: bool = False  # if not, it numbers the rows
    fewest: int = 0  # the fewest and the most arguments that it takes
    most: int = 0


# The keys are DuckDB's names for the functions.
FUNCTIONS = {
    "row_number": Function(codes.ROW_NUMBER),
    "rank": Function(codes.RANK),
    "dense_rank": Function(codes.DENSE_RANK),
    "percent_rank": Function(codes.PERCENT_RANK),
    "cume_dist": Function(codes.CUME_DIST),
    "ntile": Function(codes.NTILE, False, 1, 1),
    "lag": Function(codes.LAG, True, 1, 3),
    "lead": Function(codes.LEAD, True, 1, 3),
    "first_value": Function(codes.NTH_VALUE, True, 1, 1),
    "last_value": Function(codes.LAST_VALUE, True, 1, 1),
    "nth_value": Function(codes.NTH_VALUE, True, 2, 2),
}
_NAMES = {
    **{name: name for name in FUNCTIONS},
    **{"rank_dense": "dense_rank", "first": "first_value", "last": "last_value"},
}
# As sqlglot's parser names them.
_KEYS = {other.replace("_", ""): name for other, name in _NAMES.items()}
_OVER = re.compile(r"(?<=\))\s*OVER\b.*", re.IGNORECASE | re.DOTALL)


class WindowCall(NamedTuple):
    """One call, taken apart."""

    window: exp.Expr
    function: str | None  # its key in FUNCTIONS; None for an aggregate
    arguments: tuple[exp.Expr, ...]  # none for an aggregate, whose own planner reads them
    partition: tuple[exp.Expr, ...]
    order: tuple[exp.Ordered, ...]
    frame: Frame


class BareCall(sql.Expression):
    """What comes before a window's OVER. Messages show it as the user wrote it."""

    def __new__(cls, window: exp.Expr) -> Self:
        call = window.this.copy()  # the copy has no parent
        call.meta.update(window.meta)  # the parser gives the call's spelling to its window
        printed, written = sql.Expression(call), spelling_of(window)
        made = str.__new__(cls, _OVER.sub("", written.text) if written else printed)
        vars(made).update(vars(printed))
        return made


def read_call(text: str) -> WindowCall:
    tree = sql.parse(text).unnest()
    if not isinstance(tree, exp.Window) or tree.text("over").upper() not in ("", "OVER"):
        raise refusal(text, "one call with OVER is needed")
    if tree.args.get("alias"):
        raise refusal(text, f"there is no window called {tree.text('alias')!r}")
    if any(isinstance(node, exp.Window) and node is not tree for node in tree.walk()):
        raise refusal(text, "a window function cannot be in another")
    inner, wrappers = tree.this, []
    while isinstance(inner, sql.CALL_WRAPPERS):
        wrappers.append(type(inner))
        inner = inner.this
    is_anonymous = isinstance(inner, exp.Anonymous)
    function = _NAMES.get(inner.name.lower()) if is_anonymous else _KEYS.get(inner.key)
    if function and exp.IgnoreNulls in wrappers:
        raise refusal(text, "IGNORE NULLS is not supported")
    if function and {exp.Filter, exp.WithinGroup} & {*wrappers}:
        raise refusal(text, f"{function} cannot take FILTER or WITHIN GROUP")
    order = tuple(tree.args["order"].expressions) if tree.args.get("order") else ()
    if any(term.args.get("with_fill") for term in order):
        raise refusal(text, "WITH FILL is not supported")
    keys = (key.unnest() for key in tree.args.get("partition_by") or ())
    return WindowCall(
        tree,
        function,
        _arguments(inner, function, text) if function else (),
        tuple(k for key in keys for k in (key.expressions if type(key) is exp.Tuple else [key])),
        order,
        _frame(tree.args.get("spec"), bool(order), text),
    )


def whole_number(node: exp.Expr) -> int | None:
    """Returns a constant number's value, or else None. As in DuckDB, a fraction is rounded."""
    binder = Binder(pa.schema([]))
    if node.find(exp.Column):
        return None
    term = binder.bind(node)
    if binder.builder.family(term) not in kinds.NUMBERS:
        return None
    value: int | None = binder.builder.value(binder.builder.cast(term, pa.int64()))
    return value


def _arguments(call: exp.Expr, function: str, text: str) -> tuple[exp.Expr, ...]:
    arguments = tuple(sql.arguments_of(call))
    if any(isinstance(argument, (exp.Order, exp.Distinct)) for argument in arguments):
        raise refusal(text, f"{function} cannot take DISTINCT or ORDER BY among its arguments")
    if not FUNCTIONS[function].fewest <= (count := len(arguments)) <= FUNCTIONS[function].most:
        raise refusal(text, f"{function} cannot take {count} argument{'s' * (count != 1)}")
    return arguments


def _frame(spec: exp.Expr | None, is_ordered: bool, text: str) -> Frame:
    if spec is None:
        return Frame(-FAR, 0, True) if is_ordered else Frame()
    kind, excluded = spec.text("kind").upper(), spec.text("exclude").upper()
    if kind not in ("ROWS", "RANGE"):
        raise refusal(text, f"a frame of {kind} is not supported; use ROWS or RANGE")
    if excluded not in ("", "NO OTHERS"):
        raise refusal(text, f"EXCLUDE {excluded} is not supported")
    start, end = (_edge(spec, which, text) for which in ("start", "end"))
    if start.words == "UNBOUNDED FOLLOWING" or end.words == "UNBOUNDED PRECEDING":
        raise refusal(text, "a frame cannot start after every row, or end before every row")
    if start.side > end.side:
        raise refusal(text, f"a frame cannot go from {start.words} back to {end.words}")
    if kind == "ROWS":
        return Frame(start.offset, end.offset)
    return Frame(start.offset, end.offset, True) if is_ordered else Frame()


class _Edge(NamedTuple):
    offset: int
    side: int  # -1 for PRECEDING, 0 for CURRENT ROW and 1 for FOLLOWING
    words: str


def _edge(spec: exp.Expr, which: str, text: str) -> _Edge:
    amount, word = spec.args.get(which) or "CURRENT ROW", spec.text(f"{which}_side").upper()
    side = {"PRECEDING": -1, "FOLLOWING": 1}.get(word, 0)
    is_current = isinstance(amount, str) and amount.upper() == "CURRENT ROW"
    if is_current == bool(side):
        raise refusal(text, "a frame's edge is CURRENT ROW, or ends in PRECEDING or FOLLOWING")
    if isinstance(amount, str):
        return _Edge(side * FAR, side, f"{amount.upper()} {word}".strip())
    if spec.text("kind").upper() == "RANGE":
        raise refusal(text, "RANGE with an offset is not supported; ROWS can take one")
    rows = whole_number(amount)
    if rows is None or rows < 0:
        raise refusal(text, "a frame's offset must be a constant number that is not negative")
    return _Edge(side * min(rows, FAR), side, f"{rows} {word}")
