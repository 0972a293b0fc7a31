"""How a file would be decoded: the real plan, run on a device that does nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import SEGMENT, TAKE
from tailrace.kernels.vortex.decode import fusion
from tailrace.kernels.vortex.device_read import DryRead, Request
from tailrace.kernels.vortex.encodings.literals import Literal
from tailrace.kernels.vortex.encodings.nested import Nested
from tailrace.kernels.vortex.encodings.node import Node
from tailrace.kernels.vortex.limits import Unsupported
from tailrace.kernels.vortex.plan import Shape

_STRATEGIES = ("fused", "partly fused", "per encoding")


class ShapeSummary(NamedTuple):
    tree: str
    chunks: int
    rows: int
    stored_bytes: int
    strategy: str


class ColumnSummary(NamedTuple):
    name: str
    type: pa.DataType
    shapes: list[ShapeSummary]
    launches: int  # if it is read alone
    fallbacks: list[str]


class Explanation(NamedTuple):
    rows: int
    stored_bytes: int
    columns: list[ColumnSummary]
    launches: int  # not counting those that gather the elements of list views


def explain(path: str | os.PathLike[str], dispatch: str = "auto") -> Explanation:
    with VortexFile(path) as file:
        columns, summaries = file.select(), []
        for column in columns:
            read = DryRead(Request(file, [column], [range(file.num_rows)], dispatch))
            _, report = read.run()
            shapes = [_summarise(file, shape, dispatch) for shape in read.shapes]
            fallbacks = [f"{item.encoding}: {item.reason}" for item in report.fallbacks]
            summaries.append(
                ColumnSummary(column.name, column.dtype.arrow, shapes, report.launches, fallbacks)
            )
        _, report = DryRead(Request(file, columns, [range(file.num_rows)], dispatch)).run()
        return Explanation(file.num_rows, file.source.size, summaries, report.launches)


def _summarise(file: VortexFile, shape: Shape, dispatch: str) -> ShapeSummary:
    strategy = "cpu"
    if not isinstance(shape.outcome, Unsupported):
        strategy = max(_strategies(shape.outcome), key=_STRATEGIES.index, default="fused")
        strategy = "per encoding" if dispatch == "standalone" else strategy
    tree = f"dictionary codes: {shape.encoded}" if shape.content.is_codes else str(shape.encoded)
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
    if fusion.is_too_large(node):
        yield "per encoding"
    elif node.dtype.is_nested or any(not isinstance(subtree, Literal) for subtree in apart):
        yield "partly fused"
