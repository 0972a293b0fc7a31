"""What the command says of a run that has ended."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.pipeline.cli.text import counted
from tailrace.pipeline.job import verbosity
from tailrace.pipeline.job.printable import printable
from tailrace.pipeline.job.progress import rates


def print_summary(report: Mapping[str, Any], where: str) -> None:
    """`where` says what became of the rows, as in "written to out/"."""
    for line in [*_totals(report, where), *(_details(report) if verbosity.is_verbose() else ())]:
        verbosity.announce(printable(line))
    for line in _shortfalls(report):
        verbosity.alert(printable(line))
    # A quiet run has not named its backend, and a GPU that is lost must not go unnoticed.
    is_on_cpu = (report["config"]["cluster"]["backend"], report["backend"]) == ("auto", "cpu")
    if is_on_cpu and verbosity.is_quiet():
        verbosity.alert(printable(f"warning: the job ran on the CPU ({report['backend_reason']})"))


def _totals(report: Mapping[str, Any], where: str) -> Iterator[str]:
    seconds, resumed = report["seconds"], report.get("resumed", {}).get("partitions")
    # The report of an incremental run is that of the whole output.
    own = report.get("incremental") or {**report, "partitions": len(report["partitions"])}
    yield f"Done in {seconds:.1f} s: {own['rows']:,} rows, {where}"
    if "incremental" in report:
        yield f"  Added {counted(own['files'], 'file')}; the output has {report['rows']:,} rows"
    read = f"{own['input_rows']:,} rows and {report['bytes_read'] / 1e6:,.1f} MB"
    speed = rates(own["input_rows"], report["bytes_read"], seconds)
    pace = f"{resumed:,} were done before" if resumed else f"{speed} overall"
    yield f"  Read {read} in {counted(own['partitions'], 'partition')}; {pace}"
    stages = (f"{name} {spent:,.2f}" for name, spent in report["stage_seconds"].items())
    if report["stage_seconds"]:
        yield f"  Seconds on the workers: {', '.join(stages)}"
    if any((retries := report["retries"]).values()):
        reads, tasks = counted(retries["reads"], "read"), counted(retries["tasks"], "task")
        splits = counted(retries["splits"], "split")
        yield f"  Tried again: {reads}, {tasks}; {splits} for lack of memory"


def _details(report: Mapping[str, Any]) -> Iterator[str]:
    yield f"  Versions: {', '.join(f'{name} {own}' for name, own in report['versions'].items())}"
    skipped, written = (report[key] / 1e6 for key in ("bytes_skipped", "bytes_written"))
    yield f"  Statistics ruled out {skipped:,.1f} MB; the output has {written:,.1f} MB"
    for kernel in report["kernels"]:
        spent = f"{kernel['seconds'] * 1e3:,.2f} ms; launches: {kernel['launches']:,}"
        yield f"  Kernel {kernel['name']} ({kernel['stage']}): {spent}"


def _shortfalls(report: Mapping[str, Any]) -> Iterator[str]:
    for step, counts in report["status_counts"].items():
        if others := [
            f"{n:,} with status {status}" for status, n in counts.items() if status != "0"
        ]:
            yield f"  Rows that {step} could not compute: {', '.join(others)}"
    if report["skipped"]:
        yield f"  SKIPPED: {len(report['skipped']):,} partitions or files, which the result lacks"
