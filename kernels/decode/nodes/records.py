"""A dictionary of strings, laid out so that a row needs few instructions to copy its value."""

from __future__ import annotations

from typing import Self

import numpy as np

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.entries import stretches
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.decode.node import ChunkBatch, Node, each, starts_of
from tailrace.kernels.decode.nodes.selecting import Dict
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints

RECORD_WORDS = 18
MOST_STAGED_TAGS = 8192
# The room holds half a tile of strings that are a quarter longer than the column's mean.
# A tile with more text takes a slower way.
LEAST_TEXT_ROOM, _MOST_TEXT_ROOM, _ROWS_IN_ROOM = 8 << 10, 32 << 10, 640
# Staged text starts up to 15 bytes into its room, and the word after its end is written too.
_TEXT_SLACK = 32
# A block of the first pass sums several stretches, if that leaves enough blocks to fill a device.
_MOST_STRETCHES, _ENOUGH_BLOCKS = 4, 2048
# A word of a record takes about as long to make as records save on one row.
_ROWS_PER_WORD = 1


class Records(Node):
    """Pads each string of a dictionary to a record of RECORD_WORDS words.

    Two more records follow the dictionary's: one for bad codes and one for nulls.
    """

    @classmethod
    def for_batch(cls, strings: ChunkBatch) -> tuple[Records, Ints] | None:
        """The records of a batch's dictionaries, and the word at which each chunk's records start.

        It gives None unless the strings come from dictionaries that are small beside their rows.
        """
        if not isinstance(strings.node, Dict):
            return None
        values = strings.node.children["values"]
        # Neighbours whose nodes have equal fields share a dictionary, as a dictionary layout's do.
        table = np.concatenate(values.words).reshape(-1, len(values.length))
        is_new = np.ones(len(values.length), bool)
        is_new[1:] = (table[:, 1:] != table[:, :-1]).any(axis=0)
        values = _of_chunks(values, is_new.nonzero()[0])
        words = (values.length + 3) // 2 * (2 * RECORD_WORDS)  # as `Record::count_for`
        if _ROWS_PER_WORD * words.sum() > strings.take.sum() or words.max() > MAX_CHUNK_VALUES:
            return None
        node = cls(dtypes.U32, words, (), strings.node.flags, values=values)
        return node, starts_of(words)[is_new.cumsum() - 1]


class WithRecords(Node):
    """Strings from a dictionary that has records. Its child `strings` is the original `Dict`."""

    row_aligned = ("strings",)
    blocks: Ints  # how many blocks each chunk gets in the first pass

    @classmethod
    def of(cls, device: Device, strings: ChunkBatch, words: DeviceArray, firsts: Ints) -> Self:
        """Wraps a batch's node. `firsts` says where in `words` each chunk's records start."""
        coded, counts = strings.node, stretches(strings.skip, strings.take)
        total = int(counts.sum())
        per_sum = min(max(total // _ENOUGH_BLOCKS, 1), _MOST_STRETCHES)
        bytes_before = device.empty(total, np.uint64)
        fields = (
            device.address(words) + 4 * firsts,
            each(per_sum, counts),
            device.address(bytes_before) + 8 * starts_of(counts),
            counts * 0,  # the first pass has no room for text
        )
        node = cls(coded.dtype, coded.length, fields, [coded.may_be_null], strings=coded)
        node.blocks, node.memory = (counts + (per_sum - 1)) // per_sum, (words, bytes_before)
        return node

    def for_second_pass(self, bytes_per_row: float) -> tuple[WithRecords, int]:
        """The node for strings of that mean length, and the shared memory that a block needs."""
        room = min(max(int(bytes_per_row * _ROWS_IN_ROOM), LEAST_TEXT_ROOM), _MOST_TEXT_ROOM)
        node = self.replacing({})
        node.fields = *self.fields[:-1], each(room, self.length)
        return node, room + _TEXT_SLACK


def _of_chunks(tree: Node, chunks: Ints) -> Node:
    node = tree.replacing({key: _of_chunks(child, chunks) for key, child in tree.children.items()})
    node.length, node.fields = tree.length[chunks], tuple(field[chunks] for field in tree.fields)
    return node
