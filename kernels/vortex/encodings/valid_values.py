"""For the encodings that store only the values of valid rows, one after another."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.node import ChunkBatch, ColumnPlan, Node, starts_of
from tailrace.kernels.decode.nodes.plain import Plain
from tailrace.kernels.decode.nodes.selecting import Dict, ValidRank
from tailrace.kernels.decode.queue import Output

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

_WORD_BITS = 32


def in_valid_rows(decoder: Decoder, values: Node, validity: Node | None) -> Node:
    """A node that gives each valid row the next of the values. It needs no wait for the device."""
    if validity is None:
        return values
    device, length = decoder.device, validity.length
    # Each chunk's validity starts a word of the bitmap.
    word_counts = (length + (_WORD_BITS - 1)) // _WORD_BITS
    firsts, total = starts_of(word_counts), int(word_counts.sum())
    flags = ChunkBatch(validity, length * 0, length, firsts * _WORD_BITS)
    with decoder.queue.earlier():
        bitmap = decoder.column(ColumnPlan(dtypes.BOOL, total * _WORD_BITS, [flags])).buffers[1]
    assert bitmap is not None
    ranks = device.empty(total, np.uint32)
    words, counts = (
        Plain(dtypes.U32, word_counts, [device.address(memory) + 4 * firsts])
        for memory in (bitmap, ranks)
    )
    words.memory, counts.memory = bitmap, ranks
    one_block = np.minimum(word_counts, 1)
    decoder.queue.add(ChunkBatch.whole(words), "write_ranks", Output(ranks), one_block)
    return Dict.of(ValidRank(dtypes.U32, length, words=words, counts=counts), values)
