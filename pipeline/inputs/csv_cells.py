"""Recognises CSV tables of cells, the input of `moments`, as spreadsheets save them.

Their column names are known, so the header and the delimiter need not be guessed.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.moments.inputs import CELL_COLUMNS

_SEARCHED_BYTES = 1 << 16
_SEARCHED_LINES = 20
_NUMBER = r"(?i)^\s*([-+]?(([0-9]+{0}?[0-9]*|{0}[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan))?\s*$"
# The comma in 1,234 could mark thousands. One that matches this pattern cannot.
_DECIMAL_COMMA = r",([0-9]{1,2}|[0-9]{4,})([^0-9]|$)|(^|[^0-9])0,|,[0-9]+[eE]"


class Header(NamedTuple):
    offset: int
    delimiter: str


def find_header(start: bytes, delimiter: str | None) -> Header | None:
    """Finds the line that names every column of a cell, which may lie below a title."""
    offset = 0
    for line in start[:_SEARCHED_BYTES].splitlines(keepends=True)[:_SEARCHED_LINES]:
        text = line.decode(errors="replace").lower()
        for choice in [delimiter] if delimiter else ["\t", ";", ","]:
            if {name.strip().strip('"').strip() for name in text.split(choice)} >= {*CELL_COLUMNS}:
                return Header(offset, choice)
        offset += len(line)
    return None


def tidy_names(names: Sequence[str], lowers_all: bool) -> list[str]:
    bare = [re.sub(r'^"(.*)"$', r"\1", name.strip()).strip() for name in names]
    tidy = [name.lower() if lowers_all or name.lower() in CELL_COLUMNS else name for name in bare]
    return tidy if len(set(tidy)) == len(tidy) else list(names)


def has_decimal_commas(table: pa.Table) -> bool:
    texts = [
        column
        for name, column in zip(tidy_names(table.column_names, False), table.columns, strict=True)
        if name in CELL_COLUMNS and column.type == pa.string()
    ]
    return any(
        pc.any(
            pc.and_(are_numbers(column, ","), pc.match_substring_regex(column, _DECIMAL_COMMA))
        ).as_py()
        for column in texts
    )


def are_numbers(texts: pa.ChunkedArray, decimal_point: str) -> pa.ChunkedArray:
    pattern = _NUMBER.format(re.escape(decimal_point))
    return pc.match_substring_regex(texts, pattern).fill_null(True)
