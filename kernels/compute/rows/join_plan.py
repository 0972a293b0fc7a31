"""Checking a join against the schemas of its two tables."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.types import is_bytes, plain_type, with_large_offsets
from tailrace.kernels.compute.expressions import kinds, sql
from tailrace.kernels.compute.expressions.binder import Binder
from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.keys.keys import has_order
from tailrace.kernels.compute.plan_cache import cached_plan
from tailrace.kernels.compute.rows.join import FILTERING, How, JoinPlan
from tailrace.kernels.errors import UsageError

NamePairs = tuple[tuple[str, str], ...]


def added_names(on: NamePairs, suffix: str, left: pa.Schema, right: pa.Schema) -> NamePairs:
    """Returns the right's columns, each with the name that it has in the result.

    A key that has the same name on both sides is there only once, as with SQL's USING.
    """
    shared, ours = {name for name, other in on if name == other}, set(left.names)
    added = [(n, n + suffix if n in ours else n) for n in right.names if n not in shared]
    taken = ours | set(right.names)
    for old, new in added:
        if new != old and new in taken:
            raise UsageError(
                f"both sides have a column {old!r}, and {new!r} is taken too; choose another suffix"
            )
    return tuple(added)


class JoinTerms(NamedTuple):
    """What a join does, whatever its tables are."""

    on: NamePairs  # without any, every pair of rows can match
    how: How
    condition: str | None = None
    null_safe: frozenset[int] = frozenset()  # the places in `on` at which a null matches a null
    mark: str | None = None  # the column that a mark join adds


@cached_plan
def plan_join(
    terms: JoinTerms,
    added: NamePairs,
    kept: tuple[str, ...] | None,
    left: pa.Schema,
    right: pa.Schema,
) -> JoinPlan:
    """Checks a join. `kept` names the wanted columns of the result, or is None for all."""
    ours, theirs, how = Names(left.names), Names(right.names), terms.how
    pairs = [
        (left.field(ours.index(a, "its input")), right.field(theirs.index(b, "the other side")))
        for a, b in terms.on
    ]
    types = [_key_type(*pair) for pair in pairs]
    keys = [_keys([pair[side] for pair in pairs], types, terms.null_safe) for side in (0, 1)]
    beside = [right.field(old).with_name(new) for old, new in added]
    both = pa.schema([*left, *(f.with_nullable(f.nullable or how != "inner") for f in beside)])
    try:
        program = None if terms.condition is None else _condition(terms.condition, both)
    except UsageError as error:
        raise UsageError(f"condition: {error}") from None
    schema = left if how in FILTERING else both
    schema = schema.append(pa.field(terms.mark, pa.bool_())) if terms.mark else schema
    schema = schema if kept is None else pa.schema(map(schema.field, kept))
    return JoinPlan(how, keys[0], keys[1], added, program, schema)


def _condition(text: str, schema: pa.Schema) -> Program:
    """Binds a condition, and computes it even if it is a column, whose nulls could be any bits."""
    binder = Binder(schema)
    binder.builder.origin = f"`{sql.shortened(text)}`"
    term = binder.bind(sql.parse(text))
    return binder.builder.finish([binder.builder.join("and", [term, term])])


def _key_type(a: pa.Field, b: pa.Field) -> pa.DataType | None:
    """Returns the type that both are cast to, or None if they can be compared as they are."""
    x, y = plain_type(a.type), plain_type(b.type)
    for field, kind in ((a, x), (b, y)):
        if not has_order(kind):
            raise UsageError(f"on: column {field.name!r} is {kind}, which cannot be a key")
    if with_large_offsets(x) == with_large_offsets(y) and x != pa.null():
        return None
    common = kinds.common_type(kinds.computed_type(x), kinds.computed_type(y))
    if common is None or kinds.family(common) is Family.OTHER:
        hint = "; CAST one in a derive step" if is_bytes(x) != is_bytes(y) else ""
        raise UsageError(f"on: {a.name!r} is {x} and {b.name!r} is {y}, which do not mix{hint}")
    return pa.int8() if common == pa.null() else common


def _keys(
    fields: Sequence[pa.Field], types: Sequence[pa.DataType | None], null_safe: Collection[int]
) -> Program:
    b, terms = Builder(), []
    for place, (field, kind) in enumerate(zip(fields, types, strict=True)):
        term = column_as(b, field, kind)
        if place in null_safe:
            # It becomes two keys that are never null: whether it is, and its value or else a zero.
            b.require(term, [family for family in Family if family is not Family.OTHER], "a key")
            zero = {Family.TEXT: b"", Family.FLOAT: 0.0}.get(b.family(term), 0)
            terms.append(is_null := b.is_null(term))
            term = b.choose([is_null], [b.literal(zero, b.type(term)), term])
        terms.append(term)
    return b.finish(terms or [b.literal(0, pa.int8())])


def column_as(b: Builder, field: pa.Field, kind: pa.DataType | None) -> int:
    """Returns a term for a column, cast to `kind` unless that is None."""
    b.origin = f"column {field.name!r}"
    b.named.append(field.name)
    stored = plain_type(field.type)
    term = b.emit("column", detail=field.name, to=kinds.computed_type(stored))
    if kind is None or with_large_offsets(stored) == with_large_offsets(kind):
        return term
    if b.type(term) != kind:
        return b.cast(term, kind)
    # Loading converts it, but a program would hand back a bare column in its stored type.
    return b.choose([b.literal(1, pa.bool_())], [term, term])
