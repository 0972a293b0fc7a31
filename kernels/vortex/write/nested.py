"""A column of structs or lists as chunks, each of which is a tree with flat arrays for leaves."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import bitmaps, take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.take import Rows, address_of
from tailrace.kernels.columns.types import offset_width
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.decode.limits import MAX_CHUNK_VALUES
from tailrace.kernels.encode.image import Unencodable
from tailrace.kernels.runtime.device import DeviceArray, Ints
from tailrace.kernels.vortex.write import messages
from tailrace.kernels.vortex.write.arrays import Arrays, Holds, Operation, Scheme
from tailrace.kernels.vortex.write.columns import (
    CHUNK_VALUES,
    Later,
    Leaves,
    chunk_bounds,
    flat_array,
    in_chunks,
    is_extension,
    legal_values,
    out_of_range,
    without_dictionary,
)
from tailrace.kernels.vortex.write.zones import ZoneMaps

_NESTED_TEXT_VALUES = 1 << 16
# Readers follow a tree some 60 levels down, so below this one its leaves get no deep encodings.
_DEEPEST_CASCADE = 52


class NestedColumn:
    """Cuts a column of structs, lists or nulls into chunks. Its name is for errors."""

    def __init__(self, leaves: Leaves, name: str) -> None:
        self._leaves, self._name = leaves, name
        self._work, self._device = leaves.work, leaves.work.device

    def chunks(self, column: DeviceColumn, dtype: DType) -> tuple[Ints, Later]:
        column = self._tidied(column, dtype, None)
        self._work.kept.append(column)
        bounds = chunk_bounds(len(column), len(column) / max(_least_chunks(column, dtype), 1e-9))
        return bounds, self._tree(column, dtype, bounds, 0)

    def _tidied(
        self, column: DeviceColumn, dtype: DType, outer: DeviceArray | None
    ) -> DeviceColumn:
        """The column with nothing left of what nulls hide, which must not reach the file.

        A child is then null wherever its parent is, and null lists are empty. `outer` is the
        parent's validity, with a bit for each of this column's rows.
        """
        if dtype.kind is Kind.NULL:
            return column
        column.wait()
        device, rows, column = self._device, len(column), without_dictionary(self._work, column)
        own = column.validity if column.null_count else None
        column = column.with_validity(bitmaps.intersect(device, rows, own, outer, 1))
        if own is not None and not dtype.nullable:
            visible = rows if outer is None else bitmaps.count_set(device, outer, rows)
            if rows - column.null_count < visible:
                raise Unencodable(self._name, "a field that is not nullable has nulls")
        self._require_legal(column, dtype)
        if dtype.kind is Kind.LIST:
            column = self._without_spare_elements(column)
            children, shown = column.children, None
        elif dtype.kind is Kind.FIXED_LIST:
            size = dtype.list_size
            children = (_items(column, rows * size),)
            shown = bitmaps.intersect(device, rows * size, None, column.validity, size)
        else:
            children, shown = column.children, column.validity
        tidied = [self._tidied(*pair, shown) for pair in zip(children, dtype.children, strict=True)]
        return DeviceColumn(device, column.type, rows, column.buffers, tidied)

    def _require_legal(self, column: DeviceColumn, dtype: DType) -> None:
        if len(column) and (legal := legal_values(dtype)):
            zones = ZoneMaps()
            zones.extend(self._device, flat_array(column, dtype))
            if not zones.keeps_within(0, legal):
                raise out_of_range(self._name, dtype)

    def _without_spare_elements(self, lists: DeviceColumn) -> DeviceColumn:
        rows = len(lists)
        if not rows:
            return take.take(lists, Rows(0))
        if lists.validity is not None:
            mask = flat_array(lists, DType(Kind.LIST, lists.type))
            listed = self._work.derive_one(mask.but(operation=Operation.POSITION, stored=8))
            return take.take(lists, Rows(rows, listed, 8))
        start, end = self._offsets_at(lists, np.array([0, rows]))
        return (
            lists if (start, end) == (0, len(lists.children[0])) else take.take(lists, Rows(rows))
        )

    def _offsets_at(self, lists: DeviceColumn, rows: Ints) -> Ints:
        width = offset_width(lists.type)
        offsets = DeviceColumn(
            self._device, pa.type_for_alias(f"i{width}"), len(lists) + 1, [None, lists.buffers[1]]
        )
        taken = take.take(offsets, Rows(len(rows), self._device.upload(rows), 8))
        return self._device.download(taken.buffers[1]).view(f"i{width}").astype(np.int64)

    def _tree(self, column: DeviceColumn, dtype: DType, bounds: Ints, depth: int) -> Later:
        forest, count = self._work.forest, len(bounds) - 1
        if np.diff(bounds).max() >= MAX_CHUNK_VALUES:
            raise Unencodable(self._name, f"a few rows have over {MAX_CHUNK_VALUES:,} values")
        if dtype.kind is Kind.NULL:
            return lambda: forest.add("null", count)
        chunks = in_chunks(flat_array(column, dtype), bounds)
        if not dtype.is_nested:
            return self._add(chunks, depth)
        has_nulls = dtype.nullable and column.validity is not None
        validity = [self._add(chunks, depth)] if has_nulls else []
        if dtype.kind is Kind.LIST:
            return self._list(column, dtype, bounds, validity, depth)
        inner = bounds * dtype.list_size if dtype.kind is Kind.FIXED_LIST else bounds
        pairs = zip(column.children, dtype.children, strict=True)
        children = [self._tree(child, kind, inner, depth + 1) for child, kind in pairs]
        if dtype.kind is Kind.STRUCT:
            return lambda: forest.add("struct", count, _now(validity, children))

        def fixed_list() -> Ints:
            nodes = forest.add("fixed_size_list", count, _now(children, validity))
            return forest.add("ext", count, [nodes]) if is_extension(dtype) else nodes

        return fixed_list

    def _list(
        self, lists: DeviceColumn, dtype: DType, bounds: Ints, validity: list[Later], depth: int
    ) -> Later:
        forest, count = self._work.forest, len(bounds) - 1
        inner = self._offsets_at(lists, bounds)
        is_map = pa.types.is_map(dtype.arrow)
        elements = self._tree(lists.children[0], dtype.children[0], inner, depth + 1 + is_map)
        data, width = address_of(self._device, lists.buffers[1]), offset_width(lists.type)
        whole = Arrays.of(
            0, data=data, width=width, holds=Holds.UNSIGNED, schemes=Scheme.OF_OFFSETS
        )
        starts = in_chunks(whole, bounds).but(bias=inner[:-1])
        if is_map:  # its entries must be a list view, which has a start and a size for each row
            sizes = self._work.derive(starts.but(operation=Operation.DIFFERENCE, stored=4))
            places = [self._add(part, depth) for part in (starts, starts.over(sizes, 4, stored=0))]
        else:
            places = [self._add(starts.but(count=starts.count + 1), depth)]

        def build() -> Ints:
            types = {tag: forest.details(nodes()) for tag, nodes in enumerate(places, 2)}
            metadata = messages.fields({1: np.diff(inner), **types})
            children = _now([elements], places, validity)
            nodes = forest.add("listview" if is_map else "list", count, children, metadata)
            return forest.add("map", count, [nodes]) if is_map else nodes

        return build

    def _add(self, arrays: Arrays, depth: int) -> Later:
        return self._leaves.add(arrays.but(schemes=0) if depth > _DEEPEST_CASCADE else arrays)


def _items(lists: DeviceColumn, count: int) -> DeviceColumn:
    """The items of fixed-size lists. Vortex counts a UUID as such a list, though Arrow does not."""
    if not lists.children:
        return DeviceColumn(lists.device, pa.uint8(), count, [None, lists.buffers[1]])
    (items,) = lists.children
    return items if len(items) == count else take.take(items, Rows(count))


def _now(*groups: Sequence[Later]) -> list[Ints]:
    return [nodes() for nodes in itertools.chain(*groups)]


def _least_chunks(column: DeviceColumn, dtype: DType) -> float:
    """How many chunks it takes for none of its arrays to be too long, if its rows are alike."""
    own = len(column) / (_NESTED_TEXT_VALUES if dtype.kind is Kind.BYTES else CHUNK_VALUES)
    return max([own, *map(_least_chunks, column.children, dtype.children)])
