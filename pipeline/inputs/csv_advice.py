"""Why a column of a CSV file is text, for the message of a step that wanted numbers or dates."""

from __future__ import annotations

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.pipeline.inputs.csv_cells import are_numbers

DATE_HINT = "set input.csv.timestamp_parsers to its format, such as ['%d/%m/%Y']"
_ISO_DATE = r"^([0-9]{4}-(0[1-9]|1[0-2])-[0-3][0-9]([T ][0-9]{2}(:[0-9]{2}.*)?)?)?$"
_WANTS_DATES = re.compile(r"\b(date32|date64|timestamp)\[")


def why_it_is_text(problem: str, pieces: Iterable[pa.ChunkedArray], decimal_point: str) -> str:
    """Names the first value that does not fit and the key to set, or returns "" for plain text."""
    row, wants_dates = 1, _WANTS_DATES.search(problem)
    for values in pieces:
        if wants_dates:
            fits = pc.match_substring_regex(values, _ISO_DATE).fill_null(True)
        else:
            looks = pc.or_(*(are_numbers(values, mark) for mark in ".,"))
            if row == 1 and not pc.any(pc.and_(looks, values.is_valid())).as_py():
                break
            fits = are_numbers(values, decimal_point)
        if (at := pc.index(fits, False).as_py()) >= 0:
            value = values[at : at + 1]
            hint = "set input.csv.null_values, or correct it"
            if wants_dates:
                hint = f"{DATE_HINT}, or input.csv.null_values"
            elif decimal_point != "," and are_numbers(value, ",")[0].as_py():
                hint = "set input.csv.decimal_point to ','"
            return f"row {row + at:,} has {value[0].as_py()[:40]!r}; {hint}"
        row += len(values)
    return ""
