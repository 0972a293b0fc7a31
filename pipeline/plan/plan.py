"""A job's steps, checked against its input and arranged in stages. Planning reads no rows."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Sequence

import pyarrow as pa

from tailrace.kernels.compute.expressions.binder import condition_program
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.inputs.files import FileSource, with_csv_repairs
from tailrace.pipeline.inputs.source import Remainder, Selection, Source
from tailrace.pipeline.plan.column_steps import Select
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.order_steps import with_top_rows
from tailrace.pipeline.plan.stage import Stage
from tailrace.pipeline.plan.step import Barrier, Step, schemas_through, without_unused_columns
from tailrace.pipeline.plan.steps import Filter


class Plan:
    """A list of stages, each after those that it depends on. The last one gives the result.

    With `prune`, filters rule out parts of files by their statistics.
    """

    stages: list[Stage]
    schema: pa.Schema | None  # the result's, unless a map step hides it

    sides: dict[str, Plan]  # of its joins' other sides, by their steps' keys

    def __init__(self, source: Source, steps: Sequence[Step], prune: bool = True) -> None:
        self.steps, self._prunes = steps, prune
        _require_no_model_after_fit(steps)
        self.source = with_csv_repairs(source, self._build)

    @property
    def selection(self) -> Selection:
        """What it reads of its source."""
        return self.stages[-1].selection

    @property
    def with_sides(self) -> list[Plan]:
        """Itself, and the plans of its joins' other sides at any depth."""
        return [self, *(plan for side in self.sides.values() for plan in side.with_sides)]

    @property
    def may_be_long(self) -> bool:
        """Whether one table of its result can be so long that it is written as several parts."""
        return any(step.may_be_long for step in self.steps)

    def only(self, remainder: Remainder) -> Plan:
        """The same steps and types for a part of its files. It must have no reduction."""
        whole, other = self.selection, copy.copy(self)
        assert whole.only
        part = whole.only(remainder)._replace(unreadable=whole.unreadable, left_out=whole.left_out)
        other.stages = [*self.stages[:-1], dataclasses.replace(self.stages[-1], source=part)]
        return other

    def _build(self, source: Source) -> None:
        schemas = schemas_through(self.steps, source.schema)
        keeps_all = not any(step.picks_columns for step in self.steps[: len(schemas) - 1])
        if keeps_all and isinstance(source, FileSource):
            source.require_same_columns()
        steps, needed = without_unused_columns(with_top_rows(self.steps), source.schema)
        self.sides = {}
        steps = [self._with_side(step) if isinstance(step, Join) else step for step in steps]
        names = [name for name in source.schema.names if name in needed]
        selection = source.select(names, _conditions(self.steps, schemas) if self._prunes else [])
        schemas = schemas_through(steps, selection.schema)
        self.schema = schemas[-1] if len(schemas) > len(steps) else None
        if self.schema is not None and not self.schema.names:
            first = source.paths[0] if isinstance(source, FileSource) else "it"
            raise UsageError(f"input.path: {without_secrets(first)} has no columns")
        self.stages = [stage for side in self.sides.values() for stage in side.stages]
        self._add_stages(selection, steps)

    def _with_side(self, step: Join) -> Join:
        """Plans its other side, for the columns that it reads. Workers get the step without it."""
        other, used = step.other, step.other_columns
        assert other
        steps, names = list(other.steps), step.other_schema.names if step.other_schema else []
        if used is not None and used != set(names):
            steps.append(Select(tuple(name for name in names if name in used), number=len(steps)))
        try:
            side = self.sides[step.key] = Plan(other.source, steps, other.reading.prunes)
        except UsageError as error:
            raise UsageError(f"{step.key}: {error}") from None
        return dataclasses.replace(step, other=None, other_schema=side.schema)

    def _add_stages(self, source: Selection | Stage, steps: Sequence[Step]) -> None:
        """Each reduction ends a stage, whose result is the source of the next."""
        ends = [place + 1 for place, step in enumerate(steps) if isinstance(step, Barrier)]
        start = 0
        for end in dict.fromkeys([*ends, len(steps)]):
            own, start = list(steps[start:end]), end
            sides = {name: self.sides[name].stages[-1] for step in own for name in step.side_names}
            reduction = own[-1] if own and isinstance(own[-1], Barrier) else None
            source = Stage(source, tuple(own[:-1] if reduction else own), reduction, sides)
            self.stages.append(source)


def _require_no_model_after_fit(steps: Sequence[Step]) -> None:
    models = [step for step in steps if step.name in ("fit", "predict")]
    for earlier, step in itertools.pairwise(models):
        if earlier.name == "fit":
            raise UsageError(
                f"{step.key}: a fit leaves only its coefficients; give it `save`, and put this "
                "step in another job"
            )


def _conditions(steps: Sequence[Step], schemas: Sequence[pa.Schema]) -> list[Program]:
    """The filters that apply to the input's rows. Columns that steps made count as unknown."""
    conditions, unchanged = [], set(schemas[0].names)
    for step, given, after in zip(steps, schemas, schemas[1:], strict=False):
        if isinstance(step, Barrier):
            break
        if isinstance(step, Filter):
            program = condition_program(step.condition, given)
            instructions = tuple(
                item._replace(operation="unknown")
                if item.operation == "column" and item.detail not in unchanged
                else item
                for item in program.instructions
            )
            conditions.append(program._replace(instructions=instructions))
        unchanged = step.unchanged(unchanged) & set(after.names)
    return conditions
