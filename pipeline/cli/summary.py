"""What the command line says about a run: its plan before, or its report after."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from tailrace.pipeline.cli.text import aligned
from tailrace.pipeline.execute.layout import lay_out
from tailrace.pipeline.executors import expected_workers
from tailrace.pipeline.job.printable import printable
from tailrace.pipeline.job.progress import rates
from tailrace.pipeline.outputs.sinks import Fetch
from tailrace.pipeline.plan.explain import explained_plan
from tailrace.pipeline.plan.query import SqlSource
from tailrace.pipeline.runner import Run

_SHOWN_PARTITIONS = 40


def dry_run(run: Run) -> str:
    if sink := run.folder_sink:
        sink.inspect()
        if sink.earlier.swap:
            return printable(f"{sink.output.place} has new parts, which a run first puts in place")
        if sink.earlier.complete_report:
            return printable(f"{sink.output.place} is complete; there is nothing to do")
    run.leave_out_covered_files()
    plan = run.plan
    if isinstance(plan.job_source, SqlSource):
        lines = [*explained_plan(plan).splitlines(), *map(printable, _output_lines(run))]
        return "Plan\n  " + "\n  ".join(lines) + f"\n\nResult schema\n{_schema(plan.schema)}"
    workers, spread = expected_workers(run.settings, run.most_rows)
    layout = lay_out(plan.stages[-1], sink or Fetch(1), run.options, workers, spread)
    partitions, groups = layout.partitions, layout.groups
    tasks = {number: str(task) for task, group in enumerate(groups) for number in group}
    listed = [("partition", "task", "rows", "decoded MB", "")] + [
        (str(k), tasks.get(k, "done"), f"{item.rows:,}", f"{item.nbytes / 1e6:,.1f}", str(item))
        for k, item in enumerate(partitions[:_SHOWN_PARTITIONS])
    ]
    hidden = len(partitions) - _SHOWN_PARTITIONS
    blocks = [
        "Plan\n" + "\n".join(f"  {printable(line)}" for line in _plan_lines(run)),
        f"Input schema\n{_schema(plan.selection.schema)}",
        f"Result schema\n{_schema(plan.schema)}",
        f"{_count(len(partitions), 'partition')} in {_count(len(groups), 'task')}, for "
        f"{_count(len(workers), 'worker')} on the {workers[0].backend} backend\n"
        + aligned(listed, ">>>><")
        + f"\n... and {hidden:,} more" * (hidden > 0),
    ]
    return "\n\n".join(blocks)


def closing(report: Mapping[str, Any], where: str) -> Iterator[str]:
    seconds, resumed = report["seconds"], report.get("resumed", {}).get("partitions")
    # The report of an incremental run is that of the whole output.
    own = report.get("incremental") or {**report, "partitions": len(report["partitions"])}
    yield f"Done in {seconds:.1f} s: {own['rows']:,} rows, {where}"
    if "incremental" in report:
        yield f"  Added {_count(own['files'], 'file')}; the output has {report['rows']:,} rows"
    read = f"{own['input_rows']:,} rows and {report['bytes_read'] / 1e6:,.1f} MB"
    speed = rates(own["input_rows"], report["bytes_read"], seconds)
    pace = f"{resumed:,} were done before" if resumed else f"{speed} overall"
    yield f"  Read {read} in {_count(own['partitions'], 'partition')}; {pace}"
    stages = (f"{name} {spent:,.2f}" for name, spent in report["stage_seconds"].items())
    if report["stage_seconds"]:
        yield f"  Seconds on the workers: {', '.join(stages)}"
    for step, counts in report["status_counts"].items():
        if others := [
            f"{n:,} with status {status}" for status, n in counts.items() if status != "0"
        ]:
            yield f"  Rows that {step} could not compute: {', '.join(others)}"
    if any((retries := report["retries"]).values()):
        yield (
            f"  Tried again: {_count(retries['reads'], 'read')}, {_count(retries['tasks'], 'task')}"
            f"; {_count(retries['splits'], 'split')} for lack of memory"
        )
    if report["skipped"]:
        yield f"  SKIPPED: {len(report['skipped']):,} partitions or files, which the result lacks"


def _plan_lines(run: Run) -> Iterator[str]:
    selection = run.plan.selection
    ruled_out = f"; statistics rule out {selection.bytes_skipped:,} bytes"
    columns = _count(len(selection.schema), "column")
    yield f"read {selection.rows:,} rows of {columns}{ruled_out * bool(selection.bytes_skipped)}"
    yield from (f"skip {cause}" for cause in selection.unreadable.values())
    for step in run.steps:
        ((name, options),) = step.model_dump(mode="json", exclude_none=True).items()
        yield f"{name} {json.dumps(options, ensure_ascii=False)}"
    yield from _output_lines(run)


def _output_lines(run: Run) -> Iterator[str]:
    if run.folder_sink:
        output = run.folder_sink.output
        keys = f", in folders by {', '.join(output.keys.keys)}" if output.keys else ""
        yield f"write {output.suffix} to {output.place}{keys}"


def _schema(schema: pa.Schema | None) -> str:
    if schema is None or not schema.names:
        return "  known only once the map step has run" if schema is None else "  no columns"
    return aligned([("", field.name, str(field.type)) for field in schema], "<<<")


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
