"""What a job reads and does, checked and narrowed. Needs no cluster."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from tailrace.kernels.compute.expressions.binder import condition_program
from tailrace.kernels.compute.expressions.program import Program
from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.inputs.file import estimated_row_bytes
from tailrace.pipeline.inputs.files import FileSource, with_csv_repairs
from tailrace.pipeline.inputs.source import Source
from tailrace.pipeline.plan.steps import Aggregate, Filter, Step, schemas_through


class Plan:
    def __init__(self, source: Source, steps: Sequence[Step], prune: bool = True) -> None:
        self.aggregates = any(isinstance(step, Aggregate) for step in steps)
        self.source = with_csv_repairs(source, lambda found: self._build(found, steps, prune))

    def _build(self, source: Source, steps: Sequence[Step], prune: bool) -> None:
        schemas = schemas_through(steps, source.schema)
        keeps_all = not any(step.picks_columns for step in steps[: len(schemas) - 1])
        if keeps_all and isinstance(source, FileSource):
            source.require_same_columns()
        self.steps, needed = _narrowed(steps, schemas)
        names = [name for name in source.schema.names if name in needed]
        self.reading = source.reading(names, _conditions(steps, schemas) if prune else [])
        schemas = schemas_through(self.steps, self.reading.schema)
        self.schema = schemas[-1] if len(schemas) > len(steps) else None
        if self.schema is not None and not self.schema.names:
            first = source.paths[0] if isinstance(source, FileSource) else "it"
            raise UsageError(f"input.path: {without_secrets(first)} has no columns")
        added = {f.name: f for schema in schemas for f in schema if f.name not in names}
        self.added_row_bytes = round(estimated_row_bytes(pa.schema(added.values()), 0))


def _narrowed(
    steps: Sequence[Step], schemas: Sequence[pa.Schema]
) -> tuple[tuple[Step, ...], set[str]]:
    """The steps with filters that copy only what is used later, and the columns to read."""
    narrowed, wanted = list(steps), set(schemas[-1].names)
    for number in reversed(range(len(schemas) - 1)):
        step, given = steps[number], schemas[number]
        if isinstance(step, Filter):
            kept = tuple(name for name in given.names if name in wanted)
            narrowed[number] = dataclasses.replace(step, kept=kept)
        wanted = step.needs(given, wanted) & set(given.names)
    return tuple(narrowed), wanted


def _conditions(steps: Sequence[Step], schemas: Sequence[pa.Schema]) -> list[Program]:
    """The filters that apply to the input's rows. Columns that steps made count as unknown."""
    conditions, unchanged = [], set(schemas[0].names)
    for step, given, after in zip(steps, schemas, schemas[1:], strict=False):
        if isinstance(step, Aggregate):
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
