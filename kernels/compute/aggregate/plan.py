"""What an aggregate step computes, checked against a schema."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from tailrace.kernels.columns.names import Names
from tailrace.kernels.compute.aggregate import measures
from tailrace.kernels.compute.aggregate.calls import Call, find_calls, refusal, written_name
from tailrace.kernels.compute.aggregate.functions import AGGREGATES, Signature
from tailrace.kernels.compute.aggregate.measures import Accumulate
from tailrace.kernels.compute.aggregate.scope import KeyEntry, ResultBinder, parse_key
from tailrace.kernels.compute.expressions import sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.builder import BOOL
from tailrace.kernels.compute.expressions.evaluate import result_types
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.keys.keys import has_order
from tailrace.kernels.compute.plan_cache import cached_plan
from tailrace.kernels.errors import UsageError


class Key(NamedTuple):
    """One grouping key of an aggregate step."""

    field: pa.Field
    # Which result of `arguments` it is; None for the input's column of that name.
    result: int | None


class Argument(NamedTuple):
    """A result of the arguments' program, made null wherever one of the results `masks` is."""

    result: int
    masks: tuple[int, ...]


class Measure(NamedTuple):
    """One column of a partial table. A sum's state serves its average too."""

    accumulate: Accumulate
    arguments: tuple[Argument, ...]  # none for count(*)
    types: tuple[pa.DataType, ...]


class Summary(NamedTuple):
    """What one call gives for each group."""

    function: str
    measures: tuple[int, ...]
    is_distinct: bool  # if so, its only measure lists the distinct values
    signature: Signature
    origin: str  # its value's SQL, for messages


class Output(NamedTuple):
    """One value of the result."""

    field: pa.Field
    source: int  # an index into the keys, then the summaries, then `combination`'s results


class Aggregation(NamedTuple):
    """An aggregate step for one schema.

    `arguments` computes the keys and the functions' arguments. `combination` computes the values
    that are more than a single call, from a table of the keys and summaries whose columns are named
    by number.
    """

    keys: tuple[Key, ...]
    arguments: Program
    measures: tuple[Measure, ...]
    summaries: tuple[Summary, ...]
    combination: Program
    outputs: tuple[Output, ...]

    @property
    def columns(self) -> list[str]:
        plain = (key.field.name for key in self.keys if key.result is None)
        return [*plain, *self.arguments.named]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*(key.field for key in self.keys), *(x.field for x in self.outputs)])


class _Value(NamedTuple):
    name: str
    text: str
    tree: exp.Expr
    calls: list[Call]


def parse_value(text: str) -> tuple[exp.Expr, list[Call]]:
    """Checks what can be checked without a schema."""
    tree = sql.parse(text).unnest()
    return tree, find_calls(tree, text)


@cached_plan
def plan_aggregation(
    by: tuple[str, ...], values: tuple[tuple[str, str], ...], schema: pa.Schema
) -> Aggregation:
    binder, names = Binder(schema), Names(schema.names)
    with _naming("by"):
        entries = [parse_key(entry, names) for entry in by]
        key_terms = [None if key.is_column else binder.bind(key.tree) for key in entries]
    _require_distinct_names(entries, [name for name, _ in values])
    parsed: list[_Value] = []
    bound: dict[int, tuple[list[int], list[int]]] = {}
    for name, text in values:
        with _naming(name):
            parsed.append(value := _Value(name, text, *parse_value(text)))
            bound |= {id(call.node): _bind(binder, call, text) for call in value.calls}
    terms = [*key_terms, *(term for both in bound.values() for part in both for term in part)]
    places = {t: k for k, t in enumerate(dict.fromkeys(t for t in terms if t is not None))}
    program = binder.builder.finish(list(places))
    types = list(map(_decoded, result_types(program, schema)))
    keys = tuple(
        _key(entry, None if term is None else places[term], types, schema, names)
        for entry, term in zip(entries, key_terms, strict=True)
    )
    made: dict[Measure, int] = {}
    summaries: list[Summary] = []
    columns = {}
    for value in parsed:
        for call in value.calls:
            arguments, masks = ([places[term] for term in part] for part in bound[id(call.node)])
            columns[id(call.node)] = len(keys) + len(summaries)
            with _naming(value.name):
                summaries.append(_summary(call, value.text, arguments, masks, types, made))
    given = [*(key.field.type for key in keys), *(s.signature.result for s in summaries)]
    combination, outputs = _outputs(
        parsed, ResultBinder(schema, entries, given, columns), given, columns
    )
    return Aggregation(keys, program, tuple(made), tuple(summaries), combination, outputs)


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def _require_distinct_names(keys: Sequence[KeyEntry], values: Sequence[str]) -> None:
    seen: set[str] = set()
    for key in keys:
        if key.name in seen:
            raise UsageError(f"by: {key.name!r} names two keys; give one another name with AS")
        seen.add(key.name)
    if both := [name for name in values if name in seen]:
        raise UsageError(f"{both[0]!r} names both a key and a value")


