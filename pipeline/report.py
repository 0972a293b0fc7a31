"""A run's report, as `_report.json` holds it. docs/jobs.md lists its keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tailrace
from tailrace.kernels.columns.table import Fallback
from tailrace.pipeline.config import Job
from tailrace.pipeline.partitions import Partition
from tailrace.pipeline.tasks import Outcome, WorkerInfo

FORMAT_VERSION = 1


def all_fallbacks(outcomes: Sequence[Outcome]) -> list[Fallback]:
    return list(dict.fromkeys(item for outcome in outcomes for item in outcome.report.fallbacks))


def build_report(
    job: Job,
    workers: Sequence[WorkerInfo],
    partitions: Sequence[Partition],
    parts: Sequence[str | None],
    outcomes: Sequence[Outcome],
    seconds: float,
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "tailrace_version": tailrace.__version__,
        "config": job.model_dump(mode="json", exclude_none=True),
        "backend": workers[0].backend,
        "backend_reason": workers[0].reason,
        "devices": [worker.device for worker in workers],
        "rows": sum(outcome.rows for outcome in outcomes),
        "seconds": seconds,
        "decode_launches": sum(outcome.report.launches for outcome in outcomes),
        "fallbacks": [fallback._asdict() for fallback in all_fallbacks(outcomes)],
        "partitions": [
            {**partition._asdict(), "rows": outcome.rows, "part": part}
            for partition, outcome, part in zip(partitions, outcomes, parts, strict=True)
        ],
    }
