"""Structs and lists, reduced to flat columns.

Where every chunk stores the type as it is, each child is simply a column of its own. Where a
dictionary, runs or patches select among nested values, those values are decoded into a pool, the
same tree yields positions in the pool instead, and the rows are taken from it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.decode import dtypes
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.limits import MAX_UNUSED_VALUES
from tailrace.kernels.decode.node import ChunkBatch, ColumnPlan, Node, each, in_row_order, one_chunk
from tailrace.kernels.decode.nodes import integers
from tailrace.kernels.decode.nodes.constant import Constant
from tailrace.kernels.decode.nodes.nested import List, Nested
from tailrace.kernels.decode.nodes.plain import Plain, Pooled
from tailrace.kernels.decode.nodes.selecting import Dict, Masked, Spread, masked
from tailrace.kernels.decode.nodes.strings import VarBin, lengths_of
from tailrace.kernels.decode.queue import Output
from tailrace.kernels.runtime.device import DeviceArray, Ints
from tailrace.kernels.storage.refusals import require

if TYPE_CHECKING:
    from tailrace.kernels.decode.decoder import Decoder

_FROM_START = np.zeros(1, np.int64)


def decode(decoder: Decoder, plan: ColumnPlan) -> DeviceColumn:
    dtype, length = plan.dtype, plan.length
    if plan.parts:
        *fields, flags = plan.parts
        children = [decoder.column(part) for part in fields]
        return _assemble(decoder, dtype, length, [bitmap(decoder, flags)], children)
    if not all(isinstance(batch.node, Nested) for batch in plan.batches):
        with decoder.queue.earlier():
            pool, positions = _pool_and_positions(decoder, plan, dtypes.U32)
        return _take(decoder, pool, dtype, decoder.view(positions, dtypes.U32, *_all_of(positions)))
    pairs = [(batch, cast(Nested, batch.node)) for batch in plan.batches]
    if dtype.kind is Kind.LIST:
        return _stored_lists(decoder, plan, pairs)
    size = dtype.list_size if dtype.kind is Kind.FIXED_LIST else 1
    children = []
    for index, child_type in enumerate(dtype.children):
        batches = [
            ChunkBatch(node.parts[index], *(size * rows for rows in batch[1:]))
            for batch, node in pairs
        ]
        children.append(decoder.column(ColumnPlan(child_type, size * length, batches)))
    flag_batches = [batch._replace(node=node.validity or _all_valid(node)) for batch, node in pairs]
    validity = bitmap(decoder, ColumnPlan(dtypes.BOOL, length, flag_batches))
    return _assemble(decoder, dtype, length, [validity], children)


def is_dictionary_coded(plan: ColumnPlan) -> bool:
    """Whether the plan is of strings, at least some of which are stored through a dictionary."""
    roots = (batch.node for batch in plan.batches)
    values = (node.children["values"] if isinstance(node, Masked) else node for node in roots)
    is_plain = plan.dtype.arrow in (pa.string(), pa.binary())
    return is_plain and any(isinstance(node, Dict) for node in values)


def as_dictionary(decoder: Decoder, plan: ColumnPlan) -> DeviceColumn:
    """Decodes strings as an Arrow dictionary of all their chunks' values, which may repeat."""
    pool, positions = _pool_and_positions(decoder, plan, dtypes.integer(4, signed=True))
    arrow = pa.dictionary(pa.int32(), pool.type)
    values = pool.with_validity(None)  # the positions of nulls are null themselves
    return DeviceColumn(decoder.device, arrow, plan.length, positions.buffers, dictionary=values)


def bitmap(decoder: Decoder, flags: ColumnPlan) -> DeviceArray | None:
    """Decodes a plan of bools as a validity bitmap; or gives None if all are known to be true."""
    nodes = [batch.node for batch in flags.batches]
    if all(isinstance(node, Constant) and all(map(np.all, node.fields)) for node in nodes):
        return None
    return decoder.column(flags).buffers[1]


def _all_valid(node: Node) -> Node:
    return Constant.of(dtypes.BOOL, node.length, 1)


def _all_of(column: DeviceColumn) -> tuple[Ints, Ints]:
    return _FROM_START, one_chunk(len(column))


