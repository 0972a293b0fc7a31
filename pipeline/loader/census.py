"""What every rank must know of all the rows before its first batch.

That is how many rows each block gives, which only reading can tell after a filter, and the distinct
values of text columns. Each rank finds them for itself, so that none ever waits for another.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from tailrace.pipeline.loader.blocks import Block
from tailrace.pipeline.loader.rows import BlockRows
from tailrace.pipeline.loader.vocabulary import DistinctTexts, Words, has_text

DEFAULT_WINDOW_BYTES = 2 << 30
# A rank reads whole blocks, so a window needs many. Very many would only cost time.
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 512


class Census(NamedTuple):
    """With the seed, it decides every epoch's order and codes. A loader's state stores it."""

    window_rows: int
    blocks: list[Block]  # those that give any rows
    block_rows: list[int]  # after the steps
    vocabularies: dict[str, Words]


def take_census(
    rows: BlockRows,
    schema: pa.Schema | None,
    window_rows: int | None,
    known: Collection[str] | None,
) -> Census:
    """`known` names the text columns that have a vocabulary. None asks for no vocabularies."""
    window_rows = window_rows or max(int(DEFAULT_WINDOW_BYTES / max(rows.row_bytes, 8)), 1)
    total = sum(count for _, count in rows.input.identity())
    least_rows = max(min(window_rows, total) // _MOST_BLOCKS, 1)
    blocks = rows.input.cut(least_rows, max(window_rows // _FEWEST_BLOCKS, 1))
    counts = {block: block.stop - block.start for block in blocks}
    texts: dict[str, DistinctTexts] = {}

    def text_columns(of: pa.Schema) -> list[str]:
        return [
            f.name for f in of if known is not None and f.name not in known and has_text(f.type)
        ]

    names = None if schema is None else text_columns(schema)
    if names or not rows.keeps_rows:
        texts = {name: DistinctTexts(name) for name in names or ()}
        for run, table in rows.tables(blocks, names, apart=not rows.keeps_rows):
            if not rows.keeps_rows:
                counts[run[0]] = len(table)
            for name in text_columns(table.schema):
                texts.setdefault(name, DistinctTexts(name)).add(table[name])
    filled = {block: count for block, count in counts.items() if count}
    # A block is read whole, so a smaller window would only read it again.
    window_rows = max([window_rows, *filled.values()])
    vocabularies = {name: found.words() for name, found in texts.items()}
    return Census(window_rows, list(filled), list(filled.values()), vocabularies)
