"""Turns a column's located chunks into a plan with one batch per shape. It needs no device."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType
from tailrace.kernels.decode.node import ChunkBatch, ColumnPlan, Node, one_chunk
from tailrace.kernels.decode.nodes.constant import Constant
from tailrace.kernels.decode.nodes.integers import Sequence
from tailrace.kernels.decode.nodes.nested import from_host
from tailrace.kernels.decode.nodes.plain import Bits, Plain, Pooled
from tailrace.kernels.decode.nodes.selecting import Dict, Masked
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Unsupported, holds, require
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import (
    LENGTH,
    OUT_ROW,
    SEGMENT,
    SKIP,
    TAKE,
    VALIDITY,
    VALUES_LENGTH,
    VALUES_START,
    Content,
    Gap,
    Located,
)
from tailrace.kernels.vortex.container.trailers import Structure, Tails, Trailers
from tailrace.kernels.vortex.container.trees import STRUCTURE
from tailrace.kernels.vortex.encodings import ENCODINGS
from tailrace.kernels.vortex.encodings.encoded import Encoded, Group
from tailrace.kernels.vortex.limits import MAX_SHAPES, TOO_MANY_SHAPES
from tailrace.kernels.vortex.recipes.recipe import Recipes, Split, recipes_for
from tailrace.kernels.vortex.recipes.tape import Inputs, Tape

_REMEMBERED_ARRAYS = 256  # a larger tree is parsed each time, so that recipes take little memory
# A host decoder decodes the rows of a gap in a column, or in a part of one, on the CPU.
HostDecoder: TypeAlias = Callable[[Located, Gap], list[pa.Array]]


class Shape(NamedTuple):
    """Chunks with one tree of encodings.

    `outcome` is their node, or the reason that they have none.
    """

    structure: Structure
    content: Content
    chunks: Ints
    outcome: Node | Unsupported


def no_values(located: Located, gap: Gap) -> list[pa.Array]:
    """A `HostDecoder` for plans that are only looked at."""
    return [pa.nulls(1, located.dtype.arrow)]


class Planner:
    """Groups a column's chunks by shape, and parses each shape once. `shapes` lists them."""

    def __init__(self, file: VortexFile, tails: Tails, addresses: Ints) -> None:
        """`tails` must have been read.

        `addresses` has the device address of each of the file's segments.
        """
        self.shapes: list[Shape] = []
        self._file = file
        self._addresses, self._tails = addresses, tails

    def plan(self, located: Located, decode_on_host: HostDecoder = no_values) -> ColumnPlan:
        if located.parts:
            parts = [self.plan(part, decode_on_host) for part in located.parts]
            return ColumnPlan(located.dtype, located.length, [], parts)
        plan, gaps = self._batches(located)
        for gap in _merged(gaps) if gaps else ():
            if gap.cause is None:
                node = Constant.of(dtypes.BOOL, one_chunk(gap.length), 1)
            else:
                node = from_host(located.dtype, decode_on_host(located, gap))
            plan.batches.append(ChunkBatch.whole(node, gap.out_row))
        return plan

    def _batches(self, located: Located) -> tuple[ColumnPlan, list[Gap]]:
        """A plan for the rows that kernels can decode, and the rows that they cannot."""
        plan, gaps = ColumnPlan(located.dtype, located.length, []), list(located.gaps)
        pool, holes = self._dictionary(located.dictionary) if located.dictionary else (None, [])
        for content, tables in located.chunks.items():
            chunks = np.concatenate(tables, axis=1) if len(tables) > 1 else tables[0]
            for hole in holes if content.is_codes else []:
                starts, ends = chunks[VALUES_START], chunks[VALUES_START] + chunks[VALUES_LENGTH]
                affected = (starts < hole.out_row + hole.length) & (hole.out_row < ends)
                gaps += _gaps(chunks[:, affected], hole.cause)
                chunks = chunks[:, ~affected]
            for shape in self._parse(content, chunks):
                self.shapes.append(shape)
                node, table = shape.outcome, shape.chunks
                if isinstance(node, Unsupported):
                    gaps += _gaps(table, node)
                    continue
                if pool and content.is_codes:
                    node = Dict.of(node, _values(pool, table))
                    plan.dictionary = pool
                plan.batches.append(ChunkBatch(node, table[SKIP], table[TAKE], table[OUT_ROW]))
        return plan, gaps

    def _dictionary(self, values: Located) -> tuple[ColumnPlan, list[Gap]]:
        """Plans a dictionary's values. Those that kernels cannot decode are planned as nulls.

        No row looks those up, because the CPU decodes the rows of every chunk that could.
        """
        pool, holes = self._batches(values)
        for hole in holes:
            nulls = from_host(values.dtype, [pa.nulls(1, values.dtype.arrow)])
            filler = Dict.of(Constant.of(dtypes.U32, one_chunk(hole.length), 0), nulls)
            pool.batches.append(ChunkBatch.whole(filler, hole.out_row))
        return pool, holes

    def _parse(self, content: Content, chunks: Ints) -> list[Shape]:
        """Groups the chunks by structure, and splits a group further if its parser asks to."""
        if not (count := chunks.shape[1]):
            return []
        trailers = Trailers(self._file, chunks[SEGMENT], self._tails, self._addresses)
        tables = trailers.data, trailers.chunks, trailers.nodes, trailers.buffers
        inputs, waiting, shapes = Inputs(*tables, self._file.source), [np.arange(count)], []
        if trailers.structure_count > 1:
            waiting = _grouped(waiting[0], trailers.chunks[STRUCTURE])
        for members in waiting:
            table = chunks if len(members) == count else chunks.take(members, 1)
            structure, length = trailers.structure(members.item(0)), table[LENGTH]
            is_small = len(structure.children) <= _REMEMBERED_ARRAYS
            key = structure, content.dtype.key, content.path
            recipes = recipes_for(*key) if is_small else Recipes()
            found = recipes.repeated(inputs, members, length) or recipes.parsed(
                inputs, members, length, functools.partial(_parse_column, structure, content)
            )
            if isinstance(found, Split):
                waiting += _grouped(members, found.keys)
                require(len(waiting) <= 2 * MAX_SHAPES, TOO_MANY_SHAPES)
            else:
                shapes.append(Shape(structure, content, table, found))
        return shapes


