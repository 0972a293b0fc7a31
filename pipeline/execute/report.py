"""A run's report, as `_report.json` holds it. docs/jobs.md lists its keys."""

from __future__ import annotations

from typing import Any

import tailrace
from tailrace.pipeline.execute.execution import Execution
from tailrace.pipeline.inputs.surveyed_files import places_of, rows_of
from tailrace.pipeline.job.usage import Tally
from tailrace.pipeline.plan.query import SqlSource

FORMAT_VERSION = 1
_FIT_KEYS = {"rows", "dropped_rows", "passes", "converged", "log_likelihood"}


def build_report(job: dict[str, Any], run: Execution, seconds: float) -> dict[str, Any]:
    """Returns the report of a run that has ended. `job` is its configuration."""
    workers, selection, outcomes = run.executor.workers, run.stage.selection, run.outcomes
    usage, own = run.usage, {} if run.is_reduced else outcomes
    parts = {number: [part.name for part in found.parts] for number, found in outcomes.items()}
    has_keys = "partition_by" in job.get("output", {})
    partitions = places_of(run.layout.partitions)
    tallies = [
        *(outcome.tally for outcome in outcomes.values()),
        *map(Tally, run.earlier_stages.reads),
    ]
    selections = [plan.selection for plan in run.plan.with_sides]
    left_out = {path: cause for each in selections for path, cause in each.left_out.items()}
    skipped = [{**partitions[k], "cause": cause} for k, cause in sorted(run.skipped.items())]
    for entry in partitions:
        entry["rows"] = entry["part"] = None
    for number in range(len(partitions)) if has_keys else own:
        partitions[number]["rows"] = own[number].rows if number in own else None
        _add_parts(partitions[number], parts[number] if number in own else [], has_keys)
    return {
        "format_version": FORMAT_VERSION,
        "tailrace_version": tailrace.__version__,
        "config": job,
        "versions": dict(workers[0].versions),
        "backend": workers[0].backend,
        "backend_reason": workers[0].reason,
        "devices": [worker.device for worker in workers],
        "input_rows": _input_rows(run),
        "rows": sum(outcome.rows for outcome in outcomes.values()),
        "seconds": seconds,
        **Tally.total(tallies).to_json(),
        "bytes_skipped": sum(each.bytes_skipped for each in selections)
        + run.earlier_stages.bytes_skipped,
        "bytes_written": sum(outcome.file_bytes for outcome in outcomes.values()),
        "escaped_cells": sum(outcome.escaped_cells for outcome in outcomes.values()),
        "stage_seconds": dict(sorted(usage.stages.items(), key=lambda item: -item[1])),
        "kernels": [
            {"stage": stage, "name": name, **vars(spent)}
            for (stage, name), spent in sorted(usage.kernels.items(), key=lambda k: -k[1].seconds)
        ],
        "tasks": usage.tasks,
        "retries": {
            "reads": usage.read_retries,
            "tasks": usage.task_retries,
            "splits": usage.splits,
        },
        "skipped": [
            *(
                {"path": path, "start": None, "stop": None, "cause": cause}
                for path, cause in selection.unreadable.items()
            ),
            *skipped,
        ],
        **({"fit": run.model.model_dump(include=_FIT_KEYS)} if run.model else {}),
        "left_out": [{"path": path, "cause": cause} for path, cause in left_out.items()],
        "parts": [name for names in parts.values() for name in names],
        "partitions": partitions,
    }


def _input_rows(run: Execution) -> int:
    """Counts the rows that were read. A query has no one input, so all its tables count."""
    each = rows_of(run.layout.partitions)
    rows = sum(each) - sum(each[number] for number in run.skipped) - run.usage.unread_rows
    if not isinstance(run.plan.job_source, SqlSource):
        return rows
    return run.earlier_stages.input_rows + (0 if run.plan.inputs else rows)


def _add_parts(entry: dict[str, Any], names: list[str], has_keys: bool) -> None:
    """Lists a partition's files in its entry.

    It has several with `partition_by`, or if a step multiplies rows.
    """
    if has_keys or len(names) > 1:
        entry["part"], entry["parts"] = None, names
    else:
        entry["part"] = names[0] if names else None
