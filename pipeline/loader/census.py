"""What every rank must know of all the rows before its first batch.

That is how many rows each block gives, which only reading can tell after a filter, and the distinct
values of text columns. Each rank finds them for itself, so that none ever waits for another.
"""

from __future__ import annotations

import base64
import itertools
import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import pyarrow as pa

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.loader.blocks import Block
from tailrace.pipeline.loader.options import LoaderState
from tailrace.pipeline.loader.rows import BlockRows
from tailrace.pipeline.loader.vocabulary import DistinctTexts, Words, has_text, is_text
from tailrace.pipeline.plan.agreement import common_schema

DEFAULT_WINDOW_BYTES = 2 << 30
# A rank reads whole blocks, so a window needs many. Very many would only cost time.
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 512
_TOLERABLE_READS = 16  # of the same stored bytes in one epoch


class Census(NamedTuple):
    """With the seed, it decides every epoch's order and codes. A loader's state stores it."""

    window_rows: int
    blocks: list[Block]  # those that give any rows
    block_rows: list[int]  # after the steps
    vocabularies: dict[str, Words]
    map_schema: pa.Schema | None  # if a map step hides the schema, the one that fits all blocks

    def as_state(self) -> dict[str, Any]:
        """Its part of a loader's state."""
        pairs = zip(self.blocks, self.block_rows, strict=True)
        state = {
            "window_rows": self.window_rows,
            "blocks": [[*block, rows] for block, rows in pairs],
            "vocabularies": {name: [*words] for name, words in self.vocabularies.items()},
        }
        if self.map_schema is not None:
            state["map_schema"] = base64.b64encode(self.map_schema.serialize()).decode()
        return state


def take_census(
    rows: BlockRows, window_rows: int | None, step_rows: int, known: Collection[str] | None
) -> Census:
    """`known` names the text columns that have a vocabulary. None asks for no vocabularies."""
    window_rows = window_rows or int(DEFAULT_WINDOW_BYTES / max(rows.row_bytes, 8))
    window_rows = max(window_rows, step_rows)
    total = sum(count for _, count in rows.input.identity())
    least_rows = max(min(window_rows, total) // _MOST_BLOCKS, 1)
    blocks = rows.input.cut(least_rows, max(window_rows // _FEWEST_BLOCKS, 1))
    counts = {block: block.stop - block.start for block in blocks}
    texts: dict[str, DistinctTexts] = {}
    map_schema, untyped = None, set[str]()

    def text_columns(of: pa.Schema) -> list[str]:
        return [
            f.name for f in of if known is not None and f.name not in known and has_text(f.type)
        ]

    names = None if rows.schema is None else text_columns(rows.schema)
    if names or not rows.keeps_rows:
        texts = {name: DistinctTexts(name) for name in names or ()}
        for run, table in rows.tables(blocks, names, apart=not rows.keeps_rows):
            if not rows.keeps_rows:
                counts[run[0]] = len(table)
            if not len(table):
                continue  # a function that gives no rows often cannot tell their types
            if rows.schema is None:
                map_schema = common_schema(map_schema or table.schema, table.schema)
                untyped.update(field.name for field in table.schema if field.type == pa.null())
            for name in text_columns(table.schema):
                texts.setdefault(name, DistinctTexts(name)).add(table[name])
    for field in map_schema or ():
        if field.name in untyped and field.name in texts and is_text(field.type):
            texts[field.name].add_null()
    filled = {block: count for block, count in counts.items() if count}
    # A block is read whole, so a smaller window would only read it again.
    window_rows = max([window_rows, *filled.values()])
    _warn_of_repeated_reads(rows.input.longest_stored_run, window_rows, sum(filled.values()))
    vocabularies = {name: found.words() for name, found in texts.items()}
    return Census(window_rows, list(filled), list(filled.values()), vocabularies, map_schema)


def stored_census(state: LoaderState, rows: BlockRows) -> Census:
    """The census in a state. One that could not have been taken of these rows is refused."""
    blocks, counts = [Block(*own[:3]) for own in state.blocks], [own[3] for own in state.blocks]
    lengths = [count for _, count in rows.input.identity()]
    is_sound = (
        all(counts)
        and all(k < len(lengths) and start < stop <= lengths[k] for k, start, stop in blocks)
        and all((a.file, a.stop) <= (b.file, b.start) for a, b in itertools.pairwise(blocks))
    )
    if rows.keeps_rows:
        is_sound &= counts == [b.stop - b.start for b in blocks] and sum(counts) == sum(lengths)
    if not is_sound:
        raise UsageError("the state is damaged: its blocks do not fit the data set's rows")
    if state.step > -(-sum(counts) // state.step_rows):
        raise UsageError(f"the state is damaged: an epoch has no step {state.step:,}")
    map_schema = None
    if rows.schema is None and blocks:
        try:
            map_schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(state.map_schema)))
        except (ValueError, OSError):
            raise UsageError("the state is damaged: it lacks the map step's schema") from None
    return Census(state.window_rows, blocks, counts, state.vocabularies, map_schema)


def _warn_of_repeated_reads(stored_rows: int, window_rows: int, rows: int) -> None:
    """Rows that are stored together are read again for each window that has a block of them."""
    reads = min(stored_rows * _FEWEST_BLOCKS, rows) // window_rows
    if reads > _TOLERABLE_READS:
        warnings.warn(
            f"the files store up to {stored_rows:,} rows together, so with a window of "
            f"{window_rows:,} rows an epoch may read them {reads:,} times; raise window_rows, or "
            "write smaller row groups",
            stacklevel=6,
        )
