"""How a file would be decoded: the real plan, run on a device that does nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.table import ReadReport
from tailrace.kernels.decode import fusion
from tailrace.kernels.decode.chunked_file import ColumnSlice
from tailrace.kernels.decode.device_read import DecodeRequest, DryRead
from tailrace.kernels.decode.node import Node
from tailrace.kernels.decode.nodes.literals import Literal
from tailrace.kernels.decode.nodes.nested import Nested
from tailrace.kernels.storage.refusals import Unsupported
from tailrace.kernels.vortex.chunks import VortexChunks
from tailrace.kernels.vortex.container.chunk_tables import SEGMENT, TAKE
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.shapes import Shape

_STRATEGIES = ("fused", "partly fused", "per encoding")


class ShapeSummary(NamedTuple):
    """The chunks of a column that have one tree of encodings, and how they would be decoded."""

    tree: str
    chunks: int
    rows: int
    stored_bytes: int
    strategy: str


class ColumnSummary(NamedTuple):
    """How one column would be decoded."""

    name: str
    type: pa.DataType
    shapes: list[ShapeSummary]
    launches: int  # if it is read alone
    fallbacks: list[str]


class Explanation(NamedTuple):
    """What `tailrace explain` prints about a Vortex file."""

    rows: int
    stored_bytes: int
    columns: list[ColumnSummary]
    launches: int  # not counting those that gather the elements of list views


def explain(path: str | os.PathLike[str], dispatch: str = "auto") -> Explanation:
    with VortexFile(path) as file:
        columns, summaries = file.select(), []
        for column in columns:
            found, report = _dry_read(file, [column], dispatch)
            shapes = [_summarise(file, shape, dispatch) for shape in found]
            fallbacks = [f"{item.encoding}: {item.reason}" for item in report.fallbacks]
            summaries.append(
                ColumnSummary(column.name, column.dtype.arrow, shapes, report.launches, fallbacks)
            )
        _, report = _dry_read(file, columns, dispatch)
        return Explanation(file.num_rows, file.source.size, summaries, report.launches)


class _ListedChunks(VortexChunks):
    """Records the shapes that a read plans."""

    def __init__(self, file: VortexFile, columns: Sequence[FileColumn]) -> None:
        super().__init__(file, columns)
        # The key is the slice, since a large column's slices can be planned twice.
        self.shapes: dict[object, Sequence[Shape]] = {}

    def note_shapes(self, piece: ColumnSlice, shapes: Sequence[Shape]) -> None:
        self.shapes[piece.column, *piece.ranges] = shapes


def _dry_read(
    file: VortexFile, columns: Sequence[FileColumn], dispatch: str
) -> tuple[list[Shape], ReadReport]:
    chunks = _ListedChunks(file, columns)
    read = DryRead(DecodeRequest(chunks, [range(file.num_rows)], dispatch))
    _, report = chunks.masked(*read.run())
    return [shape for shapes in chunks.shapes.values() for shape in shapes], report


def _summarise(file: VortexFile, shape: Shape, dispatch: str) -> ShapeSummary:
    strategy = "cpu"
    if not isinstance(shape.outcome, Unsupported):
        strategy = max(_strategies(shape.outcome), key=_STRATEGIES.index, default="fused")
        strategy = "per encoding" if dispatch == "standalone" else strategy
    tree = "dictionary codes: " * shape.content.is_codes + str(shape.structure)
    stored = int(np.sum(file.segment_lengths[shape.chunks[SEGMENT]]))
    return ShapeSummary(
        tree, shape.chunks.shape[1], int(shape.chunks[TAKE].sum()), stored, strategy
    )


def _strategies(node: Node) -> Iterator[str]:
    if isinstance(node, Nested):
        for part in filter(None, (*node.parts, node.validity, node.ranges)):
            yield from _strategies(part)
        return
    apart: list[Node] = []

    def set_apart(subtree: Node) -> Node:
        apart.append(subtree)
        return subtree

    fusion.cut(node, False, set_apart)
    if fusion.is_too_large(node.outline):
        yield "per encoding"
    elif node.dtype.is_nested or any(not isinstance(subtree, Literal) for subtree in apart):
        yield "partly fused"
