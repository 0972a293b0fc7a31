"""The `tailrace` command. Each subcommand imports what it needs, so that `--help` is instant."""

from __future__ import annotations

import json
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

import tailrace
from tailrace.kernels.errors import Stopped, TailraceError, UsageError
from tailrace.pipeline.cli import text
from tailrace.pipeline.cli.stopping import stopped_by_signals
from tailrace.pipeline.job.lean_imports import with_roomy_stack
from tailrace.pipeline.job.printable import printable

_FIRST_ROWS = 10
_EXIT_FAILED = 1
_EXIT_BAD_USAGE = 2
_EXIT_SKIPPED = 3


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tailrace.__version__, prog_name="tailrace")
def commands() -> None:
    """Batch jobs over columnar files on every GPU of this machine."""


@commands.command()
@click.argument("job", type=click.Path(path_type=Path))
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Replace a setting, as in cluster.backend=cpu. The value is YAML.",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace an earlier output, once the new one is whole."
)
@click.option("--resume", is_flag=True, help="Do only what an unfinished output still lacks.")
@click.option("--incremental", is_flag=True, help="Add the input files that the output lacks.")
@click.option("--dry-run", is_flag=True, help="Print the plan, the schema and the partitions.")
@click.option("--local", is_flag=True, help="Run in this process, on one device, without Dask.")
def run(job: Path, settings: tuple[str, ...], dry_run: bool, local: bool, **flags: bool) -> None:
    """Run the job that a YAML file describes."""
    overrides = _overrides(settings) | ({"cluster.executor": "local"} if local else {})
    _run_job(job, overrides, dry_run, **flags)


@commands.command()
@click.argument("query")
@click.option("-t", "--table", "tables", multiple=True, metavar="NAME=PATH", help="Name a table.")
@click.option(
    "--param",
    "values",
    multiple=True,
    metavar="NAME=VALUE",
    help="Bind $NAME. A number, a date, true, false or null is that; the rest is text.",
)
@click.option("-o", "--output", metavar="FOLDER", help="Write the result there, and print none.")
@click.option("--format", "kind", type=click.Choice(["parquet", "vortex", "csv"]), help="Of -o.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier output.")
@click.option("--rows", type=click.IntRange(1), default=40, help="Print at most this many.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="As for `run`.")
@click.option("--dry-run", is_flag=True, help="Print the plan and the schema.")
def sql(
    query: str,
    tables: tuple[str, ...],
    values: tuple[str, ...],
    output: str | None,
    kind: str | None,
    overwrite: bool,
    rows: int,
    settings: tuple[str, ...],
    dry_run: bool,
) -> None:
    """Run a SQL query, such as "SELECT count(*) FROM 'data/*.parquet'". - is stdin."""
    job: dict[str, Any] = {
        "sql": click.open_file("-", encoding="utf-8-sig").read() if query == "-" else query,
        "tables": {name: {"path": path} for name, path in _pairs("--table", tables)},
    }
    if output:
        job["output"] = {"path": output, "format": kind or "parquet"}
    elif kind or overwrite:
        raise UsageError("--format and --overwrite need -o")
    bound = {name: text.parse_value(value) for name, value in _pairs("--param", values)}
    _run_job(job, _overrides(settings), dry_run, rows, bound, overwrite=overwrite)


@commands.command()
@click.argument("inputs", metavar="IN...", nargs=-1, required=True)
@click.argument("output", metavar="OUT.vortex", type=click.Path(path_type=Path))
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="A setting of a job's input, as in input.csv.delimiter=';'.",
)
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@click.option("--backend", type=click.Choice(["auto", "cuda", "cpu", "emulate"]), default="auto")
def convert(
    inputs: tuple[str, ...], output: Path, settings: tuple[str, ...], overwrite: bool, backend: str
) -> None:
    """Stream Parquet, Arrow, CSV or Vortex files, folders, globs or URLs into one Vortex file."""
    from tailrace.pipeline.cli.convert import convert as convert_files
    from tailrace.pipeline.job.loading import load_job

    overrides = _overrides(settings)
    if others := [key for key in overrides if not key.startswith("input.")]:
        raise UsageError(f"convert takes only settings that start with `input.`; got {others[0]}")
    job, folder = load_job({"input": {"path": list(inputs)}}, overrides)
    assert job.input
    rows = convert_files(job.input, folder, output, overwrite, backend)
    click.echo(f"{rows:,} rows written to {printable(str(output))}", err=True)


