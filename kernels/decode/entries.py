"""The tables that drive launches: an entry for each chunk, laid out as `Entry` in tiles.cuh."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.kernels.decode.node import STRETCH, ChunkBatch
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine

# The positions of the words of `Destination` in tiles.cuh.
_VALUES, _SKIP, _TAKE, _ROW, _BLOCKS, _FIRST_BLOCK, DESTINATION_WORDS = 0, 5, 6, 7, 8, 9, 10
# A batch's header starts with the words of `Destination` that all its chunks share. These follow.
_CHUNKS, _FIELDS, _HAS_BLOCKS, _HAS_SHIFTS = range(_SKIP, _SKIP + 4)
_HEADER_WORDS = _HAS_SHIFTS + 1


class Entries:
    """The table of one launch while it is being collected, a batch of chunks at a time."""

    def __init__(self) -> None:
        self.headers: list[int] = []  # the batches' headers, end to end
        self.columns: list[Ints] = []  # each has a word, or several in turn, for every chunk
        self.words = 0  # the most that the table can take
        self.shared_bytes = 0  # the dynamic shared memory that each block of the launch needs

    def add(
        self,
        batch: ChunkBatch,
        shared_words: tuple[int, int, int, int, int],
        fields: Sequence[Ints],
        blocks: Ints | None,
        shifts: Ints | None,
    ) -> None:
        """`shared_words` begin the `Destination` of every chunk, and `fields` fill its tree.

        `blocks` says how many blocks each chunk gets; by default it gets one for each stretch.
        `shifts` moves each chunk's `values` forward by that many words.
        """
        node, skip, take, out_row = batch
        chunks, words, columns = len(take), node.outline.words, self.columns
        self.headers += shared_words
        self.headers += chunks, words, blocks is not None, shifts is not None
        self.words += chunks * (DESTINATION_WORDS + words)
        columns += skip, take, out_row
        columns += fields
        if blocks is not None:
            columns.append(blocks)
        if shifts is not None:
            columns.append(shifts)

    def extend(self, other: Entries) -> None:
        self.headers += other.headers
        self.columns += other.columns
        self.words += other.words
        self.shared_bytes = max(self.shared_bytes, other.shared_bytes)


def laid_out(launches: Sequence[Entries]) -> tuple[Ints, list[list[int]]]:
    """Joins the launches' tables into one array.

    It also gives, for each launch, its first word in that array and its numbers of entries and of
    blocks. A chunk without blocks gets no entry.
    """
    headers: list[int] = []
    columns: list[Ints] = []
    room = 0
    for launch in launches:
        headers += launch.headers
        columns += launch.columns
        room += launch.words
    words, places = np.empty(room, np.int64), np.zeros((len(launches), 3), np.int64)
    places[:, 0] = [len(launch.headers) // _HEADER_WORDS for launch in launches]
    used = _lay_out(
        np.array(headers, np.int64), np.concatenate(columns, dtype=np.int64), words, places
    )
    if used < 0:
        raise AssertionError("a node's fields do not each have one word for every chunk")
    return words[:used], places.tolist()


@shared_subroutine
def stretches(skip: Any, take: Any) -> Any:
    """How many of a chunk's stretches hold wanted rows. It takes numbers, or arrays of them."""
    return (skip % STRETCH + take + STRETCH - 1) // STRETCH * (take > 0)


@compiled()
def _lay_out(headers: Ints, columns: Ints, words: Ints, places: Ints) -> int:
    """Fills `words` and `places`. Returns the number of words, or -1 if the sizes disagree.

    On entry, each row of `places` starts with the number of its launch's batches.
    """
    header = source = at = 0
    for launch in range(len(places)):
        batches, places[launch, 0] = places[launch, 0], at
        for _ in range(batches):
            chunks, fields = headers[header + _CHUNKS], headers[header + _FIELDS]
            blocks_at = source + (3 + fields) * chunks
            shifts_at = blocks_at + headers[header + _HAS_BLOCKS] * chunks
            end = shifts_at + headers[header + _HAS_SHIFTS] * chunks
            if end > len(columns):
                return -1
            for chunk in range(chunks):
                skip, take = columns[source + chunk], columns[source + chunks + chunk]
                blocks = stretches(skip, take)
                if shifts_at > blocks_at:
                    blocks = columns[blocks_at + chunk]
                if blocks == 0:
                    continue
                for k in range(_SKIP):
                    words[at + k] = headers[header + k]
                if end > shifts_at:
                    words[at + _VALUES] += 8 * columns[shifts_at + chunk]
                words[at + _SKIP], words[at + _TAKE] = skip, take
                words[at + _ROW] = columns[source + 2 * chunks + chunk]
                words[at + _BLOCKS], words[at + _FIRST_BLOCK] = blocks, places[launch, 2]
                at += DESTINATION_WORDS
                for k in range(3, 3 + fields):
                    words[at] = columns[source + k * chunks + chunk]
                    at += 1
                places[launch, 1] += 1
                places[launch, 2] += blocks
            header, source = header + _HEADER_WORDS, end
    return at if source == len(columns) else -1
