"""Chooses whether a job reads its CSV tables of cells as they are, or tidied."""

from __future__ import annotations

import copy
from collections.abc import Callable

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.kernels.moments.inputs import CELL_COLUMNS
from tailrace.pipeline.inputs.files import FileSource
from tailrace.pipeline.inputs.source import Source


def with_csv_repairs(source: Source, check: Callable[[Source], object]) -> Source:
    """Returns the source if `check` accepts it, or else a tidied source that it accepts.

    Tidying comes second so that it never changes the result of a job that works without it.
    """
    try:
        check(source)
    except UsageError as error:
        problem = str(error)
        if not isinstance(source, FileSource):
            raise
    else:
        return _for_casts(source, check) if isinstance(source, FileSource) else source
    blamed = source
    for lowers_all in (False, True):
        if tidy := source.tidied(lowers_all):
            try:
                check(tidy)
            except UsageError as error:
                if not lowers_all:
                    problem, blamed = str(error), tidy
            else:
                return tidy
    raise UsageError(problem + blamed.advice(problem))


def _for_casts(source: FileSource, check: Callable[[Source], object]) -> Source:
    """Returns the tidied source, if the job casts cells that only decimal commas make text.

    Such a cast passes the check, since text can be cast, and would fail only when it meets a comma.
    """
    texts = {field.name for field in source.schema if field.type == pa.string()}
    has_text_cells = any(name.lower() in CELL_COLUMNS for name in texts)
    if not (has_text_cells and (tidy := source.tidied(False))):
        return source

    def is_accepted(candidate: FileSource) -> bool:
        try:
            check(candidate)
        except UsageError:
            return False
        return True

    if is_accepted(tidy):
        # To find out whether the job casts them, check it again with those columns as binary, which
        # can be copied, compared and grouped as text can, but not cast.
        numbers = {field.name.lower() for field in tidy.schema if field.type != pa.string()}
        changed = {name for name in texts if name.lower() in numbers}
        uncastable = copy.copy(source)
        uncastable.schema = pa.schema(
            field.with_type(pa.binary()) if field.name in changed else field
            for field in source.schema
        )
        source = source if is_accepted(uncastable) else tidy
    check(source)  # a check may keep what it built last
    return source
