"""A dictionary of strings, laid out so that a row needs few instructions to copy its value."""

from __future__ import annotations

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.decode.node import ChunkBatch, Node
from tailrace.kernels.decode.nodes.selecting import Dict

RECORD_WORDS = 8
RECORD_GROUP = 32  # so many records are interleaved, word by word
# A word of a record takes about as long to make as records save on one row.
_ROWS_PER_WORD = 2


class Records(Node):
    """The words of a record for each of its `values`, then one for bad codes and one for nulls."""

    @classmethod
    def for_batch(cls, strings: ChunkBatch) -> Records | None:
        """None unless the strings come from dictionaries that are small beside their rows."""
        if not isinstance(strings.node, Dict):
            return None
        values = strings.node.children["values"]
        words = -(-(values.length + 2) // RECORD_GROUP) * RECORD_GROUP * RECORD_WORDS
        if _ROWS_PER_WORD * words.sum() > strings.take.sum() or words.max() > MAX_CHUNK_VALUES:
            return None
        return cls(dtypes.U32, words, values=values)


class WithRecords(Node):
    """Its `strings`, which are a `Dict`. Its field is the address of the dictionary's records."""

    row_aligned = ("strings",)
