"""A job's steps, checked against its input and arranged in stages. Planning reads no rows."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.inputs.csv_repairs import with_csv_repairs
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.source import Remainder, Selection, Source
from tailrace.pipeline.plan import pushdown
from tailrace.pipeline.plan.column_steps import Select
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.order_steps import with_top_rows
from tailrace.pipeline.plan.pushdown import (
    KeyRange,
    Narrowing,
    conditions_of,
    narrowing_key,
    origins,
)
from tailrace.pipeline.plan.query import Query, Results, SqlSource
from tailrace.pipeline.plan.stage import Stage
from tailrace.pipeline.plan.step import (
    Barrier,
    Step,
    keeps_all_columns,
    schemas_through,
    without_unused_columns,
)


class Plan:
    """A job's steps as a list of stages, each after those that it depends on.

    The last stage gives the result. Making a plan checks each step against its input's schema, and
    drops the columns that nothing uses.

    With `prune`, filters rule out parts of files by their statistics.
    """

    stages: list[Stage]
    schema: pa.Schema | None  # the result's, unless a map step hides it
    sides: dict[str, Plan]  # the plans of its joins' other sides, by `side_name`
    inputs: list[Plan]  # the plans of the queries whose results it reads

    def __init__(
        self,
        source: Source,
        steps: Sequence[Step],
        prune: bool = True,
        shared: dict[Query, Plan] | None = None,
    ) -> None:
        """A nested plan is given `shared`, so that a query which is read twice is planned once."""
        self.job_source, self.job_steps = source, steps  # as they were given
        self.partition_rows = None
        while isinstance(source, SqlSource):
            query = source.query
            source, steps, prune = query.source, [*query.steps, *steps], query.reading.prunes
            self.partition_rows = query.reading.partition_rows
        self.steps, self._prunes = steps, prune
        self._is_within, self._shared = shared is not None, {} if shared is None else shared
        _require_no_model_after_fit(steps)
        self.source = with_csv_repairs(source, self._build)

    @property
    def selection(self) -> Selection:
        """The columns and rows that the plan reads from its source."""
        return self.stages[-1].selection

    @property
    def with_sides(self) -> list[Plan]:
        """This plan, and the plans of its sides and inputs at any depth, each once."""
        plans, seen = [self], {self}
        for plan in plans:
            within = dict.fromkeys([*plan.sides.values(), *plan.inputs])
            plans += [each for each in within if each not in seen]
            seen.update(within)
        return plans

    @property
    def has_query(self) -> bool:
        """Whether the SQL planner chose some of the stages. Another run may then choose others."""
        return any(isinstance(plan.job_source, SqlSource) for plan in self.with_sides)

    @property
    def may_be_long(self) -> bool:
        """Whether one table of its result can be so long that it is written as several parts."""
        return isinstance(self.job_source, SqlSource) or any(s.may_be_long for s in self.steps)

    def only(self, remainder: Remainder) -> Plan:
        """Returns the same plan for some of its files. The plan must have no reduction."""
        whole, other = self.selection, copy.copy(self)
        assert whole.only
        part = whole.only(remainder)._replace(unreadable=whole.unreadable, left_out=whole.left_out)
        other.stages = [*self.stages[:-1], dataclasses.replace(self.stages[-1], source=part)]
        return other

    def _build(self, source: Source) -> None:
        schemas = schemas_through(self.steps, source.schema)
        if keeps_all_columns(self.steps[: len(schemas) - 1]) and isinstance(source, FileSource):
            source.require_same_columns()
        steps, needed = without_unused_columns(with_top_rows(self.steps), source.schema)
        keys, bounded = self._narrowing_keys(source, schemas), dict[str, str]()
        self.sides = {}
        for place, step in enumerate(steps):
            if isinstance(step, Join):
                column, key = keys.get(place, (None, None))
                steps[place] = planned = self._with_side(step, key)
                bounded |= {planned.side_name: column} if column else {}
        self.inputs = list(map(self._input, source.queries)) if isinstance(source, Results) else []
        names = [name for name in source.schema.names if name in needed]
        conditions = conditions_of(self.steps, schemas) if self._prunes else []
        selection = source.select(names, conditions)
        schemas = schemas_through(steps, selection.schema)
        self.schema = schemas[-1] if len(schemas) > len(steps) else None
        if self.schema is not None and not (self.schema.names or self._is_within):
            first = source.paths[0] if isinstance(source, FileSource) else "it"
            raise UsageError(f"input.path: {without_secrets(first)} has no columns")
        self.stages = [stage for side in self.sides.values() for stage in side.stages]
        narrowing = None
        if bounded and isinstance(source, FileSource):
            narrowing = Narrowing(source, names, conditions, bounded)
        self._add_stages(selection, steps, narrowing)

    def _narrowing_keys(
        self, source: Source, schemas: Sequence[pa.Schema]
    ) -> dict[int, tuple[str, str]]:
        """Finds the joins whose keys may rule out some of the input's rows.

        The result maps a join's place among the steps to its `narrowing_key`.
        """
        is_large = isinstance(source, FileSource) and source.rows >= pushdown.LEAST_NARROWED_ROWS
        if not (self._prunes and is_large):
            return {}
        keys = (narrowing_key(*found) for found in origins(self.steps, schemas))
        return {place: key for place, key in enumerate(keys) if key}

    def _with_side(self, step: Join, measured_key: str | None) -> Join:
        """Plans a join's other side, for just the columns that the join reads.

        Returns the step as workers get it, with a `side_name` in place of the query.
        """
        other, used, name = step.other, step.other_columns, f"side {len(self.sides)}"
        assert other
        steps, names = list(other.steps), step.other_schema.names if step.other_schema else []
        marks: dict[str, Any] = {"number": len(steps), "is_of_query": step.is_of_query}
        if used is not None and used != set(names):
            steps.append(Select(tuple(name for name in names if name in used), **marks))
        if measured_key:
            steps.append(KeyRange(measured_key, **marks))
        try:
            side = self.sides[name] = Plan(other.source, steps, other.reading.prunes, self._shared)
        except UsageError as error:
            raise UsageError(f"{step.key}: {str(error).removeprefix('sql: ')}") from None
        return dataclasses.replace(step, other=None, other_schema=side.schema, side_name=name)

    def _input(self, query: Query) -> Plan:
        if query not in self._shared:
            plan = Plan(query.source, query.steps, query.reading.prunes, self._shared)
            self._shared[query] = plan
        return self._shared[query]

    def _add_stages(
        self, source: Selection | Stage, steps: Sequence[Step], narrowing: Narrowing | None
    ) -> None:
        """Each reduction ends a stage, whose result is the source of the next."""
        ends = [place + 1 for place, step in enumerate(steps) if isinstance(step, Barrier)]
        start = 0
        for end in dict.fromkeys([*ends, len(steps)]):
            is_first = not isinstance(source, Stage)
            own, start = list(steps[start:end]), end
            sides = {name: self.sides[name].stages[-1] for step in own for name in step.side_names}
            reduction = own[-1] if own and isinstance(own[-1], Barrier) else None
            source = Stage(source, tuple(own[:-1] if reduction else own), reduction, sides)
            if is_first:
                inputs = tuple(plan.stages[-1] for plan in self.inputs)
                source = dataclasses.replace(source, inputs=inputs, narrowing=narrowing)
            self.stages.append(source)


def _require_no_model_after_fit(steps: Sequence[Step]) -> None:
    models = [step for step in steps if step.name in ("fit", "predict")]
    for earlier, step in itertools.pairwise(models):
        if earlier.name == "fit":
            raise UsageError(
                f"{step.key}: a fit leaves only its coefficients; give it `save`, and put this "
                "step in another job"
            )
