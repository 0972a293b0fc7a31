"""Groups a column's chunks by shape, and gives each shape its tree of nodes.

Compiled code does that with the recipes that the process knows. The parsers run for the rest.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.constant import Constant
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.host_scratch import lazy_words, own_scratch
from tailrace.kernels.runtime.jit import c_function
from tailrace.kernels.runtime.pointers import address_of
from tailrace.kernels.runtime.staging import Staging, Transfer
from tailrace.kernels.storage.refusals import Unsupported, require
from tailrace.kernels.storage.remote import RemoteSource
from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.chunk_tables import LENGTH, SEGMENT
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import VALIDITY, Content, Located
from tailrace.kernels.vortex.container.trailers import Structure, Tails
from tailrace.kernels.vortex.encodings import ENCODINGS
from tailrace.kernels.vortex.encodings.encoded import Encoded, Group
from tailrace.kernels.vortex.limits import MAX_SHAPES, TOO_MANY_SHAPES
from tailrace.kernels.vortex.recipes import replay
from tailrace.kernels.vortex.recipes.book import SHELF, Book
from tailrace.kernels.vortex.recipes.instructions import MACHINE_WORDS, follow
from tailrace.kernels.vortex.recipes.recipe import Split, record
from tailrace.kernels.vortex.recipes.replay import HEADER_WORDS, MEMBER, RESULT_HEAD
from tailrace.kernels.vortex.recipes.tape import Inputs, Tape

_CHANGED = "an array tree changed its size; did the file change?"
_pack_header = struct.Struct(f"{8 * MACHINE_WORDS}x{HEADER_WORDS - MACHINE_WORDS}q").pack_into


class Shape(NamedTuple):
    """Chunks with one tree of encodings.

    `chunks` starts with the rows of their chunk table. `outcome` is their node, or the reason that
    they have none.
    """

    structure: Structure
    content: Content
    chunks: Ints
    outcome: Node | Unsupported


class _Job(NamedTuple):
    """The work of `replay.py` for one chunk table. Its words point into the book."""

    content: Content
    chunks: Ints
    book: Book
    words: Ints

    @property
    def status(self) -> int:
        return self.words.item(replay.STATUS)

    def results(self, inputs: Inputs | None = None) -> tuple[list[Shape], list[Ints]]:
        """The shapes that a finished job has found, and the members of each that no recipe served.

        A recipe that has listings needs the `inputs`.
        """
        content, chunks, book, words = self
        numbers, shapes, others = words.data, [], []
        at, end = HEADER_WORDS + chunks.size, numbers[replay.END]
        while at < end:
            number, count, at = numbers[at], numbers[at + 1], at + RESULT_HEAD
            recipe = None if number == replay.NO_RECIPE else book.recipes[number]
            rows = MEMBER + 1 + (len(recipe.kept) if recipe else 0)
            table, at = np.ndarray((rows, count), np.int64, words, 8 * at), at + rows * count
            outcome: Any = None
            if recipe and not recipe.listings:
                outcome = recipe.filled(table[MEMBER + 1 :])
            elif recipe and inputs:
                outcome = recipe.with_listings(inputs, table[MEMBER], table[MEMBER + 1 :])
            if recipe and outcome:
                shapes.append(Shape(recipe.structure, content, table, outcome))
            else:
                others.append(table[MEMBER])
        return shapes, others


class ShapeParser:
    """Finds the shapes of chunks whose tails are given. One thread must make all its calls."""

    def __init__(self, file: VortexFile, tails: Tails, addresses: Ints) -> None:
        """`addresses` has the device address of each of the file's segments."""
        self._file, self._tails, self._addresses = file, tails, addresses
        self._ahead: dict[int, _Job] = {}  # by the identity of their chunk tables
        self._replay = c_function(replay.replay)
        self._use_scratch(own_scratch())
        source, footer = file.source, np.frombuffer(file.footer_bytes, np.uint8)
        by_segment = tails.ends, tails.sizes, file.segment_lengths, file.segment_offsets, addresses
        # All jobs share these words of the header, which are in the order that replay.py lists.
        self._header = (
            *map(address_of, by_segment),
            *(address_of(tails.data), len(tails.data), address_of(footer), len(footer)),
            *(source.descriptor, not isinstance(source, RemoteSource)),
            c_function(follow).address,
        )

    def prepare_ahead(self, staging: Staging, columns: Sequence[Located]) -> Transfer:
        """Leaves the columns' jobs to the upload's threads. Finish that before calling `shapes`."""
        for located in (part for column in columns for part in column.with_parts()):
            for content, chunks in located.tables.items():
                self._ahead[id(chunks)] = self._job(content, chunks)
        jobs = list(self._ahead.values())
        arguments = [address_of(job.words) for job in jobs]
        return staging.prepare_calls(self._replay.address, arguments, (self, jobs))

    def shapes(self, content: Content, chunks: Ints) -> list[Shape]:
        """The shapes, in the order of their first chunks. The tails must have been read."""
        if not chunks.size:
            return []
        if (job := self._ahead.pop(id(chunks), None)) and job.status == replay.FINISHED:
            shapes, others = job.results()
            if not others:
                return shapes
        # Parsers and listings need the flattened trees, which stay with the job's thread.
        job = self._job(content, chunks)
        if self._run_here(job) == replay.TAILS_TOO_SHORT:
            return self._with_whole_trees(content, chunks)
        shapes, others = job.results(self._flattened(chunks.shape[1]) if job.book.lists else None)
        if others:
            shapes += self._parsed(content, chunks, others)
            shapes.sort(key=lambda shape: shape.chunks.item(MEMBER, 0))
        return shapes

    def _job(self, content: Content, chunks: Ints) -> _Job:
        book, count = SHELF.book((content.dtype.key, content.path)), chunks.shape[1]
        results_at = HEADER_WORDS + chunks.size
        words = np.empty(results_at + (RESULT_HEAD + MEMBER + 1 + book.most_kept) * count, np.int64)
        _pack_header(words.data, 0, *self._header, *book.words, count, replay.UNFINISHED, 0)
        words[HEADER_WORDS:results_at] = chunks.ravel()
        return _Job(content, chunks, book, words)

    def _run_here(self, job: _Job) -> int:
        """Does a job in this thread, and returns its status."""
        while True:
            arguments = address_of(job.words), self._scratch_address, len(self._scratch)
            self._replay.call_briefly(*arguments)
            if (status := job.status) == replay.UNFINISHED:
                status = replay.replay_or_raise(*arguments)
            if status != replay.TOO_LITTLE_SCRATCH:
                return status
            self._use_scratch(lazy_words(2 * len(self._scratch)))

    def _use_scratch(self, scratch: Ints) -> None:
        self._scratch, self._scratch_address = scratch, address_of(scratch)

    def _with_whole_trees(self, content: Content, chunks: Ints) -> list[Shape]:
        """Starts again with longer tails, by the trees' sizes that the last job has found."""
        require(not self._tails.has_whole_trees, _CHANGED)
        sizes = self._flattened(chunks.shape[1]).chunks[trees.TREE_SIZE] + trees.SIZE_BYTES
        tails = Tails(self._file, chunks[SEGMENT], sizes).read()
        return ShapeParser(self._file, tails, self._addresses).shapes(content, chunks)

    def _flattened(self, count: int) -> Inputs:
        """The tables that this thread's last job, of that many chunks, has left."""
        scratch, part = self._scratch, len(self._scratch) // replay.PARTS

        def table(first: int, end: int, columns: int) -> Ints:
            shape = (end - first) * part // columns, columns
            return np.ndarray(shape, np.int64, scratch, 8 * first * part)

        return Inputs(
            self._tails.data,
            np.ndarray((trees.CHUNK_ROWS, count), np.int64, scratch),
            table(replay.NODES_AT, replay.PARTS, trees.NODE_COLUMNS),
            table(replay.BUFFERS_AT, replay.NODES_AT, trees.BUFFER_COLUMNS),
            self._file.source,
        )

    def _parsed(self, content: Content, chunks: Ints, waiting: list[Ints]) -> list[Shape]:
        """Runs the parsers for each group of members, and splits one further if they ask to."""
        inputs, shapes = self._flattened(chunks.shape[1]), []
        for members in waiting:
            table, tape = np.vstack([chunks.take(members, 1), members]), Tape(inputs, members)
            first, count = inputs.chunks[trees.FIRST_NODE : trees.NODE_COUNT + 1, members[0]]
            structure = Structure.of(self._file, inputs.nodes[first : first + count])
            parse = functools.partial(_parse_column, structure, content)
            recipe = record(structure, tape, table[LENGTH], parse)
            if tape.is_repeatable:
                SHELF.remember((content.dtype.key, content.path), recipe)
            found = recipe.filled(tape.machine.registers.take(recipe.kept, 0), tape.listed)
            tape.close()
            if isinstance(found, Split):
                waiting += _grouped(members, found.keys)
                require(len(waiting) <= 2 * MAX_SHAPES, TOO_MANY_SHAPES)
            else:
                shapes.append(Shape(structure, content, table, found))
        return shapes


