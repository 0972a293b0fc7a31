"""A plan as text for people: what it reads, and its steps in the order that rows take them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tailrace.kernels.storage.urls import without_secrets
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.held import HeldSource
from tailrace.pipeline.job.printable import printable
from tailrace.pipeline.plan import column_steps, order_steps, sql_steps
from tailrace.pipeline.plan.join_step import Join
from tailrace.pipeline.plan.plan import Plan
from tailrace.pipeline.plan.pushdown import KeyRange
from tailrace.pipeline.plan.step import Step

# A longer list of names is cut short.
_LISTED = 12


def explained_plan(plan: Plan) -> str:
    """Describes a plan, with each join's other side indented below the join.

    Results that other parts of the plan read come first, and are numbered.
    """
    numbers: dict[Plan, int] = {}
    lines: list[str] = []

    def add_inputs(own: Plan) -> None:
        for side in own.sides.values():
            add_inputs(side)
        for each in own.inputs:
            if each not in numbers:
                add_inputs(each)
                numbers[each] = len(numbers) + 1
                lines.extend([f"result {numbers[each]}:", *_indented(_lines(each, numbers))])

    add_inputs(plan)
    return "\n".join(map(printable, [*lines, *_lines(plan, numbers)]))


def _lines(plan: Plan, numbers: dict[Plan, int]) -> Iterator[str]:
    yield _reading(plan, numbers)
    chain = plan.stages[-1].chain
    if narrowing := chain[0].narrowing:
        yield f"skip what the joins' keys rule out, by {_listed(narrowing.columns.values())}"
    for step in (step for stage in chain for step in stage.all_steps):
        if text := _described(step):
            yield text
        if isinstance(step, Join):
            yield from _indented(_lines(plan.sides[step.side_name], numbers))


def _reading(plan: Plan, numbers: dict[Plan, int]) -> str:
    source, selection = plan.source, plan.selection
    columns = f" [{_listed(selection.schema.names)}]"
    if plan.inputs:
        return f"read result {' and '.join(str(numbers[each]) for each in plan.inputs)}{columns}"
    what = "persisted partitions" if isinstance(source, HeldSource) else "a table in memory"
    if isinstance(source, FileSource):
        more = len(source.paths) - 1
        what = without_secrets(source.paths[0]) + f" and {more:,} more" * bool(more)
    skipped = f"; statistics rule out {selection.bytes_skipped:,} bytes"
    return (
        f"read {selection.rows:,} rows of {what}{columns}{skipped * bool(selection.bytes_skipped)}"
    )


def _described(step: Step) -> str:
    """Returns a step's line, which is empty if the step only passes columns on."""
    match step:
        case sql_steps.Filter():
            return f"filter {step.condition}"
        case sql_steps.Aggregate():
            keys = f" by {', '.join(step.by)}" * bool(step.by)
            return f"aggregate{keys}{':' * bool(step.values)} {_values(step.values)}".rstrip()
        case Join():
            on, how, condition, null_safe, mark = step.terms
            signs = ("IS NOT DISTINCT FROM" if k in null_safe else "=" for k in range(len(on)))
            tests = [f"{a} {sign} {b}" for (a, b), sign in zip(on, signs, strict=True)]
            tests += [f"({condition})" if tests else str(condition)] if condition else []
            return f"{how} join{f' as {mark}' * bool(mark)} on {' AND '.join(tests) or 'TRUE'}"
        case order_steps.Sort():
            top = "" if step.first_rows is None else f", keeping the first {step.first_rows:,}"
            return f"sort by {', '.join(step.terms)}{top}"
        case order_steps.Limit():
            return f"limit {step.count:,}" + f" after {step.offset:,}" * bool(step.offset)
        case order_steps.Distinct():
            return "distinct" + f" by {_listed(step.by)}" * bool(step.by)
        case column_steps.Rename():
            changed = [f"{old} as {new}" for old, new in step.kept or () if old != new]
            return f"rename {_listed(changed)}" if changed else ""
        case column_steps.Select() | KeyRange():
            return ""
    values = getattr(step, "values", None)
    return step.name if values is None else f"{step.name} {_values(values)}" * bool(values)


def _values(values: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{name} = {text}" for name, text in values)


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)
