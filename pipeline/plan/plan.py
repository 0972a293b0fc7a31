"""A job's steps, checked against its input and arranged in stages. Planning reads no rows."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import pyarrow as pa

from tailrace.kernels.compute.expressions.binder import condition_program
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.inputs.files import FileSource, with_csv_repairs
from tailrace.pipeline.inputs.source import Remainder, Selection, Source
from tailrace.pipeline.plan.stage import Stage
from tailrace.pipeline.plan.step import Barrier, Step, schemas_through, without_unused_columns
from tailrace.pipeline.plan.steps import Filter


class Plan:
    """A list of stages, each after those that it depends on. The last one gives the result.

    With `prune`, filters rule out parts of files by their statistics. `sides` has a plan for each
    of the steps' `side_names`.
    """

    stages: list[Stage]
    schema: pa.Schema | None  # the result's, unless a map step hides it

    def __init__(
        self,
        source: Source,
        steps: Sequence[Step],
        prune: bool = True,
        sides: Mapping[str, Plan] | None = None,
    ) -> None:
        self.steps, self._prunes, self._sides = steps, prune, sides or {}
        _require_no_model_after_fit(steps)
        self.source = with_csv_repairs(source, self._build)

    @property
    def selection(self) -> Selection:
        """What it reads of its source."""
        return self.stages[-1].selection

    def only(self, remainder: Remainder) -> Plan:
        """The same steps and types for a part of its files. It must have no reduction."""
        whole, other = self.selection, copy.copy(self)
        assert whole.only
        part = whole.only(remainder)._replace(unreadable=whole.unreadable, left_out=whole.left_out)
        other.stages = [dataclasses.replace(stage, source=part) for stage in self.stages]
        return other

    def _build(self, source: Source) -> None:
        schemas = schemas_through(self.steps, source.schema)
        keeps_all = not any(step.picks_columns for step in self.steps[: len(schemas) - 1])
        if keeps_all and isinstance(source, FileSource):
            source.require_same_columns()
        steps, needed = without_unused_columns(self.steps, source.schema)
        names = [name for name in source.schema.names if name in needed]
        selection = source.select(names, _conditions(self.steps, schemas) if self._prunes else [])
        schemas = schemas_through(steps, selection.schema)
        self.schema = schemas[-1] if len(schemas) > len(steps) else None
        if self.schema is not None and not self.schema.names:
            first = source.paths[0] if isinstance(source, FileSource) else "it"
            raise UsageError(f"input.path: {without_secrets(first)} has no columns")
        self.stages = [stage for side in self._sides.values() for stage in side.stages]
        self._add_stages(selection, steps)

    def _add_stages(self, source: Selection | Stage, steps: Sequence[Step]) -> None:
        """Each reduction ends a stage, whose result is the source of the next."""
        ends = [place + 1 for place, step in enumerate(steps) if isinstance(step, Barrier)]
        start = 0
        for end in dict.fromkeys([*ends, len(steps)]):
            own, start = list(steps[start:end]), end
            sides = {name: self._sides[name].stages[-1] for step in own for name in step.side_names}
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
