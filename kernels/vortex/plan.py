"""Turns a column's located chunks into a plan with one batch per shape. It needs no device."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import pyarrow as pa

from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.node import ChunkBatch, ColumnPlan, Node, one_chunk
from tailrace.kernels.decode.nodes.constant import Constant
from tailrace.kernels.decode.nodes.integers import Sequence
from tailrace.kernels.decode.nodes.nested import from_host
from tailrace.kernels.decode.nodes.plain import Bits, Plain, Pooled
from tailrace.kernels.decode.nodes.selecting import Dict, Masked
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Unsupported, holds
from tailrace.kernels.vortex.container.chunk_tables import (
    OUT_ROW,
    SKIP,
    TAKE,
    VALUES_LENGTH,
    VALUES_START,
)
from tailrace.kernels.vortex.container.layouts import Gap, Located
from tailrace.kernels.vortex.shapes import Shape, ShapeParser

# A host decoder decodes the rows of a gap in a column, or in a part of one, on the CPU.
HostDecoder: TypeAlias = Callable[[Located, Gap], list[pa.Array]]


def no_values(located: Located, gap: Gap) -> list[pa.Array]:
    """A `HostDecoder` for plans that are only looked at."""
    return [pa.nulls(1, located.dtype.arrow)]


class Planner:
    """Plans columns with one parser. `shapes` lists the shapes that it has met."""

    def __init__(self, parser: ShapeParser) -> None:
        self.shapes: list[Shape] = []
        self._parser = parser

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
        for content, chunks in located.tables.items():
            for hole in holes if content.is_codes else []:
                starts, ends = chunks[VALUES_START], chunks[VALUES_START] + chunks[VALUES_LENGTH]
                affected = (starts < hole.out_row + hole.length) & (hole.out_row < ends)
                gaps += _gaps(chunks[:, affected], hole.cause)
                chunks = chunks[:, ~affected]
            for shape in self._parser.shapes(content, chunks):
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
