"""`tailrace explain`: a file's columns, as they are stored and would be decoded."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tailrace.kernels.errors import UsageError
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.urls import full_path
from tailrace.pipeline.inputs import suffixes
from tailrace.pipeline.job.printable import aligned, printable

if TYPE_CHECKING:
    from tailrace.kernels.parquet import explain as parquet
    from tailrace.kernels.vortex import explain as vortex


def explanation(file: str, dispatch: str) -> str:
    path = full_path(file)
    if _is_parquet(path):
        from tailrace.kernels.parquet.explain import explain as explain_parquet

        return _of_parquet(explain_parquet(path, dispatch))
    from tailrace.kernels.vortex.explain import explain as explain_vortex

    return _of_vortex(explain_vortex(path, dispatch))


def _is_parquet(path: str) -> bool:
    is_folder, named = os.path.isdir(path), suffixes.data_format(path)
    if named == "vortex" and not is_folder:
        return False
    from tailrace.pipeline.inputs.formats import format_by_content  # This is slow to import.

    found = None if is_folder else format_by_content(Location(path)) or named
    if found not in ("parquet", "vortex"):
        raise UsageError(f"{Location(path)}: it is not a Vortex file, nor a Parquet file")
    return found == "parquet"


def _of_vortex(found: vortex.Explanation) -> str:
    rows = [("column", "chunks", "rows", "bytes", "launches", "strategy", "type, then shapes")]
    for column in found.columns:
        stored = sum(shape.stored_bytes for shape in column.shapes)
        rows.append(
            (column.name, "", "", f"{stored:,}", str(column.launches), "", str(column.type))
        )
        for tree, chunks, count, size, strategy in column.shapes:
            rows.append(("", f"{chunks:,}", f"{count:,}", f"{size:,}", "", strategy, f"  {tree}"))
    return _with_totals(
        aligned(rows, "<>>>><<"), found, f"{found.launches:,} launches to read it all"
    )


def _of_parquet(found: parquet.Explanation) -> str:
    rows = [("column", "pages", "bytes", "decompressed", "codec", "type, then pages")]
    for column in found.columns:
        if is_flat := [leaf.path for leaf in column.leaves] == [column.name]:
            kinds = [f"{column.type}, stored as {column.leaves[0].physical_type}"]
        else:
            rows.append((column.name, "", "", "", "", str(column.type)))
            kinds = [leaf.physical_type for leaf in column.leaves]
        for leaf, kind in zip(column.leaves, kinds, strict=True):
            sizes = leaf.pages.total(), leaf.stored_bytes, leaf.decompressed_bytes
            pages, stored, plain = (f"{size:,}" for size in sizes)
            name = leaf.path if is_flat else f"  {leaf.path}"
            rows.append((name, pages, stored, plain, ", ".join(leaf.codecs), kind))
            rows += [
                ("", f"{n:,}", "", "", "", f"  {' '.join(page)}") for page, n in leaf.pages.items()
            ]
    index = "with" if found.has_page_index else "without"
    detail = f"{found.row_groups:,} row groups, {index} a page index"
    notes = [f"Written by {found.writer}"] if found.writer else []
    notes += [f"{c.name!r} cannot be read: {c.refusal}" for c in found.columns if c.refusal]
    return _with_totals(aligned(rows, "<>>><<"), found, detail, notes)


def _with_totals(
    table: str,
    found: parquet.Explanation | vortex.Explanation,
    detail: str,
    notes: Sequence[str] = (),
) -> str:
    """The table, followed by the file's totals and its fallbacks."""
    fallbacks = [
        f"The CPU decodes part of {column.name!r}: {fallback}"
        for column in found.columns
        for fallback in column.fallbacks
    ]
    total = f"{found.rows:,} rows, {len(found.columns):,} columns, {found.stored_bytes:,} bytes"
    lines = f"{total}; {detail}", *notes, *(fallbacks or ["No fallbacks"])
    return "\n".join([table, "", *map(printable, lines)])
