"""Choosing the unit for Parquet's old INT96 timestamps, as Spark, Hive and Impala write them.

They are nanoseconds, but reach far beyond the years 1677 to 2262 that 64 bits of those can hold.
No statistics say whether a file's do, so its values are read.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, cast

from tailrace.kernels.errors import FileError
from tailrace.pipeline.inputs.file import Survey
from tailrace.pipeline.inputs.parallel import in_parallel

if TYPE_CHECKING:
    from tailrace.pipeline.inputs.parquet import ParquetInput

_NANOSECONDS_REACH = range(-(2**63) // 10**6, 2**63 // 10**6 + 1)  # in milliseconds
# Spark counts from Julian day 0 as it writes, so its last 6,700 years wrap to before its first.
_JULIAN_MILLISECONDS = 2_440_588 * 86_400_000
_MICROSECONDS_REACH = range(-(2**63) // 10**3 + 1 - _JULIAN_MILLISECONDS, 2**63 // 10**3)
_COARSER = re.compile(r"date(32|64)\[|timestamp\[(s|ms|us)")


def needs_microseconds(survey: Survey, names: Collection[str]) -> bool:
    """Whether nanoseconds cannot hold some value, among those columns and the survey's rows."""
    is_beyond = False
    for file, name in _columns(survey, names):
        for *ends, _ in file.int96_reaches(name, survey.ranges):
            if not all(end in _MICROSECONDS_REACH for end in ends):
                raise FileError(f"{file.location}, column {name!r}: a timestamp is out of range")
            is_beyond |= not all(end in _NANOSECONDS_REACH for end in ends)
    return is_beyond


def fits_coarser_files(surveys: Mapping[int, Survey], names: Collection[str]) -> bool:
    """Whether other files have such a column in a coarser unit, and microseconds lose nothing.

    Their values may lie beyond the reach of nanoseconds.
    """
    int96_names = {name for survey in surveys.values() for _, name in _columns(survey, names)}
    has_coarser = any(
        field.name in int96_names and _COARSER.search(str(field.type))
        for survey in (surveys.values() if int96_names else ())
        for field in survey.file.schema
    )
    return has_coarser and not _first_loss(surveys, names)


def in_microseconds(surveys: Mapping[int, Survey], names: Collection[str]) -> dict[int, Survey]:
    """Switches every file to microseconds, with a warning if that drops any digits."""
    if loss := _first_loss(surveys, names):
        warnings.warn(loss, stacklevel=2)
    return {
        number: found._replace(file=found.file.in_microseconds())
        for number, found in surveys.items()
    }


def _first_loss(surveys: Mapping[int, Survey], names: Collection[str]) -> str | None:
    losses = in_parallel(lambda survey: _loss(survey, names), list(surveys.values()))
    return next(filter(None, losses), None)


def _loss(survey: Survey, names: Collection[str]) -> str | None:
    for file, name in _columns(survey, names):
        if any(reach.has_nanoseconds for reach in file.int96_reaches(name, survey.ranges)):
            return (
                f"{file.location}, column {name!r}: its timestamps are rounded down to "
                "microseconds, because some in the input lie outside the years 1677 to 2262"
            )
    return None


def _columns(survey: Survey, names: Collection[str]) -> Iterator[tuple[ParquetInput, str]]:
    file = cast("ParquetInput", survey.file)  # no other format has such columns
    if file.int96_columns and file.int96_unit == "ns" and survey.ranges:
        yield from ((file, name) for name in sorted(file.int96_columns) if name in names)
