"""What a plan can tell its source about the rows that it needs, by its filters and its joins."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.compute.aggregate import phases
from tailrace.kernels.compute.aggregate.plan import plan_aggregation
from tailrace.kernels.compute.expressions import kinds, vectors
from tailrace.kernels.compute.expressions.binder import condition_program
from tailrace.kernels.compute.expressions.builder import Builder
from tailrace.kernels.compute.expressions.kinds import Family
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.compute.order.launch import extent
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.source import Selection
from tailrace.pipeline.plan.column_steps import Rename
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.sql_steps import Filter
from tailrace.pipeline.plan.step import Barrier, Measurement, Step

# Below this, reading all of an input costs less than finding out what could be left out.
LEAST_NARROWED_ROWS = 1 << 18
# A range of keys that covers more of a column's own range than this is not worth a new survey.
_MOST_COVERED = 0.9
_BOUNDED = Family.EXACT, Family.INSTANT, Family.TEXT


def origins(
    steps: Sequence[Step], schemas: Sequence[pa.Schema]
) -> Iterator[tuple[Step, pa.Schema, Mapping[str, str]]]:
    """Yields each step before the first barrier, with its input's schema and a map of names.

    The map has the columns that are still as they were read, and gives their names in the source.
    """
    names = {name: name for name in schemas[0].names}
    for step, given, after in zip(steps, schemas, schemas[1:], strict=False):
        if isinstance(step, Barrier):
            break
        yield step, given, names
        if isinstance(step, Rename):
            names = {new: names[old] for old, new in step.names(given) if old in names}
        else:
            names = {name: names[name] for name in step.unchanged(set(names)) & set(after.names)}


def conditions_of(steps: Sequence[Step], schemas: Sequence[pa.Schema]) -> list[Program]:
    """Returns the filters as programs over the source's columns, to be tried on its statistics.

    A column that a step has made or changed counts as unknown.
    """
    conditions = []
    for step, given, names in origins(steps, schemas):
        if isinstance(step, Filter):
            program = condition_program(step.condition, given)
            instructions = tuple(
                item
                if item.operation != "column"
                else item._replace(detail=names[item.detail])
                if item.detail in names
                else item._replace(operation="unknown")
                for item in program.instructions
            )
            conditions.append(program._replace(instructions=instructions))
    return conditions


def narrowing_key(step: Step, given: pa.Schema, names: Mapping[str, str]) -> tuple[str, str] | None:
    """Returns a column of the source and the other side's key that it is joined to, or None.

    The join drops every row whose value lies outside that key's range, so those need not be read.
    """
    if not (isinstance(step, Join) and step.is_of_query and step.terms.how in ("inner", "semi")):
        return None
    assert step.other_schema is not None
    for place, (ours, theirs) in enumerate(step.terms.on):
        types = given.field(ours).type, step.other_schema.field(theirs).type
        families = {kinds.family(kinds.computed_type(kind)) for kind in types}
        is_bounded = len(families) == 1 and families.pop() in _BOUNDED
        if ours in names and is_bounded and place not in step.terms.null_safe:
            return names[ours], theirs
    return None


@dataclass(frozen=True, eq=False)
class KeyRange(Measurement):
    """The last step of a side. It finds the least and the greatest key of each of its tables."""

    name: ClassVar[str] = "join"
    column: str

    @classmethod
    def from_options(cls, options: Any, folder: Path) -> Self:
        return cls(options)

    def schema(self, given: pa.Schema) -> pa.Schema:
        return given

    def needs(self, given: pa.Schema, wanted: set[str]) -> set[str]:
        return wanted | {self.column}

    def measure(self, table: Table) -> tuple[Table, Any]:
        column = table[self.column]
        if isinstance(column, DeviceColumn) and pa.types.is_integer(column.type):
            return table, (column.type, *(extent(column.device, column) or (None, None)))
        keys = Table(table.device, [pa.field("key", column.type)], [column], len(table))
        plan = plan_aggregation((), (("low", "min(key)"), ("high", "max(key)")), keys.schema)
        kind = kinds.computed_type(column.type)
        ends = phases.result(plan, phases.partial(plan, keys)).to_arrow().columns
        return table, (kind, *(vectors.only_value(vectors.from_arrow(end, kind)) for end in ends))


class Narrowing(NamedTuple):
    """What a stage needs to select its rows again, once the ranges of its sides' keys are known."""

    source: FileSource
    names: Sequence[str]
    conditions: Sequence[Program]
    columns: Mapping[str, str]  # for each side's name, the source's column that its keys bound

    def selection(self, findings: Mapping[str, Sequence[Any]]) -> Selection | None:
        """Selects the rows within the ranges that each side's `KeyRange` has found.

        Returns None if that would leave out too little to be worth a new survey.
        """
        found = (self._within(name, findings[side]) for side, name in self.columns.items())
        added = [program for program in found if program]
        return self.source.select(self.names, [*self.conditions, *added]) if added else None

    def _within(self, name: str, findings: Sequence[Any]) -> Program | None:
        b, kind = Builder(), findings[0][0]
        filled = [ends for _, *ends in findings if ends[0] is not None]
        if not filled:
            return b.finish([b.literal(0, pa.bool_())])
        low, high = min(ends[0] for ends in filled), max(ends[1] for ends in filled)
        own_kind = kinds.computed_type(self.source.schema.field(name).type)
        own = self.source.bounds(name) if pa.types.is_integer(kind) else None
        if own and min(high, own[1]) - max(low, own[0]) >= _MOST_COVERED * (own[1] - own[0]) > 0:
            return None
        column = b.emit("column", detail=name, to=own_kind)
        ends = (b.literal(low, kind), column), (column, b.literal(high, kind))
        return b.finish([b.join("and", [b.compare("le", *pair) for pair in ends])])
