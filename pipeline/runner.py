"""`tailrace.run`: check a job, execute it, and give its result."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tailrace.kernels.columns.concat import concat_arrow
from tailrace.kernels.columns.table import Fallback, Table
from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.urls import without_secrets
from tailrace.kernels.vortex.read import FallbackWarning, describe_fallbacks
from tailrace.pipeline import executors
from tailrace.pipeline.execute.execution import Execution
from tailrace.pipeline.execute.executor import Executor
from tailrace.pipeline.execute.layout import RunOptions
from tailrace.pipeline.execute.report import build_report
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.held import Held, HeldSource, cut_to_size, held_partitions
from tailrace.pipeline.inputs.source import Handle
from tailrace.pipeline.job import binding, config, loading, progress, verbosity
from tailrace.pipeline.job.document import JobSource
from tailrace.pipeline.job.parameters import Parameters, resolve
from tailrace.pipeline.job_source import open_source
from tailrace.pipeline.outputs.sinks import Fetch, KeepAndCopy, Mode, Outcome, Sink
from tailrace.pipeline.plan.agreement import joined_arrow
from tailrace.pipeline.plan.building import build_steps
from tailrace.pipeline.plan.fingerprint import fingerprint
from tailrace.pipeline.plan.plan import Plan
from tailrace.pipeline.plan.query import SqlSource
from tailrace.pipeline.plan.step import schemas_through, warn_of_alike_names

if TYPE_CHECKING:
    from distributed import Client

    from tailrace.kernels.fit.fitted import Fitted
    from tailrace.pipeline.outputs.folder_sink import FolderSink

ALL_ROWS = sys.maxsize


@dataclass(frozen=True)
class Result:
    """What `tailrace.run` and `Dataset.write` return. The constructor is not public.

    `report` is a dict with the keys of `_report.json`.

    >>> result = tailrace.scan({"x": [1, 2, 3]}, executor="local").write("out/")
    >>> result.report["rows"]
    3
    """

    report: dict[str, Any]
    _parts: Callable[[], list[pa.Table]] = field(repr=False)
    _held: HeldSource | None = field(default=None, repr=False)
    _model: Fitted | None = field(default=None, repr=False)

    def to_arrow(self) -> pa.Table:
        """Returns all the rows as a PyArrow table, in input order or that of an output's files.

        >>> result.to_arrow().to_pydict()
        {'x': [1, 2, 3]}
        """
        return concat_arrow(self._parts())


def run(
    job: JobSource,
    client: Client | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    incremental: bool = False,
    params: Mapping[str, Any] | None = None,
) -> Result:
    """Runs a job, given as the path of a YAML file or as a dict, and returns its result.

    It runs on the cluster of `client`, or else as the job's `cluster` says. `overrides` maps dotted
    keys such as "cluster.backend" to values, and `params` has values for the parameters that the
    job declares.

    An earlier output is an error, unless `overwrite` replaces it, `resume` finishes it, or
    `incremental` adds to it the input files that it does not cover yet.

    >>> job = {"sql": "SELECT 6 * 7 AS answer", "cluster": {"executor": "local"}}
    >>> tailrace.run(job).to_arrow().to_pydict()
    {'answer': [42]}
    """
    name = "job" if isinstance(job, Mapping) else Path(job).stem
    mode = Mode(overwrite, resume, incremental)
    return prepare(*loading.load_job(job, overrides), mode, name, params).execute(client)


def prepare(
    job: config.Job,
    folder: Path,
    mode: Mode | None = None,
    name: str = "job",
    params: Mapping[str, Any] | None = None,
) -> Run:
    """Checks everything that can be checked without a worker."""
    started, skips, mode = time.perf_counter(), job.on_error == "skip", mode or Mode()
    parameters = resolve(job.params, {} if params is None else params)
    job = binding.bind(job, parameters)
    steps, reading = build_steps(job.steps, folder), job.input or config.Reading()
    source = open_source(job, folder, steps, mode, parameters)
    plan = Plan(source, steps, reading.prunes)
    schemas = schemas_through(steps, (plan.source if job.input else source).schema)
    for step, before, after in zip(steps, schemas, schemas[1:], strict=False):
        warn_of_alike_names(step.key, before, after)
    prepared = Run(plan, reading, job.steps, job.cluster, started, skips, name, parameters)
    if place := job.cluster.performance_report:
        path = prepared.performance_report = folder / os.path.expanduser(place)
        if path.suffix != ".html" or path.is_dir():
            raise UsageError(f"cluster.performance_report: it must be a .html file; got {path}")
    if job.output:
        prepared.write_to(job.output, folder, mode)
    elif mode.resume or mode.incremental:
        flag = "--resume" if mode.resume else "--incremental"
        raise UsageError(f"{flag} needs a job with an output")
    return prepared


@dataclass
class Run:
    """A checked job that is ready to execute. A data set makes one for each of its actions.

    `reading`, `steps`, `settings` and `output` are the options that the plan was made from, which
    the report repeats.
    """

    plan: Plan
    reading: config.Reading
    steps: Sequence[config.StepOptions]
    settings: config.Cluster
    started: float  # the value of `time.perf_counter()` when its checks began
    skips: bool = False  # whether `on_error` is "skip"
    name: str = "scan"  # what the dashboard calls it
    parameters: Parameters = field(default_factory=dict)
    performance_report: Path | None = None
    output: config.Output | None = None
    folder_sink: FolderSink | None = None

    def __post_init__(self) -> None:
        for plan in self.plan.with_sides:
            for doubt in plan.selection.doubts:
                warnings.warn(doubt, stacklevel=5)

    @property
    def options(self) -> RunOptions:
        return RunOptions(
            self.settings, self.reading.partition_rows or self.plan.partition_rows, self.skips
        )

    @property
    def most_rows(self) -> int:
        """The rows of its largest input, which say how many workers the job can keep busy."""
        return max(plan.selection.rows for plan in self.plan.with_sides if not plan.inputs)

    def choose_executor(self) -> None:
        """Lets a small query run in this process, unless its job says something of a cluster."""
        settings, source = self.settings, self.plan.job_source
        is_open = not ({"executor", "workers"} & settings.model_fields_set or settings.dask_keys)
        if isinstance(source, SqlSource) and is_open:
            self.settings = executors.for_query(settings, source.rows)

    def write_to(self, output: config.Output, folder: Path, mode: Mode) -> None:
        """Checks the output against the plan, and makes it the run's sink. Writes nothing yet."""
        # A job without an output starts sooner without these imports.
        from tailrace.pipeline.outputs.folder import OutputFolder
        from tailrace.pipeline.outputs.folder_sink import FolderSink
        from tailrace.pipeline.outputs.inspection import Inspection

        plan, target = self.plan, OutputFolder.of(output, folder)
        if plan.schema is not None:
            target.format.storable(target.stored(plan.schema))
        if target.place.folder:
            for step in plan.steps:
                step.require_outside(target.place.folder)
        identity = fingerprint(
            plan, self.reading, self.steps, output, target.place.folder, self.parameters
        )
        inspection = Inspection(target, plan, identity, mode)
        for each in plan.with_sides:
            target.require_apart(each.source)
        self.output, self.folder_sink = output, FolderSink(inspection)

    def leave_out_covered_files(self) -> None:
        """Narrows an incremental run to what its output lacks. Inspect the output first."""
        if not self.folder_sink:
            return
        source, remainder = self.plan.source, self.folder_sink.earlier.remainder
        if isinstance(source, FileSource) and source.unopened:
            wanted = [*dict(remainder.cuts), *remainder.files] if remainder else source.paths
            if any(path in source.unopened for path in wanted):
                place = self.folder_sink.output.place
                raise UsageError(f"output.path: {place} changed as this run began; run it again")
        if remainder:
            self.plan = self.plan.only(remainder)
            if not (self.plan.selection.rows or remainder.cuts):
                self.folder_sink.earlier.cuts = []  # No new file has a row to read.

    def execute(self, client: Client | None = None, first_rows: int | None = None) -> Result:
        """With `first_rows`, a job without an output keeps only that many rows of its result."""
        rows = self.most_rows
        if client is None:
            self.choose_executor()
        opening = executors.for_job(self.settings, client, rows, self.name, self.performance_report)
        # An executor of our own ends with this call, so the tables have to leave it.
        first_rows = first_rows or (0 if client else ALL_ROWS)
        is_reduced = self.plan.stages[-1].chain[0].reduction is not None
        return self.execute_on(opening, first_rows, False, KeepAndCopy() if is_reduced else None)

    def execute_on(
        self,
        opening: AbstractContextManager[Executor],
        first_rows: int,
        quiet: bool = True,
        keeping: Sink | None = None,
    ) -> Result:
        """Runs it on the executor that `opening` gives, which a complete output never starts.

        The result goes to the output if there is one. Otherwise its `first_rows` come to this
        process or, if that is 0, it stays on the workers, in the sink `keeping`.
        """
        sink = self.folder_sink or (Fetch(first_rows) if first_rows else keeping or Sink())
        with sink.claimed():
            if report := sink.earlier.complete_report:
                return self._written(report)
            self.leave_out_covered_files()
            with opening as executor:
                options = self.options._replace(
                    keeps_long_tables=sink.keeps and self.plan.may_be_long
                )
                execution = Execution(self.plan, executor, sink, options)
                held = self._run_to_the_end(execution, quiet)
                report, schema = self._complete(execution), execution.schema
        _warn_of_fallbacks([Fallback(**item) for item in report["fallbacks"]])
        if self.folder_sink:
            return self._written(report)
        heads = [outcome.first_rows for outcome in execution.outcomes.values()]
        if first_rows:
            return Result(
                report, lambda: [joined_arrow(heads, schema)[:first_rows]], None, execution.model
            )
        held.sort(key=lambda partition: partition.number)
        if self.plan.may_be_long:
            held = cut_to_size(held, options.piece_bytes(executor.workers))
        source = HeldSource(schema, held)
        if all(head is not None for head in heads):
            return Result(report, lambda: [joined_arrow(heads, schema)], source)
        return Result(report, functools.partial(_to_host, source, executor, self.settings), source)

    def stream(
        self, executor: Executor, prefetch: int, on_report: Callable[[dict[str, Any]], None]
    ) -> Iterator[Table]:
        """The result's tables that have rows, in order, on this process's device."""
        with contextlib.closing(self.in_order(executor, Sink(), prefetch, on_report)) as ending:
            for outcome, table, schema in ending:
                if outcome.rows:
                    yield executor.fetch([table], schema)

    def in_order(
        self,
        executor: Executor,
        sink: Sink,
        prefetch: int,
        on_report: Callable[[dict[str, Any]], None],
    ) -> Generator[tuple[Outcome, Handle | None, pa.Schema], None, None]:
        """Gives each table's outcome, its handle if `sink` keeps it, and the schema so far."""
        execution, warned = Execution(self.plan, executor, sink, self.options), set[Fallback]()
        with contextlib.closing(execution.tables(progress.Progress(), prefetch)) as finishing:
            for outcomes, table in finishing:
                (outcome,) = outcomes.values()
                _warn_of_fallbacks([f for f in outcome.tally.read.fallbacks if f not in warned])
                warned.update(outcome.tally.read.fallbacks)
                yield outcome, table, execution.schema
        on_report(self._complete(execution))

    def _run_to_the_end(self, execution: Execution, quiet: bool) -> list[Held]:
        """Returns the partitions that the workers have kept."""
        selection, held = self.plan.selection, list[Held]()
        with progress.showing(selection.rows, execution.resumed_rows, quiet) as shown:
            for cause in selection.unreadable.values():
                shown.alert(f"Skipped: {cause}")
            with contextlib.closing(execution.tables(shown)) as finishing:
                for outcomes, table in finishing:
                    if table is not None:
                        rows = [outcome.rows for outcome in outcomes.values()]
                        size = execution.layout.partitions[min(outcomes)].nbytes
                        if self.plan.may_be_long:
                            size = max(outcome.nbytes for outcome in outcomes.values())
                        held += held_partitions(table, list(outcomes), rows, size)
        return held

    def _complete(self, execution: Execution) -> dict[str, Any]:
        """Builds and returns the report, with which the sink then finishes the output."""
        report = build_report(self._config(), execution, time.perf_counter() - self.started)
        report["params"] = {name: each.shown for name, each in self.parameters.items()}
        if self.plan.schema is None:  # a map step has hidden its columns until now
            known = schemas_through(self.plan.steps, self.plan.source.schema)[-1]
            warn_of_alike_names("the result", known, execution.schema)
        escaped = report["escaped_cells"]  # the sink may add those of earlier runs
        execution.sink.complete(report, execution.schema, is_resumable=bool(execution.skipped))
        if escaped:
            verbosity.alert(
                f"{escaped:,} cells that a spreadsheet would run got a leading "
                "apostrophe; `escape_formulas: false` leaves them as they are"
            )
        return report

    def _written(self, report: dict[str, Any]) -> Result:
        assert self.folder_sink
        read = self.folder_sink.output.read_parts
        return Result(report, functools.partial(read, copy.deepcopy(report)))

    def _config(self) -> dict[str, Any]:
        """The report's `config`: the job with its defaults, and without secrets."""

        def dumped(section: config.Section) -> dict[str, Any]:
            return section.model_dump(mode="json", exclude_none=True)

        source = self.plan.job_source
        reads: dict[str, Any] = {"input": dumped(self.reading)}
        if isinstance(source, SqlSource):
            tables = {without_secrets(k): dumped(t.reading) for k, t in source.tables.items()}
            text = source.text
            for name in source.tables:  # a path in the query may be a URL with a secret
                text = text.replace(name, without_secrets(name))
            reads = {"tables": tables, "sql": text}
        declared = {
            name: each.declared.model_dump(mode="json", exclude_unset=True)
            for name, each in self.parameters.items()
        }
        return {
            **({"params": declared} if declared else {}),
            **reads,
            "steps": list(map(dumped, self.steps)),
            **({"output": dumped(self.output)} if self.output else {}),
            "cluster": dumped(self.settings),
            "on_error": "skip" if self.skips else "fail",
        }


def _to_host(source: HeldSource, executor: Executor, settings: config.Cluster) -> list[pa.Table]:
    """The workers download the tables, so that this process needs no GPU."""
    fetching = Run(Plan(source, []), config.Reading(), [], settings, time.perf_counter())
    return [fetching.execute_on(contextlib.nullcontext(executor), ALL_ROWS).to_arrow()]


def _warn_of_fallbacks(fallbacks: Sequence[Fallback]) -> None:
    if fallbacks:
        warnings.warn(describe_fallbacks(fallbacks), FallbackWarning, stacklevel=5)
