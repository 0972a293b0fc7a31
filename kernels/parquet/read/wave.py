"""The launches that decode one wave. Each serves all of its leaves and pages at once.

A leaf comes out as a chain: a column with one child at each depth, which is a struct or a list.
The host waits once for the sizes of the wave's lists, if it has any, and once for its text's.
"""

from __future__ import annotations

import functools

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.kernels.columns import bitmaps, offsets, take
from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.types import offset_width
from tailrace.kernels.errors import FileError
from tailrace.kernels.parquet.read import addressing, launches
from tailrace.kernels.parquet.read.decompress import decompress, make_room
from tailrace.kernels.parquet.read.launches import Launcher
from tailrace.kernels.parquet.read.leaves import Conversion
from tailrace.kernels.parquet.read.pages import (
    DECODED_BYTES,
    ENCODING,
    FAULTS,
    WIDTH,
    Content,
    Pages,
)
from tailrace.kernels.runtime.device import DeviceArray, Ints, struct
from tailrace.kernels.runtime.staging import Transfer
from tailrace.kernels.storage.refusals import naming

# The sizes of page.cuh's structs, and the words of `Layer` and `Leaf` that are filled in later.
_VALUES_BYTES, _LEVELS_BYTES, _TILE_BYTES = 32, 32, 56
_FIRST_SLOTS, _VALIDITY, _OFFSETS, _OFFSET_WIDTH = 3, 5, 6, 7
_SCALE, _OUT, _EDGES = 9, 12, 13
_HARMLESS_BYTES, _USUAL_GROWTH = 64 << 20, 256
_MOST_SHARES, _MOST_SHARED_TILES = 1 << 14, 1 << 21


