"""`--dry-run`: what a run would read, do and write. Nothing here changes a file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.cli.text import aligned, counted, format_columns
from tailrace.pipeline.execute.layout import lay_out
from tailrace.pipeline.executors import expected_workers
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.job.parameters import described
from tailrace.pipeline.job.printable import printable
from tailrace.pipeline.outputs.sinks import Fetch
from tailrace.pipeline.plan.explain import explained_plan
from tailrace.pipeline.plan.query import SqlSource
from tailrace.pipeline.runner import Run

if TYPE_CHECKING:
    from tailrace.pipeline.outputs.folder_sink import FolderSink

_SHOWN_PARTITIONS = 40


def dry_run(run: Run) -> tuple[str, UsageError | None]:
    """The text to print, and the error with which a real run would refuse its output, if any."""
    sink, refusal = run.folder_sink, None
    try:
        if sink:
            sink.inspect()
    except UsageError as error:
        refusal = error
    is_settled = bool(sink and (sink.earlier.swap or sink.earlier.complete_report))
    # An incremental run has not opened the files that its output covers, so it cannot list them.
    is_partial = isinstance(run.plan.source, FileSource) and bool(run.plan.source.unopened)
    has_partitions = not (is_settled or (refusal and is_partial))
    if has_partitions:
        run.leave_out_covered_files()
    is_query = isinstance(run.plan.job_source, SqlSource)
    blocks = [
        _block("Parameters", described(run.parameters)),
        plan_of(run),
        "" if is_query else _schema("Input schema", run.plan.selection.schema),
        _schema("Result schema", run.plan.schema),
        _partitions(run) if has_partitions and not is_query else "",
        _block("Output", _fate_of_output(sink, refusal)) if sink else "",
    ]
    return "\n\n".join(filter(None, blocks)), refusal


def plan_of(run: Run) -> str:
    is_query = isinstance(run.plan.job_source, SqlSource)
    lines = explained_plan(run.plan).splitlines() if is_query else _plan_lines(run)
    return _block("Plan", [*lines, *_output_lines(run)])


def _fate_of_output(sink: FolderSink, refusal: UsageError | None) -> list[str]:
    place, earlier = sink.output.place, sink.earlier
    if refusal:
        return ["A real run would stop with this error:", *str(refusal).splitlines()]
    if earlier.swap:
        return [f"{place} has new parts, which a real run would first put in place"]
    if earlier.complete_report:
        return [f"{place} is complete; there is nothing to do"]
    lines = []
    if earlier.continues:
        done = counted(len(earlier.numbers), "finished partition")
        lines.append(f"A real run would continue the work in {place}, which has {done}")
    if earlier.base:
        lines.append(
            f"A real run would add to the {counted(earlier.base['rows'], 'row')} in {place}"
        )
    if earlier.replaces:
        old = counted(len(earlier.replaces), "file")
        lines.append(f"A real run would replace {old} in {place}, once the new output is whole")
    return lines or [f"A real run would write a new output in {place}"]


def _partitions(run: Run) -> str:
    workers, spread = expected_workers(run.settings, run.most_rows)
    layout = lay_out(run.plan.stages[-1], run.folder_sink or Fetch(1), run.options, workers, spread)
    partitions, groups = layout.partitions, layout.groups
    tasks = {number: str(task) for task, group in enumerate(groups) for number in group}
    listed = [("partition", "task", "rows", "decoded MB", "")] + [
        (str(k), tasks.get(k, "done"), f"{item.rows:,}", f"{item.nbytes / 1e6:,.1f}", str(item))
        for k, item in enumerate(partitions[:_SHOWN_PARTITIONS])
    ]
    hidden = len(partitions) - _SHOWN_PARTITIONS
    return (
        f"{counted(len(partitions), 'partition')} in {counted(len(groups), 'task')}, for "
        f"{counted(len(workers), 'worker')} on the {workers[0].backend} backend\n"
        + aligned(listed, ">>>><")
        + f"\n... and {hidden:,} more" * (hidden > 0)
    )


def _plan_lines(run: Run) -> Iterator[str]:
    selection = run.plan.selection
    ruled_out = f"; statistics rule out {selection.bytes_skipped:,} bytes"
    columns = counted(len(selection.schema), "column")
    yield f"read {selection.rows:,} rows of {columns}{ruled_out * bool(selection.bytes_skipped)}"
    yield from (f"skip {cause}" for cause in selection.unreadable.values())
    for step in run.steps:
        ((name, options),) = step.model_dump(mode="json", exclude_none=True).items()
        yield f"{name} {json.dumps(options, ensure_ascii=False)}"


def _output_lines(run: Run) -> Iterator[str]:
    if run.folder_sink:
        output = run.folder_sink.output
        keys = f", in folders by {', '.join(output.keys.keys)}" if output.keys else ""
        yield f"write {output.suffix} to {output.place}{keys}"


def _schema(title: str, schema: pa.Schema | None) -> str:
    if schema is None:
        return _block(title, ["known only once the map step has run"])
    return _block(title, format_columns(schema).splitlines() or ["no columns"])


def _block(title: str, lines: Sequence[str]) -> str:
    """Nothing, if there are no lines."""
    return "\n  ".join([title, *map(printable, lines)]) if lines else ""