def _stored_lists(
    decoder: Decoder, plan: ColumnPlan, pairs: Sequence[tuple[ChunkBatch, Nested]]
) -> DeviceColumn:
    # Each chunk's elements go whole into a pool, in the order of the rows.
    starts, element_count = in_row_order(plan.batches, [node.parts[0].length for _, node in pairs])
    element_batches, range_batches = [], []
    for (batch, node), start in zip(pairs, starts, strict=True):
        element_batches.append(ChunkBatch.whole(node.parts[0])._replace(out_row=start))
        assert node.ranges is not None
        ranges = node.ranges.replacing({})
        ranges.fields = (start, *ranges.fields[1:])
        range_batches.append(batch._replace(node=masked(ranges, node.validity)))
    elements = ColumnPlan(plan.dtype.children[0], element_count, element_batches)
    is_whole = all((batch.take == batch.node.length).all() for batch in plan.batches)

    def decode_pool(used: int) -> DeviceColumn:
        is_plausible = not is_whole or elements.length <= 2 * used + MAX_UNUSED_VALUES
        require(is_plausible, "its lists claim far more elements than they use")
        with decoder.queue.earlier():
            return decoder.column(elements)

    in_order = all(isinstance(node, List) for _, node in pairs)
    return _lists(
        decoder, ColumnPlan(plan.dtype, plan.length, range_batches), decode_pool, in_order
    )


def _lists(
    decoder: Decoder, ranges: ColumnPlan, get_pool: Callable[[int], DeviceColumn], in_order: bool
) -> DeviceColumn:
    """Builds lists from ranges of a pool of elements.

    If the ranges are in order and use the whole pool, the pool serves as the elements with no copy.
    """
    batches, validity = decoder.batches_and_validity(ranges)
    lengths = [batch._replace(node=lengths_of(batch.node)) for batch in batches]
    found = decoder.offsets(lengths, ranges.length, validity)
    elements = pool = get_pool(found.total)
    if found.total and not (in_order and found.total == len(pool)):
        count = one_chunk(found.total)
        positions = decoder.device.empty(4 * found.total)
        for batch in batches:
            decoder.queue.add(
                batch, "write_positions", Output(positions, None, found.buffer, found.width)
            )
        decoder.queue.flush()
        codes = Plain(dtypes.U32, count, [each(decoder.device.address(positions), count)])
        codes.memory = positions
        elements = _take(decoder, pool, ranges.dtype.children[0], codes)
    buffers = [validity, found.buffer]
    return _assemble(decoder, ranges.dtype, ranges.length, buffers, [elements], found.width == 8)


def _leaves(node: Node) -> Iterator[Node]:
    if not node.selects_from:
        yield node
    for name in node.selects_from:
        yield from _leaves(node.children[name])


def _with_leaves(node: Node, dtype: DType, replace: Callable[[Node], Node]) -> Node:
    if not node.selects_from:
        return replace(node)
    changed = {
        name: _with_leaves(node.children[name], dtype, replace) for name in node.selects_from
    }
    node = node.replacing(changed)
    node.dtype = dtype
    return node


def _pool_and_positions(
    decoder: Decoder, plan: ColumnPlan, position_type: DType
) -> tuple[DeviceColumn, DeviceColumn]:
    """Decodes all the values that the plan selects from, and each row's position among them."""
    pool_plan = ColumnPlan(plan.dtype, 0, [])
    starts: dict[Node, Ints] = {}
    merged: dict[ColumnPlan, int] = {}
    for leaf in (leaf for batch in plan.batches for leaf in _leaves(batch.node)):
        if not isinstance(leaf, Pooled):
            pool_plan.batches.append(ChunkBatch.whole(leaf, pool_plan.length))
            starts[leaf] = pool_plan.batches[-1].out_row
            pool_plan.length += int(leaf.length.sum())
            continue
        if leaf.pool not in merged:
            base = merged[leaf.pool] = pool_plan.length
            pool_plan.batches += [
                batch._replace(out_row=batch.out_row + base) for batch in leaf.pool.batches
            ]
            pool_plan.length += leaf.pool.length
        starts[leaf] = leaf.start + merged[leaf.pool]
    one_chunk(pool_plan.length)
    with decoder.queue.earlier():
        pool = decoder.column(pool_plan)

    def positions_of(leaf: Node) -> Node:
        node = integers.Sequence(position_type, leaf.length, [starts[leaf], each(1, leaf.length)])
        if pool.validity is None:
            return node
        return masked(node, decoder.bits(pool.validity, starts[leaf], leaf.length))

    batches = [
        j._replace(node=_with_leaves(j.node, position_type, positions_of)) for j in plan.batches
    ]
    return pool, decoder.column(ColumnPlan(position_type, plan.length, batches))