class WaveDecoder:
    """Decodes one wave. It is made during the upload, and run once by `columns` or `count_rows`."""

    def __init__(self, launcher: Launcher, path: str, pages: Pages) -> None:
        self._launcher, self._device = launcher, launcher.device
        self._path, self._pages, self._leaves = path, pages, pages.leaves
        # Each leaf's place in the read. A dictionary reports through the leaf of its codes.
        self._places = [piece.column for piece in pages.slices]
        self._places += [x.column for x in pages.slices if x.leaf.conversion is Conversion.CODES]
        self._first_layers = np.cumsum([0, *(len(leaf.layers) for leaf in self._leaves)]).tolist()
        self._leaf_table, self._layer_table = self._tables()
        self._tiles = pages.first_tiles[-1]
        # These three are indexed by layer.
        self._slots = np.repeat(pages.leaf_entries, np.diff(self._first_layers)).tolist()
        self._validity: dict[int, DeviceArray] = {}
        self._offsets: dict[int, DeviceArray] = {}
        self._data: dict[int, DeviceArray] = {}  # by leaf
        self._in_use: list[DeviceArray] = []

    def columns(
        self, transfer: Transfer, first_codes: list[int], are_kept: bool
    ) -> list[DeviceColumn]:
        """Returns a chain for each leaf. Its values may be wrong until `raise_faults` passes.

        `first_codes` has the number of dictionary entries in earlier waves, by position in the
        read.
        """
        pages, launch = self._pages, self._launcher.launch_warps
        self._allocate_data = self._device.empty if are_kept else self._device.scratch
        has_lists, is_vast = any(leaf.is_repeated for leaf in self._leaves), self._claims_much()
        self._make_room()
        # Allocating needs no bytes, so it overlaps the upload, or else the decompression.
        is_early = not (has_lists or is_vast or transfer.is_done())
        wave = self._allocate_all(first_codes) if is_early else None
        with naming(self._path):
            transfer.finish()
        self._decompress()
        if has_lists:
            self._size_lists()
        if is_vast:  # check that the pages really have that much before allocating it
            self._read_levels(self._argument(), are_open=has_lists)
            self._launcher.raise_faults()
        wave = self._allocate_all(first_codes) if wave is None else wave
        self._read_levels(wave, are_open=has_lists and not is_vast)
        self._address_values()
        first_text = sum(leaf.conversion is not Conversion.TEXT for leaf in self._leaves)
        if has_lists and self._leaf_table[:, _EDGES].any():
            kernel = self._launcher.kernel("text", "find_wanted_slots")
            leaves = len(self._leaves) - first_text
            kernel.launch(wave, np.uint32(first_text), grid=leaves, block=launches.BLOCK)
        if first_text < len(self._leaves):
            self._write_text(wave, first_text)
        fixed_tiles = pages.first_tiles[first_text]
        launch("fixed", "write_fixed", fixed_tiles, wave, np.uint32(fixed_tiles))
        return list(map(self._chain, range(len(self._leaves))))

    def count_rows(self) -> tuple[Ints, NDArray[np.bool_]]:
        """Returns how many rows begin in each page of one repeated leaf, and whether the page's
        first entry begins a row.
        """
        self._make_room()
        self._decompress()
        begins_row = self._device.empty(len(self._pages.table), np.bool_)
        counts = self._device.download(self._count_slots(begins_row)[0])
        self._launcher.raise_faults()
        rows = np.add.reduceat(counts.astype(np.int64), self._pages.table["first_tile"])
        return rows, self._device.download(begins_row)

    def _tables(self) -> tuple[Ints, Ints]:
        leaves, layers, tiles = [], [], self._pages.first_tiles
        for k, (leaf, place) in enumerate(zip(self._leaves, self._places, strict=True)):
            words, own = self._launcher.address(place), leaf.layers[-1]
            extent = self._first_layers[k], len(leaf.layers), tiles[k], tiles[k + 1] - tiles[k]
            values = leaf.conversion, leaf.stored_width, leaf.width, leaf.scale
            longest = words + 4 * launches.LONGEST_WORD
            leaves.append((own.depth, own.valid, *extent, *values, words, longest, 0, 0, 0))
            for j, layer in enumerate(leaf.layers):
                has_nulls = words + 4 * (launches.NULLS_WORD + j)
                layers.append((layer.depth, layer.exists, layer.valid, 0, has_nulls, 0, 0, 0))
        return np.array(leaves, np.int64), np.array(layers, np.int64)

    def _argument(self) -> np.void:
        """Returns a `Wave` of page.cuh, with the leaves and layers as they are now."""
        tables = np.concatenate([self._leaf_table.ravel(), self._layer_table.ravel()])
        self._in_use.append(self._device.upload_table(tables))
        leaves = self._device.address(self._in_use[-1])
        layers, notes = leaves + self._leaf_table.nbytes, self._device.address(self._notes)
        pages, count = self._device.address(self._page_table), len(self._pages.table)
        levels = notes + count * _VALUES_BYTES
        return struct(pages, leaves, layers, notes, levels, levels + count * _LEVELS_BYTES)

    def _make_room(self) -> None:
        with self._naming_all():
            self._in_use.append(make_room(self._device, self._pages))

    def _decompress(self) -> None:
        with self._naming_all():
            decompress(self._launcher, self._pages)

    def _naming_all(self) -> naming:
        return naming(self._path, self._leaves[0].name if len(self._pages.slices) == 1 else None)

    @functools.cached_property
    def _page_table(self) -> DeviceArray:
        return self._device.upload_table(self._pages.table.view(np.uint8))

    @functools.cached_property
    def _notes(self) -> DeviceArray:
        """What kernels pass on to each other: all `Values`, then `Levels`, then `Tile`s."""
        by_page = len(self._pages.table) * (_VALUES_BYTES + _LEVELS_BYTES)
        with self._naming_all():
            return self._device.empty(by_page + self._tiles * _TILE_BYTES)

    def _open_pages(self, wave: np.void) -> None:
        count = len(self._pages.table)
        self._launcher.launch_warps("levels", "open_pages", count, wave, np.uint32(count))

    def _read_levels(self, wave: np.void, are_open: bool) -> None:
        launch, count = self._launcher.launch_warps, len(self._pages.table)
        if not are_open:
            self._open_pages(wave)
        launch("levels", "write_layers", self._tiles, wave, np.uint32(self._tiles))
        launch("levels", "open_values", count, wave, np.uint32(count))

    def _claims_much(self) -> bool:
        sizes = zip(self._pages.leaf_entries, self._leaves, strict=True)
        claimed = sum(entries * (leaf.width or 4) for entries, leaf in sizes)
        stored = sum(piece.nbytes for piece in self._pages.slices)
        return claimed > _HARMLESS_BYTES + _USUAL_GROWTH * stored

    def _allocate_all(self, first_codes: list[int]) -> np.void:
        """Allocates all but text, once lists' sizes are known. Returns the kernels' argument."""
        for k, leaf in enumerate(self._leaves):
            with naming(self._path, leaf.name):
                self._allocate(k)
        for k, piece in enumerate(self._pages.slices):
            if piece.leaf.conversion is Conversion.CODES:
                self._leaf_table[k, _SCALE] = first_codes[piece.column]
            if piece.leaf.conversion is Conversion.TEXT and piece.rows > piece.wanted.count:
                starts = piece.kept_starts()
                edges = np.column_stack([starts, starts + piece.wanted.lengths])
                self._in_use.append(self._device.upload_table(edges))
                self._leaf_table[k, _EDGES:] = self._device.address(self._in_use[-1]), edges.size
        return self._argument()

    def _count_slots(self, begins_row: DeviceArray | None = None) -> list[DeviceArray]:
        """Counts the slots of each tile, at each depth of each leaf within lists."""
        counts, tiles = [], self._pages.first_tiles
        for k, leaf in enumerate(self._leaves):
            for j in range(len(leaf.layers) * leaf.is_repeated):
                if j == 0 or leaf.layers[j - 1].is_list:
                    counts.append(self._device.empty(tiles[k + 1] - tiles[k], np.uint64))
                address = self._device.address(counts[-1])
                self._layer_table[self._first_layers[k] + j, _FIRST_SLOTS] = address
        self._in_use += counts
        arguments = self._argument(), np.uint32(self._tiles), begins_row
        self._open_pages(arguments[0])
        self._launcher.launch_warps("levels", "count_slots", self._tiles, *arguments)
        return counts

    def _size_lists(self) -> None:
        totals = iter(self._scan(self._count_slots()))
        for k, piece in enumerate(self._pages.slices):
            if piece.leaf.is_repeated:
                by_depth = [next(totals) for _ in range(piece.leaf.layers[-1].depth + 1)]
                if by_depth[0] != piece.rows:
                    raise FileError(
                        f"{self._path}, column {piece.leaf.name!r}: its data is damaged: "
                        "its pages do not hold as many rows as it states"
                    )
                for j, layer in enumerate(piece.leaf.layers, self._first_layers[k]):
                    self._slots[j] = by_depth[layer.depth]

    def _scan(self, counts: list[DeviceArray]) -> list[int]:
        self._launcher.launches += -(-len(counts) // offsets.ARRAYS_PER_SCAN)
        totals = offsets.scan_sums(self._device, counts)
        self._launcher.raise_faults()  # damaged counts must not decide the size of an allocation
        return totals

    def _allocate(self, k: int) -> None:
        device, leaf = self._device, self._leaves[k]
        for j, layer in enumerate(leaf.layers, self._first_layers[k]):
            # Validity also tells kernels which slots of a leaf or of a fixed-size list are filled.
            is_needed = layer is leaf.layers[-1] or layer.list_size is not None
            if layer.valid > layer.exists and (layer.field.nullable or is_needed):
                self._validity[j] = device.empty((self._slots[j] + 543) // 512 * 64)
                device.memset(self._validity[j], 255)
                self._layer_table[j, _VALIDITY] = device.address(self._validity[j])
            if layer.is_list:
                self._allocate_offsets(j, layer.field.type, self._slots[j + 1])
        slots = self._slots[self._first_layers[k + 1] - 1]
        if leaf.conversion is Conversion.BOOL:
            self._set_data(k, bitmaps.allocate(device, slots))
        elif leaf.width:
            self._set_data(k, self._allocate_data(slots * leaf.width))

    def _allocate_offsets(self, j: int, kind: pa.DataType, items: int) -> None:
        width, slots = max(offset_width(kind), offsets.width_for(items)), self._slots[j]
        allocate = self._device.empty if slots else self._device.zeros
        self._offsets[j] = allocate((slots + 1) * width)
        self._layer_table[j, _OFFSETS:] = self._device.address(self._offsets[j]), width

    def _set_data(self, k: int, data: DeviceArray) -> None:
        self._data[k], self._leaf_table[k, _OUT] = data, self._device.address(data)

    def _address_values(self) -> None:
        pages = self._pages
        if not len(numbers := np.flatnonzero(pages.table["content"] == Content.TO_ADDRESS)):
            return
        notes, entries = pages.notes[:, numbers], pages.table["entries"][numbers].astype(np.int64)
        encoded = addressing.Encoded(
            numbers, notes[ENCODING], notes[WIDTH], entries, notes[DECODED_BYTES], notes[FAULTS]
        )
        memory, count = addressing.make_addressable(
            self._device, self._notes, encoded, self._launcher.raise_faults
        )
        self._in_use += memory
        self._launcher.launches += count

    def _write_text(self, wave: np.void, first_leaf: int) -> None:
        launcher, texts = self._launcher, range(first_leaf, len(self._leaves))
        edges, first = self._pages.first_tiles, self._pages.first_tiles[first_leaf]
        tiles = self._tiles - first
        sizes = self._device.empty(tiles, np.uint64)
        arguments = np.uint32(first), np.uint32(tiles), sizes
        launcher.launch_warps("text", "measure_text", tiles, wave, *arguments)
        totals = self._scan([sizes[edges[k] - first : edges[k + 1] - first] for k in texts])
        for k, total in zip(texts, totals, strict=True):
            with naming(self._path, self._leaves[k].name):
                self._allocate_offsets(self._first_layers[k + 1] - 1, self._leaves[k].type, total)
                self._set_data(k, self._allocate_data(total))
        longest = max(launcher.word(self._places[k], launches.LONGEST_WORD) for k in texts)
        shares = max(min(longest, _MOST_SHARES, _MOST_SHARED_TILES // (tiles + 1)), 1)
        wave = self._argument()
        launcher.launch_warps("text", "write_text", tiles, wave, *arguments, shares=shares)

    def _chain(self, k: int) -> DeviceColumn:
        leaf, device, own = self._leaves[k], self._device, self._first_layers[k + 1] - 1
        kind, buffers = leaf.type, [self._validity.get(own), self._data.get(k)]
        if leaf.conversion is Conversion.TEXT:
            kind = take.with_offsets(kind, self._layer_table.item(own, _OFFSET_WIDTH))
            buffers.insert(1, self._offsets[own])
        column = DeviceColumn(device, kind, self._slots[own], buffers if k in self._data else [])
        for j in reversed(range(self._first_layers[k], own)):
            kind, buffers = pa.struct({"": column.type}), [self._validity.get(j)]
            if j in self._offsets:
                is_large = self._layer_table[j, _OFFSET_WIDTH] == 8
                kind = (pa.large_list if is_large else pa.list_)(column.type)
                buffers.append(self._offsets[j])
            column = DeviceColumn(device, kind, self._slots[j], buffers, [column])
        return column
