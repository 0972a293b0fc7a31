"""Where a CSV file's rows begin and end, and what separates its values."""

from __future__ import annotations

import codecs
import itertools
import re

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled
from tailrace.pipeline.job.config import CsvOptions

_LINE = re.compile(rb"\r\n?|\n")
_QUOTE, _LINE_FEED, _RETURN = b'"\n\r'


def first_row(start: bytes, options: CsvOptions) -> int:
    """Returns the offset past a byte-order mark, skipped lines and blanks before a header."""
    at = len(codecs.BOM_UTF8) * start.startswith(codecs.BOM_UTF8)
    for line in itertools.islice(_LINE.finditer(start, at), options.skip_rows):
        at = line.end()
    return at if options.column_names else len(start) - len(start[at:].lstrip(b"\r\n"))


def likely_delimiter(start: bytes, is_tabbed: bool, decimal_point: str) -> str:
    """Chooses a delimiter that the first lines all have equally often.

    Commas are tried last, since they are the likeliest to be part of values.
    """
    lines = re.sub(rb'"[^"]*"', b"", start[: 1 << 16]).splitlines()
    lines = [line for line in lines[: -1 if len(start) > 1 << 16 else None][:20] if line] or lines
    choices = [choice for choice in ("\t", ";", ",") if choice != decimal_point]
    counts = {choice: [line.count(choice.encode()) for line in lines] or [0] for choice in choices}
    usual = "\t" if is_tabbed else choices[-1]
    even = [choice for choice, found in counts.items() if min(found) == max(found) > 0]
    return (even or [choice for choice in (usual, *choices) if counts[choice][0]] or [usual])[0]


@compiled(nogil=True, allocates=True)
def row_ends(data: NDArray[np.uint8], delimiter: int) -> Ints:
    """Returns 0 and then the end of each row. `data` starts a row, and its last byte ends none.

    A quote opens a value only at its start, as it does for PyArrow.
    """
    ends, is_quoted, may_open = [0], False, True
    for at in range(len(data) - 1):
        byte = data[at]
        if byte == _QUOTE and (is_quoted or may_open):
            is_quoted, may_open = not is_quoted, is_quoted  # a doubled quote closes and reopens
        elif not is_quoted:
            is_end = byte == _LINE_FEED or (byte == _RETURN and data[at + 1] != _LINE_FEED)
            may_open = is_end or byte == delimiter
            if is_end:
                ends.append(at + 1)
    return np.array(ends)
