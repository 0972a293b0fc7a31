"""A dictionary of strings, laid out so that a row needs few instructions to copy its value."""

from __future__ import annotations

import numpy as np

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.entries import stretches
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.decode.node import ChunkBatch, Node, each, starts_of
from tailrace.kernels.decode.nodes.selecting import Dict
from tailrace.kernels.runtime.device import Ints

RECORD_WORDS = 8
RECORD_GROUP = 32  # so many records are interleaved, word by word
MOST_STAGED_RECORDS = 4608  # their heads and the room for short strings come to under 48 KiB
# Staged text starts up to 15 bytes into its room, and the word after its end is written too.
RECORD_TEXT_SLACK = 32
_SPECIAL_RECORDS, _HEAD_BYTES = 2, 8
# A tile with more text than its room takes a slower way. The mean length decides on the room.
_SHORT_BYTES, _LONG_BYTES = 7, 14
_SHORT_TEXT_ROOM, _TEXT_ROOM, _LONG_TEXT_ROOM = 8 << 10, 16 << 10, 24 << 10
_FEW_RECORDS = 256  # their heads fit beside any room; more do only beside the smallest
# A block takes several stretches, as long as that leaves enough blocks to fill a device.
_MOST_STRETCHES, _ENOUGH_BLOCKS = 4, 2048
# A word of a record takes about as long to make as records save on one row.
_ROWS_PER_WORD = 2


class Records(Node):
    """The words of a record for each of its `values`, then one for bad codes and one for nulls."""

    @classmethod
    def for_batch(cls, strings: ChunkBatch) -> tuple[Records, Ints] | None:
        """The records of its dictionaries, and the word at which each chunk's start.

        None unless the strings come from dictionaries that are small beside their rows.
        """
        if not isinstance(strings.node, Dict):
            return None
        values = strings.node.children["values"]
        # Neighbours whose nodes have equal fields share a dictionary, as a dictionary layout's do.
        fields = np.array(
            [field for node in values.walk() for field in (node.length, *node.fields)]
        )
        is_new = np.ones(len(values.length), bool)
        is_new[1:] = (fields[:, 1:] != fields[:, :-1]).any(axis=0)
        values = _of_chunks(values, is_new.nonzero()[0])
        groups = -(-(values.length + _SPECIAL_RECORDS) // RECORD_GROUP)
        words = groups * RECORD_GROUP * RECORD_WORDS
        if _ROWS_PER_WORD * words.sum() > strings.take.sum() or words.max() > MAX_CHUNK_VALUES:
            return None
        return cls(dtypes.U32, words, values=values), starts_of(words)[is_new.cumsum() - 1]


class WithRecords(Node):
    """Its `strings`, which are a `Dict`, and the address of the dictionary's records."""

    row_aligned = ("strings",)
    blocks: Ints  # for each chunk, in either pass

    @classmethod
    def of(cls, strings: ChunkBatch, addresses: Ints) -> WithRecords:
        coded, counts = strings.node, stretches(strings.skip, strings.take)
        per_block = min(max(sum(counts.tolist()) // _ENOUGH_BLOCKS, 1), _MOST_STRETCHES)
        unused = addresses * 0  # by the first pass
        fields = addresses, unused + per_block, unused, unused
        node = cls(coded.dtype, coded.length, fields, [coded.may_be_null], strings=coded)
        node.blocks = (counts + (per_block - 1)) // per_block
        return node

    def for_second_pass(self, bytes_per_row: float) -> tuple[WithRecords, int]:
        """The node for strings of that mean length, and the shared memory that a block needs."""
        values = self.children["strings"].children["values"]
        count, is_short = int(values.length.max()) + _SPECIAL_RECORDS, bytes_per_row <= _SHORT_BYTES
        stages_heads = count <= (MOST_STAGED_RECORDS if is_short else _FEW_RECORDS)
        room = _LONG_TEXT_ROOM if bytes_per_row > _LONG_BYTES else _TEXT_ROOM
        if stages_heads and count > _FEW_RECORDS:
            room = _SHORT_TEXT_ROOM
        node = self.replacing({})
        node.fields = (
            *self.fields[:2],
            each(room, self.length),
            each(int(stages_heads), self.length),
        )
        return node, room + RECORD_TEXT_SLACK + stages_heads * count * _HEAD_BYTES


def _of_chunks(tree: Node, chunks: Ints) -> Node:
    node = tree.replacing({key: _of_chunks(child, chunks) for key, child in tree.children.items()})
    node.length, node.fields = tree.length[chunks], tuple(field[chunks] for field in tree.fields)
    return node