def _parse_column(structure: Structure, content: Content, tape: Tape, length: Ints) -> Node:
    root = Encoded(Group(ENCODINGS, structure, structure.first_children(), tape))
    return _parse_field(root, content.dtype, content.path, length)


def _parse_field(encoded: Encoded, dtype: DType, path: tuple[int, ...], length: Ints) -> Node:
    """Parse the part of a segment's array that is the column."""
    if not path:
        return encoded.parse(dtype, length)
    if encoded.name != "vortex.struct":
        raise Unsupported(encoded.name, "it holds several columns at once")
    has_validity = encoded.child_count - len(dtype.children)
    encoded.require(has_validity in (0, 1), "has the wrong number of children")
    if path[0] == VALIDITY:
        validity = encoded.validity(len(dtype.children), length, first=True)
        return validity or Constant.of(dtypes.BOOL, length, 1)
    field = encoded.raw_child(path[0] + has_validity)
    return _parse_field(field, dtype.children[path[0]], path[1:], length)


def _grouped(members: Ints, keys: Ints) -> list[Ints]:
    """The members that have each key, in the order of the keys."""
    order = keys.argsort(kind="stable")
    keys, members = keys[order], members[order]
    starts = ((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist()
    return [members[a:b] for a, b in itertools.pairwise([0, *starts, len(members)])]