def _take(decoder: Decoder, pool: DeviceColumn, dtype: DType, codes: Node) -> DeviceColumn:
    """The rows of `pool` at the positions that the one chunk of `codes` gives."""
    length = int(codes.length[0])

    def selected(kind: DType, values: Node) -> ColumnPlan:
        return ColumnPlan(kind, length, [ChunkBatch.whole(Dict.of(codes, values))])

    if dtype.kind is Kind.NULL:
        return decoder.column(ColumnPlan(dtype, length, []))
    rows = _all_of(pool)
    flags = None if pool.validity is None else decoder.bits(pool.validity, *rows)
    if not dtype.is_nested:
        taken = decoder.column(selected(dtype, decoder.view(pool, dtype, *rows)))
    elif dtype.kind is Kind.LIST:
        ranges = VarBin.of(
            _FROM_START, np.array([len(pool.children[0])]), decoder.bounds(pool, *rows)
        )
        plan = selected(dtype, masked(ranges, flags))
        taken = _lists(decoder, plan, lambda _: pool.children[0], in_order=False)
    else:
        validity = None
        if flags or codes.may_be_null:
            flags = flags or Constant.of(dtypes.BOOL, rows[1], 1)
            validity = decoder.column(selected(dtypes.BOOL, flags)).buffers[1]
        inner = codes
        if dtype.kind is Kind.FIXED_LIST:
            count = one_chunk(length * dtype.list_size)
            inner = Spread(dtypes.U32, count, [each(dtype.list_size, count)], lists=codes)
        pools = pool.children or [_uuid_bytes(pool) for _ in dtype.children]
        pairs = zip(pools, dtype.children, strict=True)
        children = [_take(decoder, child, kind, inner) for child, kind in pairs]
        taken = _assemble(decoder, dtype, length, [validity], children)
    # Under a null row, a field that may not be null holds a zero.
    return taken if dtype.nullable else taken.with_validity(None)


def _uuid_bytes(column: DeviceColumn) -> DeviceColumn:
    return DeviceColumn(column.device, pa.uint8(), 16 * len(column), [None, column.buffers[1]])


def _assemble(
    decoder: Decoder,
    dtype: DType,
    length: int,
    buffers: Sequence[DeviceArray | None],
    children: Sequence[DeviceColumn],
    large: bool = False,
) -> DeviceColumn:
    """Builds a nested column. Its type follows the children's, which may have 64-bit offsets."""
    if dtype.arrow == pa.uuid():
        return DeviceColumn(decoder.device, dtype.arrow, length, [*buffers, children[0].buffers[1]])
    pairs = zip(dtype.children, children, strict=True)
    kinds = [dataclasses.replace(kind, arrow=child.type) for kind, child in pairs]
    if dtype.kind is Kind.STRUCT:
        arrow = dtypes.struct(dtype.names, kinds).arrow
    elif pa.types.is_map(dtype.arrow):
        require(not large, "a map has over 2**31 entries, Arrow's limit; read fewer rows at a time")
        arrow = pa.map_(*kinds[0].arrow, keys_sorted=dtype.arrow.keys_sorted)
        # PyArrow aborts the process on a map whose entries or keys have a validity bitmap.
        (entries,) = children
        keys, values = entries.children
        pair = keys.with_validity(None), values
        children = [DeviceColumn(decoder.device, entries.type, len(entries), [None], pair)]
    elif dtype.kind is Kind.FIXED_LIST:
        arrow = pa.list_(kinds[0].field("item"), dtype.list_size)
    else:
        arrow = (pa.large_list if large else pa.list_)(kinds[0].field("item"))
    return DeviceColumn(decoder.device, arrow, length, buffers, children)
