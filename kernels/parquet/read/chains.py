"""Assembling columns from their leaves.

Each leaf decodes to a *chain*: a column with a single child at each depth, from the top down to
that leaf. A column with several leaves is made by merging their chains.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence, Sized
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns import take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.concat import Items, concat_columns
from tailrace.kernels.columns.types import offset_width, storage_type
from tailrace.kernels.compute.keys.launch import DeviceKeys
from tailrace.kernels.parquet.read import launches
from tailrace.kernels.parquet.read.launches import Launcher
from tailrace.kernels.parquet.read.leaves import Layer, Leaf
from tailrace.kernels.parquet.read.locate import LeafSlice
from tailrace.kernels.runtime.device import struct
from tailrace.kernels.storage.refusals import require


class Chain(NamedTuple):
    place: int  # of its leaf in the read
    leaf: Leaf
    column: DeviceColumn


def wanted_rows(launcher: Launcher, piece: LeafSlice, chain: DeviceColumn) -> DeviceColumn:
    """Drops the pages' unwanted rows from a chain, and restores its fixed-size lists."""
    if piece.rows > piece.wanted.count:
        chain = take.take(chain, _kept_rows(launcher, piece))
    if all(layer.list_size is None for layer in piece.leaf.layers):
        return chain
    return _with_fixed_sizes(launcher, piece.column, piece.leaf.layers, chain)


def count_items(chain: DeviceColumn, path: tuple[int, ...] = ()) -> Items:
    """Counts a chain's items without a wait, since its buffers hold only what its rows use."""
    items = count_items(chain.children[0], (*path, 0)) if chain.children else Counter()
    if offset_width(chain.type):
        items[path] = len(chain.children[0] if chain.children else cast(Sized, chain.buffers[2]))
    return items


def assembled(launcher: Launcher, chains: Sequence[Chain], depth: int = 0) -> DeviceColumn:
    """Merges the chains that share an array at `depth`. Call `raise_faults` before this."""
    place, leaf, first = chains[0]
    field = leaf.layers[depth].field
    has_nulls = field.nullable and launcher.word(place, launches.NULLS_WORD + depth)
    first = first if has_nulls else first.with_validity(None)
    if not first.children:
        return first
    kind = storage_type(field.type)
    below = [chain._replace(column=chain.column.children[0]) for chain in chains]
    is_alike = all(len(chain.column) == len(below[0].column) for chain in below)
    require(is_alike, "its data is damaged: its fields disagree about the lengths of its lists")
    counts = (_leaf_count(kind.field(k).type) for k in range(kind.num_fields))
    ends = itertools.pairwise(itertools.accumulate(counts, initial=0))
    children = [assembled(launcher, below[start:stop], depth + 1) for start, stop in ends]
    like = DeviceColumn(first.device, field.type, 0, [])
    return take.nested(like, len(first), first.buffers, children, offset_width(first.type))


def as_dictionary(codes: DeviceColumn, dictionaries: Sequence[DeviceColumn]) -> DeviceColumn:
    """Merges the chunks' dictionaries into one without repeats, and renumbers the codes."""
    device = codes.device
    values = dictionaries[0] if len(dictionaries) == 1 else concat_columns(dictionaries)
    validity, indices = codes.buffers
    if len(values):
        groups = DeviceKeys(device, [values], len(values)).group()
        new_codes = DeviceColumn(device, pa.int32(), len(values), [None, groups.of_rows.view("u1")])
        indices = take.take(new_codes, take.Rows(len(codes), indices)).buffers[1]
        values = cast(DeviceColumn, groups.keys[0])
    kind = pa.dictionary(pa.int32(), values.type)
    return DeviceColumn(device, kind, len(codes), [validity, indices], dictionary=values)


def _leaf_count(kind: pa.DataType) -> int:
    kind = storage_type(kind)
    return sum(_leaf_count(kind.field(k).type) for k in range(kind.num_fields)) or 1


def _kept_rows(launcher: Launcher, piece: LeafSlice) -> take.Rows:
    starts, lengths, count = piece.kept_starts(), piece.wanted.lengths, piece.wanted.count
    if len(starts) == 1:
        return take.Rows(count, start=int(starts[0]))
    ends = lengths.cumsum()
    table = launcher.device.upload_table(np.array([ends, starts - (ends - lengths)]))
    rows = launcher.device.empty(count, np.int64)
    arguments = *table, np.uint64(len(starts)), np.uint64(count), rows
    launcher.kernel("reshape", "list_ranges").launch(*arguments, elements=count)
    return take.Rows(count, rows, 8)


def _with_fixed_sizes(
    launcher: Launcher, place: int, layers: Sequence[Layer], chain: DeviceColumn
) -> DeviceColumn:
    """Restores fixed-size lists, which the file stores as plain lists, empty where null."""
    if not chain.children:
        return chain
    device, count, size = chain.device, len(chain), layers[0].list_size
    items = _with_fixed_sizes(launcher, place, layers[1:], chain.children[0])
    if size is None:
        return take.nested(chain, count, chain.buffers, [items])
    validity, bounds = (take.address_of(device, buffer) for buffer in chain.buffers)
    lists = struct(bounds, offset_width(chain.type), validity, count, size)
    faults = np.uint64(launcher.address(place))
    launcher.kernel("reshape", "check_sizes").launch(lists, faults, elements=count)
    if len(items) != count * size:
        launcher.raise_faults()
        rows = take.Rows(count * size, device.empty(count * size, np.int64), 8, may_be_null=True)
        launcher.kernel("reshape", "list_items").launch(lists, rows.listed, elements=rows.length)
        items = take.take(items, rows)
    return DeviceColumn(device, pa.list_(items.type, size), count, [chain.validity], [items])