def _parse_column(structure: Structure, content: Content, tape: Tape, length: Ints) -> Node:
    root = Encoded(Group(ENCODINGS, structure, structure.first_children(), tape))
    return _follow(root, content.dtype, content.path, length)


def _values(pool: ColumnPlan, codes: Ints) -> Node:
    """The node for the dictionary of each chunk of codes.

    A single dictionary that is cheap to look into is read in place, rather than decoded first.
    """
    if len(pool.batches) == 1 and holds(codes[VALUES_LENGTH] == pool.length):
        node = pool.batches[0].node
        if node.length.tolist() == [pool.length] and _is_direct(node):
            return node.repeated(codes.shape[1])
    return Pooled(pool, codes[VALUES_START], codes[VALUES_LENGTH])


def _is_direct(root: Node) -> bool:
    return root.outline.kinds <= {Plain, Bits, Masked, Sequence}


def _follow(encoded: Encoded, dtype: DType, path: tuple[int, ...], length: Ints) -> Node:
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
    return _follow(field, dtype.children[path[0]], path[1:], length)


def _grouped(members: Ints, keys: Ints) -> list[Ints]:
    """The members that have each key, in the order of the keys."""
    order = keys.argsort(kind="stable")
    keys, members = keys[order], members[order]
    starts = ((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist()
    return [members[a:b] for a, b in itertools.pairwise([0, *starts, len(members)])]


def _gaps(chunks: Ints, cause: Unsupported | None) -> list[Gap]:
    return [Gap(row, length, cause) for row, length in chunks[[OUT_ROW, TAKE]].T.tolist()]


def _merged(gaps: list[Gap]) -> list[Gap]:
    """Merges neighbouring gaps with one cause, so that the CPU can use all its cores on them."""
    merged: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: gap.out_row):
        last = merged[-1] if merged else None
        if last and last.out_row + last.length == gap.out_row and str(last.cause) == str(gap.cause):
            merged[-1] = last._replace(length=last.length + gap.length)
        else:
            merged.append(gap)
    return merged
