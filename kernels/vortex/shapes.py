"""Groups a column's chunks by shape, and gives each shape its tree of nodes.

Compiled code does that with the recipes that the process knows. The parsers run for the rest.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
# A header has a machine, the words that a parser's jobs share, and a job's own up to its STATUS.
_SHARED_WORDS, _OWN_WORDS = replay.INDEX - MACHINE_WORDS, replay.END - replay.INDEX
_pack_shared = struct.Struct(f"{_SHARED_WORDS}q").pack
_pack_header = struct.Struct(f"{8 * MACHINE_WORDS}x{8 * _SHARED_WORDS}s{_OWN_WORDS}q").pack_into


@dataclass(slots=True)
class Shape:
    """Chunks with one tree of encodings.

    `chunks` starts with the rows of their chunk table. `outcome` is their node, or the reason that
    they have none.
    """

    structure: Structure
    content: Content
    chunks: Ints
    outcome: Node | Unsupported


class _Job:
    """The work of `replay.py` for one chunk table. Its words point into the book."""

    __slots__ = ("address", "book", "chunks", "content", "words")
    address: int
    words: Ints

    def __init__(self, content: Content, chunks: Ints) -> None:
        self.content, self.chunks = content, chunks
        self.book: Book = SHELF.book((content.dtype.key, content.path))

    def results(self, inputs: Inputs | None = None) -> tuple[list[Shape], list[Ints]]:
        """The shapes that a finished job has found, and the members of each that no recipe served.

        A recipe that has listings needs the `inputs`.
        """
        words, recipes, shapes, others = self.words, self.book.recipes, [], []
        at, end = HEADER_WORDS + self.chunks.size, words.item(replay.END)
        while at < end:
            number, count, at = words.item(at), words.item(at + 1), at + RESULT_HEAD
            recipe = None if number == replay.NO_RECIPE else recipes[number]
            size = count * (MEMBER + 1 + (len(recipe.kept) if recipe else 0))
            table, at = words[at : at + size].reshape(-1, count), at + size
            outcome: Any = None
            if recipe and not recipe.listings:
                outcome = recipe.filled(table[MEMBER + 1 :])
            elif recipe and inputs:
                outcome = recipe.with_listings(inputs, table[MEMBER], table[MEMBER + 1 :])
            if recipe and outcome:
                shapes.append(Shape(recipe.structure, self.content, table, outcome))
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
        self._header = _pack_shared(
            *map(address_of, by_segment),
            *(address_of(tails.data), len(tails.data), address_of(footer), len(footer)),
            *(source.descriptor, not isinstance(source, RemoteSource)),
            c_function(follow).address,
        )

    def prepare_ahead(self, staging: Staging, columns: Sequence[Located]) -> Transfer:
        """Leaves the columns' jobs to the upload's threads. Finish that before calling `shapes`."""
        jobs = self._jobs_ahead(columns)
        arguments = [job.address for job in jobs]
        return staging.prepare_calls(self._replay.address, arguments, (self, jobs))

    def run_ahead(self, columns: Sequence[Located]) -> None:
        """Does the columns' jobs in this thread. That is quicker than doing each in its turn."""
        call, scratch = self._replay.call_briefly, (self._scratch_address, len(self._scratch))
        for job in self._jobs_ahead(columns):
            call(job.address, *scratch)

    def shapes(self, content: Content, chunks: Ints) -> list[Shape]:
        """The shapes, in the order of their first chunks. The tails must have been read."""
        if not chunks.size:
            return []
        job = self._ahead.pop(id(chunks), None)
        if job and job.words[replay.STATUS] == replay.FINISHED:
            shapes, others = job.results()
            if not others:
                return shapes
        # Parsers and listings need the flattened trees, which last only until a thread's next job.
        (job,) = self._written([_Job(content, chunks)])
        if self._run_here(job) == replay.TAILS_TOO_SHORT:
            return self._with_whole_trees(content, chunks)
        inputs = self._flattened(chunks.shape[1]) if job.book.has_listings else None
        shapes, others = job.results(inputs)
        if others:
            shapes += self._parsed(content, chunks, others)
            shapes.sort(key=lambda shape: shape.chunks.item(MEMBER, 0))
        return shapes

    def _jobs_ahead(self, columns: Sequence[Located]) -> list[_Job]:
        parts = [part for column in columns for part in column.with_parts()]
        jobs = [_Job(*item) for part in parts for item in part.tables.items() if item[1].size]
        self._ahead.update({id(job.chunks): job for job in jobs})
        return self._written(jobs)

    def _written(self, jobs: list[_Job]) -> list[_Job]:
        """Gives the jobs their words, which are parts of one array."""
        # A chunk has its column of the chunk table and, at worst, a result of its own.
        room = MEMBER + RESULT_HEAD + MEMBER + 1
        sizes = [HEADER_WORDS + (room + job.book.most_kept) * job.chunks.shape[1] for job in jobs]
        memory, at = np.empty(sum(sizes), np.int64), 0
        data, first, shared = memory.data, address_of(memory), self._header
        for job, size in zip(jobs, sizes, strict=True):
            chunks, job.words, job.address = job.chunks, memory[at : at + size], first + 8 * at
            _pack_header(data, 8 * at, shared, *job.book.words, chunks.shape[1], replay.UNFINISHED)
            job.words[HEADER_WORDS : HEADER_WORDS + chunks.size] = chunks.ravel()
            at += size
        return jobs

    def _run_here(self, job: _Job) -> int:
        """Does a job in this thread, and returns its status."""
        while True:
            arguments = job.address, self._scratch_address, len(self._scratch)
            self._replay.call_briefly(*arguments)
            if (status := job.words.item(replay.STATUS)) == replay.UNFINISHED:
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
