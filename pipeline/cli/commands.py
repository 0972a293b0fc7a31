"""The `tailrace` command. Each subcommand imports what it needs, so that `--help` is instant."""

from __future__ import annotations

import functools
import json
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tailrace
from tailrace.kernels.errors import Stopped, TailraceError, UsageError
from tailrace.pipeline.cli import text
from tailrace.pipeline.cli.stopping import stopped_by_signals
from tailrace.pipeline.job import verbosity
from tailrace.pipeline.job.lean_imports import with_roomy_stack
from tailrace.pipeline.job.printable import printable

if TYPE_CHECKING:
    from tailrace.pipeline.job import config

_EXIT_FAILED = 1
_EXIT_BAD_USAGE = 2


def _with_verbosity(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options --quiet and --verbose, and acts on them before it starts."""

    @click.option("-q", "--quiet", is_flag=True, help="Print only results, warnings and errors.")
    @click.option(
        "-v", "--verbose", is_flag=True, help="Print more details, and the tracebacks of errors."
    )
    @functools.wraps(command)
    def with_options(quiet: bool, verbose: bool, **others: Any) -> None:
        if quiet and verbose:
            raise UsageError("--quiet and --verbose exclude each other")
        verbosity.choose(quiet, verbose)
        command(**others)

    return with_options


def _pairs_option(*names: str, metavar: str, help: str) -> Callable[[Any], Any]:
    """An option such as --set, which takes KEY=VALUE and can be repeated."""
    return click.option(*names, multiple=True, metavar=metavar, help=f"{help} Can be repeated.")


_input_settings = _pairs_option(
    "--set",
    "settings",
    metavar="input.KEY=VALUE",
    help="Set a key of a job's `input`, as in input.csv.delimiter=';'.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(tailrace.__version__, prog_name="tailrace")
def commands() -> None:
    """Run batch jobs and SQL over Parquet and Vortex files, on every GPU of this machine.

    Start with `tailrace demo`. `tailrace COMMAND --help` explains a command.
    """


@commands.command()
@click.argument("job", type=click.Path(path_type=Path))
@_pairs_option(
    "--param",
    "params",
    metavar="NAME=VALUE",
    help="Give a value to one of the job's `params`. It wins over the environment variable NAME, "
    "which wins over the default.",
)
@_pairs_option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    help="Replace a key of the job, as in cluster.backend=cpu. The value is YAML.",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace an earlier output, once the new one is whole."
)
@click.option("--resume", is_flag=True, help="Continue the output of a run that was stopped.")
@click.option(
    "--incremental", is_flag=True, help="Process only the input files that the output lacks."
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Check the job, and print its plan and what would become of the output. Changes nothing.",
)
@click.option("--local", is_flag=True, help="Run in this process, on one GPU, without a cluster.")
@_with_verbosity
def run(
    job: Path,
    params: tuple[str, ...],
    settings: tuple[str, ...],
    dry_run: bool,
    local: bool,
    **mode: Any,
) -> None:
    """Run the job that a YAML file describes.

    Paths in JOB are relative to its folder. A job without an `output` prints its first ten rows.

    The exit status is 0 when the job is done, 1 if it failed, 2 for a mistake in the job or the
    command, and 3 if it is done but something was skipped.
    """
    from tailrace.pipeline.cli.running import run_job

    overrides = _overrides(settings) | ({"cluster.executor": "local"} if local else {})
    run_job(job, overrides, dict(_pairs("--param", params)), is_dry=dry_run, **mode)


@commands.command()
@click.argument("query")
@_pairs_option(
    "-t",
    "--table",
    "tables",
    metavar="NAME=PATH",
    help="Let the query call a file, a folder, a glob or a URL by that name.",
)
@_pairs_option(
    "--param",
    "params",
    metavar="NAME=VALUE",
    help="Give a value to $NAME in the query, and to ${NAME} in paths. It is text, unless it is "
    "plainly a number, a date, true, false or null.",
)
@click.option("-o", "--output", metavar="FOLDER", help="Write the result there, and print no rows.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["parquet", "vortex", "csv"]),
    help="The format that -o writes.  [default: parquet]",
)
@click.option("--overwrite", is_flag=True, help="Let -o replace an earlier output.")
@click.option(
    "--rows", type=click.IntRange(1), default=40, show_default=True, help="The most rows to print."
)
@_pairs_option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    help="Set a key of a job, as in cluster.backend=cpu. The value is YAML.",
)
@click.option("--dry-run", is_flag=True, help="Check the query, and print its plan and columns.")
@_with_verbosity
def sql(
    query: str,
    tables: tuple[str, ...],
    params: tuple[str, ...],
    output: str | None,
    kind: str | None,
    overwrite: bool,
    rows: int,
    settings: tuple[str, ...],
    dry_run: bool,
) -> None:
    """Run a SQL query, and print or write its result.

    QUERY is a SELECT in DuckDB's dialect, or - to read one from stdin:

    \b
        tailrace sql "SELECT count(*) FROM 'data/*.parquet'"
    """
    from tailrace.pipeline.cli.running import run_job
    from tailrace.pipeline.job.parameter_text import guess_value

    values = {name: guess_value(value) for name, value in _pairs("--param", params)}
    job: dict[str, Any] = {
        # Each value is also its parameter's default, from which the parameter takes its type.
        "params": {name: {"default": value} for name, value in values.items()},
        "sql": click.open_file("-", encoding="utf-8-sig").read() if query == "-" else query,
        "tables": {name: {"path": path} for name, path in _pairs("--table", tables)},
    }
    if output:
        job["output"] = {"path": output, "format": kind or "parquet"}
    elif kind or overwrite:
        raise UsageError("--format and --overwrite need -o")
    run_job(job, _overrides(settings), values, is_dry=dry_run, shown_rows=rows, overwrite=overwrite)


@commands.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@_input_settings
def schema(paths: tuple[str, ...], settings: tuple[str, ...]) -> None:
    """Print the names and types of an input's columns.

    Each PATH is a file, a folder, a glob, a Delta table or a URL, in any format that a job reads.
    Together they are one input. The types are Arrow's, as a job would see them. Needs no GPU.
    """
    from tailrace.pipeline.cli.schema import columns_of

    click.echo(columns_of(_input("schema", paths, settings)))


@commands.command("job-schema")
def job_schema() -> None:
    """Print the JSON Schema of jobs, for an editor.

    Save it, and name it in a job's first line for any editor that uses yaml-language-server:

    \b
        tailrace job-schema > job.schema.json
        # yaml-language-server: $schema=job.schema.json
    """
    from tailrace.pipeline.job import json_schema

    click.echo(json.dumps(json_schema.job_schema(), indent=2))


@commands.command()
@click.argument("inputs", metavar="IN...", nargs=-1, required=True)
@click.argument("output", metavar="OUT.vortex", type=click.Path(path_type=Path))
@_input_settings
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@click.option(
    "--backend",
    type=click.Choice(["auto", "cuda", "cpu", "emulate"]),
    default="auto",
    help="What encodes the file. The default, auto, takes a GPU if there is one.",
)
@_with_verbosity
def convert(
    inputs: tuple[str, ...], output: Path, settings: tuple[str, ...], overwrite: bool, backend: str
) -> None:
    """Convert any input to one Vortex file.

    Each IN is a file, a folder, a glob or a URL, in any format that a job reads. The rows are
    streamed, so they need not fit in memory.
    """
    from tailrace.pipeline.cli.convert import convert as convert_files

    files = _input("convert", inputs, settings)
    rows = convert_files(files, Path.cwd(), output, overwrite, backend)
    verbosity.announce(f"{rows:,} rows written to {printable(str(output))}")


@commands.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default="tailrace-demo")
@_with_verbosity
def demo(folder: Path) -> None:
    """Write example data and a job into a folder, and run the job.

    DIR is tailrace-demo by default. Files that are already there are kept.
    """
    from tailrace.pipeline.cli.demo import install_demo
    from tailrace.pipeline.cli.running import run_job

    job = install_demo(folder)
    verbosity.announce(f"Running {job} on synthetic cells")
    run_job(job, {})


@commands.command()
@click.argument("file")
@click.option(
    "--dispatch",
    type=click.Choice(["auto", "fused", "standalone"]),
    default="auto",
    help="How a Vortex column's nested encodings would be decoded: together in one kernel (fused), "
    "or with a kernel each (standalone). The default, auto, fuses them where it can.",
)
def explain(file: str, dispatch: str) -> None:
    """Show how a Parquet or Vortex file is stored.

    For each column it lists the encodings and sizes, and anything that the CPU would have to
    decode in a GPU's place. Needs no GPU.
    """
    from tailrace.pipeline.cli.explain import explanation

    click.echo(explanation(file, dispatch))


@commands.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs to read.")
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
        # A glob or a delimiter is meant as text, although it would be syntax in YAML.
        is_text = value.startswith("*") or value in ("|", ",", "\t")
        overrides[key] = value if is_text else parse_yaml(value, f"--set {key}")[0]
    return overrides


def _input(command: str, paths: tuple[str, ...], settings: tuple[str, ...]) -> config.Input:
    """A job's `input`, for a command that takes paths and --set in place of a job."""
    from tailrace.pipeline.job.loading import load_job

    overrides = _overrides(settings)
    if others := [key for key in overrides if not key.startswith("input.")]:
        raise UsageError(f"{command} takes only settings that start with `input.`; got {others[0]}")
    job, _ = load_job({"input": {"path": list(paths)}}, overrides)
    assert job.input
    return job.input


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"warning: {printable(str(message))}", err=True)


def _show_error(message: str, error: BaseException) -> None:
    lines = [*message.splitlines(), *getattr(error, "__notes__", ())]
    if verbosity.is_verbose():
        frames = "".join(traceback.format_tb(error.__traceback__)).splitlines()
        lines = ["Traceback (most recent call last):", *frames, *lines]
    click.echo("\n".join(map(printable, lines)), err=True)


def main() -> None:
    """The command's entry point. It turns errors into messages and exit statuses."""
    warnings.showwarning = _show_warning
    try:
        with stopped_by_signals():
            with_roomy_stack(lambda: commands(prog_name="tailrace"))
    except TailraceError as error:
        _show_error(f"error: {error}", error)
        sys.exit(_EXIT_BAD_USAGE if isinstance(error, UsageError) else _EXIT_FAILED)
    except Stopped as stopped:
        _show_error("Stopped by a signal", stopped)
        raise
