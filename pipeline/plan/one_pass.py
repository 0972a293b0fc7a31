"""Running the steps just before an aggregate inside its kernel, so that no rows are copied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from tailrace.kernels.compute.aggregate.one_pass.launch import PassKernel
from tailrace.kernels.compute.aggregate.one_pass.plan import plan_one_pass
from tailrace.kernels.compute.plan_cache import cached_plan
from tailrace.pipeline.plan.sql_steps import Aggregate
from tailrace.pipeline.plan.step import RowStep, Step, schemas_through

# A recipe is a step's class and fields. It serves as the cache's key, because each task has its own
# copies of the steps, and steps are compared by identity.
_Recipe: TypeAlias = tuple[type[Step], tuple[tuple[str, Any], ...]]


class FusedSteps(NamedTuple):
    """One kernel that does the work of some row steps, and makes an aggregate's partial table."""

    kernel: PassKernel
    read: pa.Schema  # of the columns that the aggregate would have been given


def fused(steps: Sequence[Step], reduction: Step, given: pa.Schema) -> FusedSteps | None:
    """Returns the kernel for these steps and the reduction, or None if no one kernel can do it."""
    if not (isinstance(reduction, Aggregate) and all(isinstance(s, RowStep) for s in steps)):
        return None
    return _fused(tuple((type(s), tuple(vars(s).items())) for s in (*steps, reduction)), given)


@cached_plan
def _fused(recipes: tuple[_Recipe, ...], given: pa.Schema) -> FusedSteps | None:
    *steps, aggregate = (kind(**dict(fields)) for kind, fields in recipes)
    assert isinstance(aggregate, Aggregate)
    *schemas, last = schemas_through(steps, given)
    if not aggregate.columns(last):
        return None  # a filter copies nothing for a count of rows, and its own kernel is leaner
    programs = [
        step.row_program(schema)
        for step, schema in zip(steps, schemas, strict=True)
        if isinstance(step, RowStep)
    ]
    if (plan := plan_one_pass(programs, aggregate.plan(last), given)) is None:
        return None
    return FusedSteps(PassKernel(plan), pa.schema(map(last.field, aggregate.columns(last))))
