"""Choosing columns and rows, filtering and warning, alike for every format."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tailrace.kernels.columns import pickling  # noqa: F401 - a child can then send what it reads
from tailrace.kernels.columns.names import Names
from tailrace.kernels.columns.table import Table
from tailrace.kernels.decode.fusion import DISPATCH_MODES
from tailrace.kernels.errors import UsageError, require_choice
from tailrace.kernels.runtime.backends import BACKENDS, device_for
from tailrace.kernels.storage.urls import full_path
from tailrace.kernels.vortex.read import FallbackWarning, describe_fallbacks
from tailrace.pipeline.reading.readable import Options, Readable
from tailrace.pipeline.reading.vortex import is_for_vortex, open_vortex

if TYPE_CHECKING:
    from tailrace.kernels.compute.expressions.program import Program


def read_files(
    path: Any,
    columns: Sequence[str] | None,
    condition: str | None,
    rows: slice | None,
    options: Options,
) -> Table:
    require_choice("dispatch", options.dispatch, DISPATCH_MODES)
    require_choice("backend", options.backend, BACKENDS)
    with _open(path, options) as opened:
        device = device_for(options.backend)
        found = opened.fitted(lambda reading: _needs(reading, columns, condition))
        (needed, program), wanted = (
            _needs(found, columns, condition),
            _row_range(rows, found.num_rows),
        )
        table = found.load(device, needed, wanted, [program] if program and options.prune else [])
    if program and condition:
        from tailrace.kernels.compute.expressions.evaluate import filter_rows

        # Only their values settle the unit of Parquet's INT96 timestamps.
        tested = (item for item in program.instructions if item.operation == "column")
        if any(_has_other_unit(item.type, table[item.detail].type) for item in tested):
            loaded = dict(zip(table.column_names, table.schema, strict=True))
            schema = pa.schema(loaded.get(field.name, field) for field in found.schema)
            program = _program(found.name, condition, schema)
        table = filter_rows(program, table, None if columns is None else list(columns))
    if table.report.fallbacks:
        message = f"{found.name}: {describe_fallbacks(table.report.fallbacks)}"
        warnings.warn(message, FallbackWarning, stacklevel=3)
    return table


def _open(path: Any, options: Options) -> AbstractContextManager[Readable]:
    if not isinstance(path, list | tuple):
        path = full_path(path)
        if is_for_vortex(path, options):
            return open_vortex(path, options)
    from tailrace.pipeline.reading.files import open_files  # a job's modules are slow to import

    return contextlib.nullcontext(open_files(path, options))


def _needs(
    found: Readable, columns: Sequence[str] | None, condition: str | None
) -> tuple[list[str] | None, Program | None]:
    """The columns to load, or None for all; and the filter."""
    if columns is not None:
        is_list = isinstance(columns, Collection) and not isinstance(columns, str)
        if not is_list or len({name for name in columns if isinstance(name, str)}) < len(columns):
            raise UsageError(f"columns must be a list of distinct names; got {columns!r}")
        known = Names(found.column_names)
        for name in columns:
            known.index(name, found.name)
    program = None if condition is None else _program(found.name, condition, found.schema)
    tested = program.columns if program else ()
    return None if columns is None else list(dict.fromkeys([*columns, *tested])), program


def _program(name: str, condition: str, schema: pa.Schema) -> Program:
    from tailrace.kernels.compute.expressions.binder import condition_program  # slow to import

    try:
        return condition_program(condition, schema)
    except UsageError as error:
        raise UsageError(f"{name}: filter: {error}") from None


def _has_other_unit(a: pa.DataType, b: pa.DataType) -> bool:
    return getattr(a, "unit", None) != getattr(b, "unit", None)


def _row_range(rows: slice | None, count: int) -> range:
    try:
        if rows is None or (isinstance(rows, slice) and rows.step in (None, 1)):
            start, stop, _ = (rows or slice(None)).indices(count)
            return range(start, max(start, stop))
    except TypeError:
        pass
    raise UsageError(f"rows must be a slice without a step, such as slice(0, 1000); got {rows!r}")
