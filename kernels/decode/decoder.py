"""Turns plans into columns. Flat types are decoded here; `nested.py` reduces the rest to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from tailrace.kernels.columns import bitmaps
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.offsets import Offsets
from tailrace.kernels.columns.types import offset_width, with_large_offsets
from tailrace.kernels.decode import dtypes, fusion, nested
from tailrace.kernels.decode.codegen import JOIN_STAGED_BYTES
from tailrace.kernels.decode.counting import Count, Counter
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.node import (
    STRETCH,
    ChunkBatch,
    ColumnPlan,
    Deferred,
    Node,
    each,
    starts_of,
    total,
)
from tailrace.kernels.decode.nodes.plain import Bits, Plain
from tailrace.kernels.decode.nodes.records import Records, WithRecords
from tailrace.kernels.decode.nodes.selecting import masked
from tailrace.kernels.decode.nodes.strings import VarBin, lengths_of
from tailrace.kernels.decode.nodes.tokens import MAX_TOKEN_BYTES, TokenText
from tailrace.kernels.decode.queue import LaunchQueue, Output
from tailrace.kernels.errors import DeviceError
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints
from tailrace.kernels.storage.refusals import require

# A block of `write_tokens` takes this many codes, which repays copying the dictionary to shared
# memory.
_CODES_PER_BLOCK = 1 << 16
_MOST_UNCOUNTED_CODES = 1 << 20  # each is given room for the longest token


class CannotFuse(DeviceError):
    """A tree is too large for `dispatch="fused"`. The argument is the encoding at its top."""


class _Strings(NamedTuple):
    """A column of strings between its passes: its lengths are counted, its text is not copied."""

    batches: list[ChunkBatch]
    validity: DeviceArray | None
    bytes: Count


def needs_counting(values: ColumnPlan) -> bool:
    """Whether a dictionary of strings is of no use until the host has waited for its size."""
    return not _is_uncounted(_only_chunk(values))


def _is_uncounted(strings: Node | None) -> TypeGuard[Node]:
    """Whether decoding the node first leaves spans that rows can look up, with no count."""
    return isinstance(strings, Deferred) or _is_few_strings(strings)


def _only_chunk(plan: ColumnPlan) -> Node | None:
    node = plan.batches[0].node if len(plan.batches) == 1 else None
    return node if node and node.length.tolist() == [plan.length] else None


def _whole_deferred(plan: ColumnPlan) -> Deferred | None:
    """The deferred node whose chunks, whole and in order, make up the column, if there is one."""
    if len(plan.batches) != 1:
        return None
    node, _, take, out_row = plan.batches[0]
    if not (isinstance(node, Deferred) and plan.length):
        return None
    lengths = node.length.tolist()
    is_whole = take.tolist() == lengths and sum(lengths) == plan.length
    return node if is_whole and out_row.tolist() == starts_of(take).tolist() else None


def _is_few_strings(node: Node | None) -> TypeGuard[TokenText]:
    """Whether each chunk is a small FSST or OnPair dictionary.

    Its codes then bound its size, so its text can be allocated without waiting for a count.
    """
    if not isinstance(node, TokenText):
        return False
    values, codes = node.length.tolist(), node.tokens.length.tolist()
    is_each_small = min(values) > 0 and max(values) <= STRETCH and max(codes) < _CODES_PER_BLOCK
    return is_each_small and 0 < sum(codes) <= _MOST_UNCOUNTED_CODES


def _blocks_to_join(text: TokenText, take: Ints) -> Ints:
    """Rows vary in length, so a chunk's blocks are counted by its codes."""
    codes = text.tokens.length * take // np.maximum(text.length, 1)
    blocks: Ints = np.minimum(codes // _CODES_PER_BLOCK + 1, take)
    return blocks


class Decoder:
    """Allocates the columns of one wave, and queues the launches that fill them.

    A column that it returns has its contents only after the queue has been flushed.
    """

    def __init__(self, device: Device, queue: LaunchQueue, dispatch: str) -> None:
        self.device = device
        self.queue = queue
        self.counter = Counter(device, queue)
        self._dispatch = dispatch
        self._counted: dict[ColumnPlan, _Strings] = {}
        self._pools: dict[ColumnPlan, DeviceColumn] = {}
        self._spans: dict[ColumnPlan, Node] = {}

    def column(self, plan: ColumnPlan) -> DeviceColumn:
        dtype = plan.dtype
        if dtype.kind is Kind.NULL:
            return DeviceColumn(self.device, dtype.arrow, plan.length, [])
        if dtype.is_nested:
            return nested.decode(self, plan)
        if dtype.kind is Kind.BYTES:
            return self._strings(plan)
        if (whole := _whole_deferred(plan)) and (buffer := whole.as_buffer(self)) is not None:
            return DeviceColumn(self.device, dtype.arrow, plan.length, [None, buffer])
        batches, validity = self.batches_and_validity(plan)
        if dtype.kind is Kind.BOOL:
            values = bitmaps.allocate(self.device, plan.length)
        else:
            values = self.device.empty(plan.length * dtype.width)
        output = Output(values, validity)
        for batch in batches:
            self.queue.add(batch, "write_values", output)
        return DeviceColumn(self.device, dtype.arrow, plan.length, [validity, values])

    def count_ahead(self, strings: ColumnPlan) -> None:
        """Starts counting a column of strings early, so that several columns share one wait."""
        if strings.length < fusion.MANY_ROWS:
            batches, validity = self.batches_and_validity(strings)
        else:
            with self.queue.earlier():  # dictionaries must be ready before their records
                batches, validity = self.batches_and_validity(strings)
            batches = list(map(self._with_records, batches))
        lengths = [ChunkBatch(lengths_of(batch.node), *batch[1:]) for batch in batches]
        count = self.counter.start(lengths, strings.length, validity)
        self._counted[strings] = _Strings(batches, validity, count)

    def batches_and_validity(self, plan: ColumnPlan) -> tuple[list[ChunkBatch], DeviceArray | None]:
        """The plan's `kernel_batches`, and a bitmap for them to fill if they can give nulls."""
        batches = self.kernel_batches(plan.batches)
        for batch in batches:
            if batch.node.outline.may_be_null:
                return batches, bitmaps.allocate(self.device, plan.length)
        return batches, None

    def kernel_batches(self, batches: Sequence[ChunkBatch]) -> list[ChunkBatch]:
        """The batches, cut down to trees that one kernel can take.

        Each subtree that is cut off is queued to be decoded first.
        """
        may_fuse = self._dispatch != "standalone"
        return [
            batch
            if may_fuse and fusion.stays_whole(batch.node)
            else ChunkBatch(self._kernel_tree(batch.node), *batch[1:])
            for batch in batches
        ]

    def offsets(
        self, lengths: Sequence[ChunkBatch], count: int, validity: DeviceArray | None = None
    ) -> Offsets:
        """Queues the offsets for kernel batches of uint32 lengths. It waits for their total."""
        return self.counter.finish(self.counter.start(lengths, count, validity))

    def pooled(self, pool: ColumnPlan, start: Ints, length: Ints) -> Node:
        """A node that reads ranges of a dictionary. The dictionary is decoded only once."""
        node = _only_chunk(pool) if pool.dtype.kind is Kind.BYTES else None
        if _is_uncounted(node) and set(length.tolist()) == {pool.length}:
            if pool not in self._spans:
                self._spans[pool] = self._decoded(node)
            return self._spans[pool].repeated(len(length))
        if pool not in self._pools:
            self._pools[pool] = self.column(pool)
        return self.view(self._pools[pool], pool.dtype, start, length)

    def view(self, column: DeviceColumn, dtype: DType, start: Ints, length: Ints) -> Node:
        """A node that reads a range of a decoded flat column for each chunk."""
        values = self.device.address(column.buffers[-1])
        node: Node
        if dtype.kind is Kind.BOOL:
            node = self.bits(column.buffers[1], start, length)
        elif dtype.kind is Kind.BYTES:
            data = column.buffers[2]
            assert data is not None
            node = VarBin.of(
                each(values, length), each(data.nbytes, length), self.bounds(column, start, length)
            )
        else:
            node = Plain(dtype, length, [values + start * dtype.width])
        node.memory = column
        if column.validity is None:
            return node
        return masked(node, self.bits(column.validity, start, length))

    def bits(self, bitmap: DeviceArray, start: Ints, length: Ints) -> Node:
        node = Bits.at(self.device.address(bitmap) + start // 8, start % 8, length)
        node.memory = bitmap
        return node

    def bounds(self, column: DeviceColumn, start: Ints, length: Ints) -> Node:
        """A node that reads the offsets for ranges of a column of strings or lists."""
        width = offset_width(column.type)
        first = self.device.address(column.buffers[1]) + start * width
        node = Plain(dtypes.integer(width), length + 1, [first])
        node.memory = column
        return node

    def _kernel_tree(self, root: Node) -> Node:
        too_large = fusion.is_too_large(root.outline)
        if too_large and self._dispatch == "fused":
            raise CannotFuse(next(node.encoding for node in root.walk() if node.encoding))
        return fusion.cut(root, too_large or self._dispatch == "standalone", self._decode_first)

    def _decode_first(self, node: Node) -> Node:
        with self.queue.earlier():
            return self._decoded(node)

    def _decoded(self, node: Node) -> Node:
        """Queues the decoding of a node into memory, and returns one that reads it from there."""
        if isinstance(node, Deferred):
            return node.resolve(self)
        if _is_few_strings(node):
            return self._few_strings(node)
        column = self.column(ColumnPlan(node.dtype, total(node.length), [ChunkBatch.whole(node)]))
        return self.view(column, node.dtype, starts_of(node.length), node.length)

    def _with_records(self, batch: ChunkBatch) -> ChunkBatch:
        found = Records.for_batch(batch)
        if found is None:
            return batch
        records, firsts = found
        words = self.device.empty(int(records.length.sum()), np.uint32)
        with self.queue.earlier():
            self.queue.add(ChunkBatch.whole(records), "write_values", Output(words))
        return batch._replace(node=WithRecords.of(self.device, batch, words, firsts))

    def _strings(self, plan: ColumnPlan) -> DeviceColumn:
        if plan not in self._counted:
            self.count_ahead(plan)
        batches, validity, count = self._counted.pop(plan)
        found = self.counter.allocate(count)
        texts = [batch.node for batch in batches if isinstance(batch.node, TokenText)]
        if len(texts) == len(batches):
            codes = sum(int(text.tokens.length.sum()) for text in texts)
            require(found.total <= MAX_TOKEN_BYTES * codes, "string lengths exceed their codes")
        data = self.device.empty(found.total)
        output = Output(count.sums, data, found.buffer, found.width)
        for batch, (lengths, first_sums) in zip(batches, count.passes, strict=True):
            if isinstance(batch.node, TokenText):
                self.counter.fill(count, found, lengths, first_sums)
                blocks = _blocks_to_join(batch.node, batch.take)
                self._join(batch, blocks, Output(data, None, found.buffer, found.width))
            elif isinstance(batch.node, WithRecords):
                node, shared = batch.node.for_second_pass(found.total / plan.length)
                placed = batch._replace(node=node)
                self.queue.add(placed, "write_records", output, None, first_sums, shared)
            else:
                self.queue.add(batch, "write_strings", output, None, first_sums)
        arrow = plan.dtype.arrow if found.width == 4 else with_large_offsets(plan.dtype.arrow)
        return DeviceColumn(self.device, arrow, plan.length, [validity, found.buffer, data])

    def _few_strings(self, text: TokenText) -> Node:
        """Decodes small dictionaries, each into room of its own and with offsets of its own."""
        device, rooms, counts = self.device, MAX_TOKEN_BYTES * text.tokens.length, text.length + 1
        starts, firsts, entries = starts_of(rooms), starts_of(counts), total(counts)
        bounds, data = device.empty(4 * entries), device.empty(total(rooms))
        with self.queue.earlier():
            whole = ChunkBatch(text, np.zeros(len(counts), np.int64), text.length, firsts)
            (batch,) = self.kernel_batches([whole])
            validity = bitmaps.allocate(device, entries) if batch.node.may_be_null else None
            lengths = ChunkBatch(lengths_of(batch.node), *batch[1:])
            # This writer takes a chunk's room as its `values`: here 0, shifted by so many words.
            output = Output(0, validity, bounds, 4)
            self.queue.add(lengths, "write_few_offsets", output, None, rooms // 8)
        one_block = np.array([1] * len(counts))
        self._join(batch, one_block, Output(data, None, bounds, 4), starts // 8)
        offsets = Plain(dtypes.U32, counts, [device.address(bounds) + 4 * firsts])
        node = VarBin.of(device.address(data) + starts, rooms, offsets)
        node.memory = bounds, data
        return node if validity is None else masked(node, self.bits(validity, firsts, text.length))

    def _join(
        self, batch: ChunkBatch, blocks: Ints, output: Output, shifts: Ints | None = None
    ) -> None:
        """Queues the joining of a `TokenText`, with that many blocks for each chunk."""
        assert isinstance(batch.node, TokenText)
        room = self.device.limits.shared_bytes_per_block - JOIN_STAGED_BYTES
        node, taken = batch.node.tokens.within(room)
        joined, shared = ChunkBatch(node, *batch[1:]), JOIN_STAGED_BYTES + taken
        self.queue.add(joined, "write_tokens", output, blocks, shifts, shared)
