"""Running a job from the command line: the start, the dry run or the run, and the last words."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailrace.kernels.errors import Stopped, UsageError
from tailrace.pipeline.cli.startup import Startup
from tailrace.pipeline.job import verbosity
from tailrace.pipeline.job.document import read_job
from tailrace.pipeline.job.printable import printable

if TYPE_CHECKING:
    from tailrace.pipeline.runner import Result, Run

_EXIT_SKIPPED = 3


def run_job(
    given: Path | dict[str, Any],
    overrides: Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
    *,
    is_dry: bool = False,
    shown_rows: int = 10,
    **mode: bool,
) -> None:
    """Ends the process, unless the run is dry. `mode` says what it may do to an earlier output."""
    document = read_job(given, overrides)
    startup = Startup(document, is_dry)
    startup.before_imports()
    # The job is checked before the slowest imports, so that a mistake in it is reported quickly.
    from tailrace.pipeline.job.loading import checked_job

    job = checked_job(document)
    from tailrace.pipeline import runner
    from tailrace.pipeline.outputs.sinks import Mode

    if not verbosity.is_verbose():
        # A run explains its failures itself, and Dask's tracebacks of the same would bury that.
        for name in ("distributed", "distributed.client", "tornado"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
    startup.before_planning()
    name = given.stem if isinstance(given, Path) else "sql"
    run = runner.prepare(job, document.folder, Mode(**mode), name, params)
    if is_dry:
        _print_dry_run(run, has_flag=any(mode.values()))
        return
    result = _executed(run, shown_rows)
    _print_result(run, result, shown_rows)
    startup.exit(_EXIT_SKIPPED if result.report["skipped"] else 0)


def _print_dry_run(run: Run, has_flag: bool) -> None:
    from tailrace.pipeline.cli.dry_run import dry_run

    text, refusal = dry_run(run)
    click.echo(text)
    # An output that is merely there is no fault. A --resume that would be refused is one.
    if refusal and has_flag:
        raise refusal


def _executed(run: Run, shown_rows: int) -> Result:
    from tailrace.pipeline.job.parameters import described

    for line in described(run.parameters):
        verbosity.announce(printable(f"Parameter: {line}"))
    if verbosity.is_verbose():
        from tailrace.pipeline.cli.dry_run import plan_of

        verbosity.announce(plan_of(run))
    try:
        return run.execute(first_rows=shown_rows)
    except (Exception, Stopped) as error:
        if run.folder_sink and run.folder_sink.can_resume() and not isinstance(error, UsageError):
            error.add_note("The finished work is kept for --resume")
        raise


def _print_result(run: Run, result: Result, shown_rows: int) -> None:
    from tailrace.pipeline.cli import summary, text

    sink, report = run.folder_sink, result.report
    if sink and sink.earlier.complete_report:
        verbosity.announce(printable(f"{sink.output.place} is complete; there is nothing to do"))
        for item in report["skipped"]:
            verbosity.alert(printable(f"Skipped: {item['cause']}"))
        return
    shown = "the first of them below" if report["rows"] > shown_rows else "all of them below"
    summary.print_summary(report, f"written to {sink.output.place}" if sink else shown)
    if not sink:
        click.echo(text.format_rows(result.to_arrow()))