@commands.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default="tailrace-demo")
def demo(folder: Path) -> None:
    """Write example data and a job into DIR (tailrace-demo), and run it."""
    from tailrace.pipeline.cli.demo import install_demo

    job = install_demo(folder)
    click.echo(f"Running {job} on synthetic cells", err=True)
    _run_job(job, {})


@commands.command()
@click.argument("file")
@click.option("--dispatch", type=click.Choice(["auto", "fused", "standalone"]), default="auto")
def explain(file: str, dispatch: str) -> None:
    """Show how a Parquet or Vortex file is stored and would be decoded. Needs no GPU."""
    from tailrace.pipeline.cli.explain import explanation

    click.echo(explanation(file, dispatch))


@commands.command()
@click.option("--json", "as_json", is_flag=True, help="Print it for programs.")
def devices(as_json: bool) -> None:
    """Describe the usable GPUs, or say why there is none."""
    from tailrace.kernels.runtime.backends import describe_gpus

    found = describe_gpus()
    click.echo(json.dumps(found, indent=2) if as_json else text.format_devices(found))


def _pairs(flag: str, given: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for pair in given:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{flag} takes KEY=VALUE; got {pair!r}")
        yield key, value


def _overrides(settings: tuple[str, ...]) -> dict[str, Any]:
    from tailrace.pipeline.job.yaml_text import parse_yaml

    overrides = {}
    for key, value in _pairs("--set", settings):
        is_text = value.startswith("*") or value in ("|", ",", "\t")  # these mean more in YAML
        overrides[key] = value if is_text else parse_yaml(value, f"--set {key}")[0]
    return overrides


def _run_job(
    given: Path | dict[str, Any],
    overrides: dict[str, Any],
    dry_run: bool = False,
    rows: int = _FIRST_ROWS,
    parameters: Mapping[str, Any] = {},
    /,
    **flags: bool,
) -> None:
    """The `flags` say what it may do to an earlier output."""
    from tailrace.pipeline.cli.startup import Startup
    from tailrace.pipeline.job.document import read_job

    document = read_job(given, overrides)
    startup = Startup(document, dry_run)
    startup.before_imports()
    from tailrace.pipeline.job.loading import checked_job

    job, folder = checked_job(document), document.folder
    from tailrace.pipeline import runner
    from tailrace.pipeline.cli import summary
    from tailrace.pipeline.outputs.sinks import Mode

    # A run explains its failures itself; Dask's tracebacks of the same would bury that.
    for name in ("distributed", "distributed.client", "tornado"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    startup.before_planning()
    name = given.stem if isinstance(given, Path) else "sql"
    prepared = runner.prepare(job, folder, Mode(**flags), name, parameters)
    if dry_run:
        click.echo(summary.dry_run(prepared))
        return
    sink = prepared.folder_sink
    try:
        result = prepared.execute(first_rows=rows)
    except (Exception, Stopped) as error:
        if sink and sink.can_resume() and not isinstance(error, UsageError):
            error.add_note("The finished work is kept for --resume")
        raise
    if sink and sink.earlier.complete_report:
        lines = [f"{sink.output.place} is complete; there is nothing to do"]
        lines += [f"Skipped: {item['cause']}" for item in result.report["skipped"]]
    else:
        shown = "the first of them below" if result.report["rows"] > rows else "all of them below"
        where = f"written to {sink.output.place}" if sink else shown
        lines = list(summary.closing(result.report, where))
    click.echo("\n".join(map(printable, lines)), err=True)
    if not sink:
        click.echo(text.format_rows(result.to_arrow()))
    startup.exit(_EXIT_SKIPPED if result.report["skipped"] else 0)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"warning: {printable(str(message))}", err=True)


def _explain(message: str, error: BaseException) -> None:
    lines = [*message.splitlines(), *getattr(error, "__notes__", ())]
    click.echo("\n".join(map(printable, lines)), err=True)


def main() -> None:
    warnings.showwarning = _show_warning
    try:
        with stopped_by_signals():
            with_roomy_stack(lambda: commands(prog_name="tailrace"))
    except TailraceError as error:
        _explain(f"error: {error}", error)
        sys.exit(_EXIT_BAD_USAGE if isinstance(error, UsageError) else _EXIT_FAILED)
    except Stopped as stopped:
        _explain("Stopped by a signal", stopped)
        raise