def _decoded(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _key(
    entry: KeyEntry,
    result: int | None,
    types: Sequence[pa.DataType],
    schema: pa.Schema,
    names: Names,
) -> Key:
    if result is None:
        field = schema.field(names.places[entry.name])
        field = field.with_type(_decoded(field.type))
    else:
        field = pa.field(entry.name, types[result])
    if not has_order(field.type):
        raise UsageError(f"by: {entry.name!r} is {field.type}, which cannot be a key")
    return Key(field, result)


def _bind(binder: Binder, call: Call, text: str) -> tuple[list[int], list[int]]:
    """Binds a call's arguments, and masks that are null in the rows that its FILTER drops."""
    b, bound = binder.builder, [binder.bind(argument) for argument in call.arguments]
    b.origin = f"`{sql.shortened(text)}`"
    terms = [b.cast(t, AGGREGATES[call.function].converted(b.type(t))) for t in bound]
    if call.condition is None:
        return terms, []
    is_kept = b.truth(binder.bind(call.condition))

    def kept(term: int) -> int:
        return b.choose([is_kept], [term, b.literal(None, b.type(term))])

    # A dropped row must not raise a fault. A bare column has none, so it need not be copied.
    needs_mask = not terms
    for k, argument in enumerate(call.arguments):
        node = argument.unnest()
        is_bare = isinstance(node, exp.Column) and not node.table and terms[k] == bound[k]
        if is_bare or b.family(terms[k]) in (Family.NULL, Family.OTHER):
            needs_mask = True
        else:
            terms[k] = kept(terms[k])
    masks = [kept(b.literal(1, BOOL))] if needs_mask else []
    return (terms, masks) if terms else (masks, [])


def _summary(
    call: Call,
    text: str,
    arguments: Sequence[int],
    masks: Sequence[int],
    types: Sequence[pa.DataType],
    made: dict[Measure, int],
) -> Summary:
    """Plans one call, and adds the measures that it needs to `made`."""
    row, given = AGGREGATES[call.function], tuple(types[k] for k in arguments)
    result = row.result_type(*given)
    if result is None or (call.is_distinct and not has_order(given[0])):
        what = f"{'distinct ' * call.is_distinct}values of {' and '.join(map(str, given))}"
        raise refusal(text, f"{written_name(call.node)} cannot take {what}")
    masked = [Argument(k, tuple(sorted({*masks, *arguments} - {k}))) for k in arguments]
    numbers = []
    for accumulate, used in (
        [(measures.distinct_values, (0,))] if call.is_distinct else row.measures
    ):
        own = tuple(masked[k] for k in used) if masked else ()
        measure = Measure(accumulate, own, tuple(types[argument.result] for argument in own))
        numbers.append(made.setdefault(measure, len(made)))
    result = pa.list_(result) if call.fractions.is_list else result
    signature = Signature(given, result, call.fractions)
    return Summary(call.function, tuple(numbers), call.is_distinct, signature, sql.shortened(text))


def _outputs(
    values: Sequence[_Value],
    binder: ResultBinder,
    given: Sequence[pa.DataType],
    columns: dict[int, int],
) -> tuple[Program, tuple[Output, ...]]:
    """Binds the values. `given` types the keys and summaries, and `columns` locates each call."""
    terms: list[int] = []
    sources = []
    for name, _, tree, _ in values:
        with _naming(name):
            binder.define(name, term := binder.bind(tree))
        sources.append(columns.get(id(tree), len(given) + len(terms)))
        if id(tree) not in columns:
            terms.append(term)
    program = binder.builder.finish(terms)
    numbered = pa.schema((str(k), kind) for k, kind in enumerate(given))
    types, outputs = [*given, *result_types(program, numbered)], []
    for value, source in zip(values, sources, strict=True):
        is_count = source < len(given) and value.calls[0].function == "count"
        outputs.append(Output(pa.field(value.name, types[source], nullable=not is_count), source))
    return program, tuple(outputs)
