"""Opening what a job reads: its `input`, or the tables of its `sql`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs.csv_repairs import with_csv_repairs
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.job import binding, config
from tailrace.pipeline.job.parameters import Parameters
from tailrace.pipeline.outputs.sinks import Mode
from tailrace.pipeline.plan.moment_steps import moment_names
from tailrace.pipeline.plan.query import Query, SqlSource
from tailrace.pipeline.plan.step import Step


def open_source(
    job: config.Job, folder: Path, steps: Sequence[Step], mode: Mode, parameters: Parameters
) -> FileSource | SqlSource:
    """`steps` are the job's own, and `folder` is what its paths are relative to."""
    if not job.input:
        return _query_of(job, folder, parameters)
    twin_of = functools.partial(_covered_twins, job.output, folder, mode)
    return FileSource(job.input, folder, moment_names(steps), job.on_error == "skip", twin_of)


def _query_of(job: config.Job, folder: Path, parameters: Parameters) -> SqlSource:
    # A job without a query starts sooner without the planner.
    from tailrace.pipeline.query.planning import Catalog, sql_source

    def open_table(name: str, is_given: bool) -> Query:
        if is_given:
            files = job.tables[name]
        else:
            path = binding.filled_path(name, parameters, "a path in FROM")
            files = config.Input.model_validate({"path": path})
        try:
            source = with_csv_repairs(FileSource(files, folder), lambda found: found.schema)
        except UsageError as error:
            raise UsageError(f"tables.{name}: {error}" if is_given else str(error)) from None
        return Query(source, (), files)

    text, values = job.sql or "", {name: each.value for name, each in parameters.items()}
    source = sql_source(text, Catalog(list(job.tables), open_table), values)
    for path in source.tables:  # only in these may the query say ${name}
        text = text.replace(f"'{path}'", "").replace(f'"{path}"', "")
    binding.require_no_text_in_sql(text, parameters, "sql")
    return source


def _covered_twins(
    output: config.Output | None, folder: Path, mode: Mode, paths: Sequence[str]
) -> Mapping[str, str]:
    """The files that an incremental run need not open, each with one that has the same schema."""
    if not (output and mode.incremental) or mode.overwrite:
        return {}
    from tailrace.pipeline.outputs.folder import OutputFolder
    from tailrace.pipeline.outputs.increments import recorded_twins

    return recorded_twins(OutputFolder.of(output, folder), paths)
