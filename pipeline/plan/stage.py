"""A stage: the part of a job that treats each partition alone, up to a reduction."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.pipeline.inputs.file import estimated_row_bytes
from tailrace.pipeline.inputs.source import Selection
from tailrace.pipeline.plan.pushdown import Narrowing
from tailrace.pipeline.plan.step import Barrier, Step, schemas_through


@dataclass(frozen=True, eq=False)
class Stage:
    """Runs `steps` on each partition of `source`. Any `reduction` then makes one table of them.

    `source` is rows of files or of memory, or else an earlier stage that has a reduction.
    `sides` are the stages that make whole tables which steps ask for by name, such as a join's
    build side. They run first, and each worker is sent their tables once. If the source is the
    results of other stages, those are its `inputs`, and run first too.
    """

    source: Selection | Stage
    steps: tuple[Step, ...]
    reduction: Barrier | None = None
    sides: Mapping[str, Stage] = field(default_factory=dict)
    inputs: tuple[Stage, ...] = ()
    narrowing: Narrowing | None = None

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return (*self.steps, self.reduction) if self.reduction else self.steps

    @property
    def chain(self) -> list[Stage]:
        """The stages that its rows pass through: first the one that reads them, and itself last."""
        stages = [self]
        while isinstance(earlier := stages[-1].source, Stage):
            stages.append(earlier)
        return stages[::-1]

    @property
    def selection(self) -> Selection:
        """What the first stage of its chain reads."""
        source = self.chain[0].source
        assert isinstance(source, Selection)
        return source

    def added_row_bytes(self) -> int:
        """Estimates the bytes that the chain's first stage adds to each row that it reads."""
        read = self.selection.schema
        schemas, names = schemas_through(self.chain[0].all_steps, read), set(read.names)
        added = {item.name: item for schema in schemas for item in schema if item.name not in names}
        return round(estimated_row_bytes(pa.schema(added.values()), 0))
