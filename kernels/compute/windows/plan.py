"""What some window calls compute, checked against a schema."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.types import plain_type
from tailrace.kernels.compute.aggregate.calls import find_calls, refusal, written_name
from tailrace.kernels.compute.aggregate.plan import Aggregation, plan_aggregation
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.builder import BOOL
from tailrace.kernels.compute.expressions.evaluate import result_types
from tailrace.kernels.compute.expressions.functions import casts
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.keys.keys import has_order
from tailrace.kernels.compute.order.terms import Ordering
from tailrace.kernels.compute.plan_cache import cached_plan
from tailrace.kernels.compute.windows import calls, codes
from tailrace.kernels.compute.windows.calls import FUNCTIONS, WindowCall
from tailrace.kernels.compute.windows.layout import Frame
from tailrace.kernels.errors import UsageError

# The aggregates whose frame need not be the whole partition.
MOVING = ("count", "count_if", "sum", "fsum", "avg", "min", "max", "bool_and", "bool_or")


class Numbering(NamedTuple):
    """A call whose result depends only on where the row lies, such as `rank()`."""

    what: int
    buckets: int = 1


class Pick(NamedTuple):
    """A call that gives another row's value, such as `lag(x)`."""

    how: int
    # It gives the value, then the default if there is one, then the amount unless it is constant.
    arguments: Program
    amount: int | None  # the offset, or the n of `nth_value`
    has_default: bool


class Aggregate(NamedTuple):
    """A call of an aggregate."""

    call: str  # the call's SQL, without its OVER
    plan: Aggregation  # the plan of that call alone, without keys
    is_grouped: bool  # one result serves its whole partition, and needs no sort


class Value(NamedTuple):
    """One call, and the column that it gives."""

    field: pa.Field
    partition: Program
    order: Ordering
    frame: Frame
    work: Numbering | Pick | Aggregate

    @property
    def columns(self) -> list[str]:
        """The input columns that it names."""
        named = [*self.partition.named, *self.order.values.named]
        if isinstance(self.work, Aggregate):
            return [*named, *self.work.plan.columns]
        return [*named, *self.work.arguments.named] if isinstance(self.work, Pick) else named


@cached_plan
def plan_windows(values: tuple[tuple[str, str], ...], schema: pa.Schema) -> tuple[Value, ...]:
    """Checks window calls. Each value is a name, and the SQL of one call with its OVER clause."""
    planned = []
    for name, text in values:
        try:
            planned.append(_value(name, text, schema))
        except UsageError as error:
            raise UsageError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
    return tuple(planned)


def _value(name: str, text: str, schema: pa.Schema) -> Value:
    call = calls.read_call(text)
    partition = _keys(call.partition, schema, text, "PARTITION BY")
    directions = tuple(
        (bool(term.args.get("desc")), bool(term.args.get("nulls_first"))) for term in call.order
    )
    order = Ordering(_keys([t.this for t in call.order], schema, text, "ORDER BY"), directions)
    work: Numbering | Pick | Aggregate
    if call.function is None:
        work = _aggregate(name, call, schema, text)
        field = work.plan.outputs[0].field
    elif FUNCTIONS[call.function].picks_row:
        work = _pick(call, FUNCTIONS[call.function].code, schema, text)
        field = pa.field(name, result_types(work.arguments, schema)[0])
    else:
        work = _numbering(call, FUNCTIONS[call.function].code, text)
        is_fraction = work.what in (codes.PERCENT_RANK, codes.CUME_DIST)
        field = pa.field(name, pa.float64() if is_fraction else pa.int64(), nullable=False)
    return Value(field, partition, order, call.frame, work)


def _keys(nodes: Sequence[exp.Expr], schema: pa.Schema, text: str, clause: str) -> Program:
    binder = Binder(schema)
    program = binder.builder.finish([binder.bind(node) for node in nodes])
    for kind in result_types(program, schema):
        if not has_order(plain_type(kind)):
            raise refusal(text, f"{clause} cannot take values of {kind}")
    return program


def _numbering(call: WindowCall, what: int, text: str) -> Numbering:
    if what != codes.NTILE:
        return Numbering(what)
    buckets = calls.whole_number(call.arguments[0])
    if buckets is None or buckets < 1:
        raise refusal(text, "ntile takes a constant number that is greater than 0")
    return Numbering(what, min(buckets, codes.FAR))


def _pick(call: WindowCall, how: int, schema: pa.Schema, text: str) -> Pick:
    binder = Binder(schema)
    b, (value, *others) = binder.builder, [binder.bind(node) for node in call.arguments]
    b.origin = f"`{sql.shortened(text)}`"

    def as_computed(term: int) -> int:
        """Forces a bare column to its computed type, which the default shares."""
        item = b.instruction(term)
        if item.operation != "column" or schema.field(item.detail).type == item.type:
            return term
        if b.family(term) is Family.OTHER:
            raise b.refuse(f"values of {schema.field(item.detail).type} cannot have a default")
        return b.emit("if", b.literal(1, BOOL), term, term, to=item.type)

    terms, amount = [value], None
    if has_default := len(others) > 1 and b.family(others[1]) is not Family.NULL:
        terms = [as_computed(value), as_computed(casts.cast(b, others[1], b.type(value)))]
    if not others:
        amount = 1
    elif not (pa.types.is_integer(kind := b.type(others[0])) or pa.types.is_null(kind)):
        raise b.refuse(f"the second argument must be an integer, not {kind}")
    elif (amount := b.value(term := b.cast(others[0], pa.int64()))) is None:
        terms.append(as_computed(term))
    return Pick(how, b.finish(terms), amount, has_default)


def _aggregate(name: str, call: WindowCall, schema: pa.Schema, text: str) -> Aggregate:
    alone = calls.BareCall(call.window)
    found = find_calls(node := sql.parse(alone), alone)
    if not found or found[0].node is not node:
        others = ", ".join(FUNCTIONS)
        raise refusal(
            text, f"`{sql.shortened(alone)}` cannot take OVER; aggregates can, and {others}"
        )
    plan = plan_aggregation((), ((name, alone),), schema)
    (summary,) = plan.summaries
    if call.frame.is_whole:
        # A group's max passes over NaNs, but a window's is DuckDB's, which takes them.
        takes_nans = summary.function == "max" and pa.types.is_floating(summary.signature.result)
        return Aggregate(alone, plan, is_grouped=not takes_nans)
    if summary.is_distinct or summary.function not in MOVING:
        raise refusal(
            text,
            f"{written_name(node)}{' with DISTINCT' * summary.is_distinct} is supported only over "
            "a whole partition; leave out the window's ORDER BY and its frame",
        )
    return Aggregate(alone, plan, is_grouped=False)
