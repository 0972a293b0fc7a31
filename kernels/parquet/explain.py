"""How a file is stored and would be decoded, from its footer and its pages' headers."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import NamedTuple

import pyarrow as pa

from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.read.decode import LeafPages, Request, describe_pages
from tailrace.kernels.parquet.table import find_fallbacks
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.urls import full_path


class ColumnSummary(NamedTuple):
    name: str
    type: pa.DataType
    leaves: list[LeafPages]
    fallbacks: list[str]
    refusal: str  # why the column cannot be read at all, or ""


class Explanation(NamedTuple):
    rows: int
    stored_bytes: int
    columns: list[ColumnSummary]
    row_groups: int
    writer: str
    has_page_index: bool


def explain(path: str | os.PathLike[str], dispatch: str = "auto") -> Explanation:
    """Describes a file.

    With `dispatch="fused"`, a chunk without a kernel is an error, as in a read.
    """
    with ParquetFile(Location(full_path(path))) as file:
        footer, refusals = file.footer, file.footer.unreadable()
        rows, readable = int(footer.edges[-1]), sorted({*range(len(file.schema))} - {*refusals})
        request = Request(file, readable, [range(rows)] if rows else [])
        leaves, fallbacks = defaultdict(list), defaultdict(list)
        for (column, fallback), groups in find_fallbacks(None, request, dispatch).items():
            where = f"{len(groups):,} of {len(footer.rows):,} row groups"
            fallbacks[column].append(f"{fallback.encoding} in {where}: {fallback.reason}")
        for leaf in describe_pages(request):
            leaves[leaf.column].append(leaf)
        columns = [
            ColumnSummary(field.name, field.type, leaves[k], fallbacks[k], refusals.get(k, ""))
            for k, field in enumerate(file.schema)
        ]
        is_indexed = bool((footer.numbers("column_index_bytes") > 0).any())
        size, groups_count = file.source.size, len(footer.rows)
        return Explanation(rows, size, columns, groups_count, footer.writer, is_indexed)
