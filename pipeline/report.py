"""A run's report, as `_report.json` holds it. docs/jobs.md lists its keys."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tailrace
from tailrace.kernels.columns.table import ReadReport
from tailrace.pipeline.graph import Graph
from tailrace.pipeline.tasks import Outcome, WorkerInfo

FORMAT_VERSION = 1


def build_report(
    job: dict[str, Any],
    workers: Sequence[WorkerInfo],
    graph: Graph,
    parts: Sequence[str],
    outcomes: Sequence[Outcome],
    bytes_skipped: int,
    seconds: float,
) -> dict[str, Any]:
    read = ReadReport.total([outcome.report for outcome in outcomes])
    has_own_result = graph.work.aggregate is None
    return {
        "format_version": FORMAT_VERSION,
        "tailrace_version": tailrace.__version__,
        "config": job,
        "backend": workers[0].backend,
        "backend_reason": workers[0].reason,
        "devices": [worker.device for worker in workers],
        "rows": sum(outcome.rows for outcome in outcomes),
        "seconds": seconds,
        "bytes_read": read.bytes_read,
        "bytes_skipped": bytes_skipped,
        "decode_launches": read.launches,
        "fallbacks": [fallback._asdict() for fallback in read.fallbacks],
        "escaped_cells": sum(outcome.escaped_cells for outcome in outcomes),
        "parts": list(parts),
        "partitions": [
            {
                **partition.place(),
                "rows": outcomes[number].rows if has_own_result else None,
                "part": parts[number] if parts and has_own_result else None,
            }
            for number, partition in enumerate(graph.partitions)
        ],
    }
