"""The levels and values of every page, encoded but not yet compressed."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.columns.take import address_of
from tailrace.kernels.encode.dictionary import Dictionaries, build_dictionaries
from tailrace.kernels.encode.image import Unencodable
from tailrace.kernels.encode.values import allocate_each, upload_structs
from tailrace.kernels.parquet.spec import Encoding, Physical
from tailrace.kernels.parquet.write.layout import Layout
from tailrace.kernels.parquet.write.leaves import Kind
from tailrace.kernels.runtime.compile import sources
from tailrace.kernels.runtime.device import Device, DeviceArray, Ints

# A dictionary of up to the first size is used if it saves anything. A larger one must halve the
# chunk, because its values would mostly have compressed too.
SMALL_DICTIONARY_BYTES, DICTIONARY_BYTES = 1 << 20, 4 << 20
DICTIONARY_ENTRIES = 1 << 18
MOST_PAGE_BYTES = 1 << 30
_BLOCK = _TILE = 256
_TILE_SLACK_BYTES = 16  # for the headers of a tile's runs, beyond what its packed numbers take
_PLAIN_BLOCK_BYTES = 64 << 10


class _Source(enum.IntEnum):
    """What a stream of runs holds. This mirrors `Source` in `runs.cu`."""

    DEFINITIONS = 0
    REPETITIONS = 1
    CODES = 2
    BOOLS = 3


class Spans(NamedTuple):
    """Some bytes on the device for each of several pages."""

    addresses: Ints
    sizes: Ints


def try_dictionaries(device: Device, layout: Layout) -> Dictionaries:
    is_bool = layout.leaf_physical[layout.chunk_leaf] == Physical.BOOLEAN
    values, counts = layout.leaf_words[layout.chunk_leaf, :4], layout.chunk_values * ~is_bool
    most = np.minimum(counts, DICTIONARY_ENTRIES)
    return build_dictionaries(
        device, values, layout.chunk_first_value, counts, most, DICTIONARY_BYTES
    )


class Pages:
    """Encodes all pages, and waits for the device. Its spans are valid while it lives.

    `values` has a span for each data page, and then one for the dictionary of each `coded` chunk.
    """

    def __init__(
        self, device: Device, layout: Layout, dictionaries: Dictionaries, page_bytes: Ints
    ) -> None:
        """`page_bytes` is what each page's values take in the table."""
        self._device, self._layout, self._dictionaries = device, layout, dictionaries
        self._memory: list[DeviceArray] = []
        widths = layout.leaf_stored_width
        plain = _plain_sizes(widths[layout.page_leaf], layout.page_values, page_bytes)
        for page in np.flatnonzero(plain + layout.page_entries > MOST_PAGE_BYTES):
            name = layout.leaves[layout.page_leaf[page]].name
            raise Unencodable(name, f"a few of its rows hold over {MOST_PAGE_BYTES:,} bytes")

        self.entries, entry_bytes = dictionaries.sizes(device)
        listed = _plain_sizes(widths[layout.chunk_leaf], self.entries, entry_bytes)
        code_bits = np.frexp(np.maximum(self.entries - 1, 1))[1]
        weight = np.where(listed <= SMALL_DICTIONARY_BYTES, 1, 2)
        pays = weight * (listed + layout.chunk_values * code_bits // 8) < layout.by_chunk(plain)
        self.is_coded: NDArray[np.bool_] = pays & (self.entries > 0)
        self.coded: Ints = np.flatnonzero(self.is_coded)
        is_bool = layout.leaf_physical[layout.chunk_leaf] == Physical.BOOLEAN
        self.encodings: Ints = np.where(
            self.is_coded, Encoding.RLE_DICTIONARY, np.where(is_bool, Encoding.RLE, Encoding.PLAIN)
        )

        self.values = self._encode_plain(np.concatenate([plain, listed[self.coded]]))
        self.repetitions, self.definitions, in_runs = self._encode_runs()
        (pages,) = np.nonzero(self.encodings[layout.page_chunk] != Encoding.PLAIN)
        self.values.addresses[pages] = in_runs.addresses[pages]
        self.values.sizes[pages] = in_runs.sizes[pages]

    def _encode_plain(self, sizes: Ints) -> Spans:
        """Encodes values as PLAIN. Those that Arrow already holds in that form are not copied."""
        device, layout, coded = self._device, self._layout, self.coded
        words = layout.leaf_words[np.concatenate([layout.page_leaf, layout.chunk_leaf[coded]])]
        firsts = np.concatenate([layout.page_first_value, layout.chunk_first_value[coded]])
        counts = np.concatenate([layout.page_values, self.entries[coded]])
        rows = np.concatenate([0 * layout.page_leaf, self._dictionaries.first_rows[coded]])
        data, offsets, _, width, kind, stored_width = words.T
        is_changed = (offsets != 0) | (width != stored_width) | (kind == Kind.DECIMAL)
        is_changed[: len(layout.page_leaf)] &= self.encodings[layout.page_chunk] == Encoding.PLAIN
        (made,) = np.nonzero((is_changed | (rows != 0)) & (counts > 0))
        addresses = data + firsts * width
        if len(made):
            memory, addresses[made] = allocate_each(device, sizes[made])
            self._memory.append(memory)
            fields = (field[made] for field in (words, firsts, counts, rows, addresses))
            grid = len(made), min(int(sizes[made].mean()) // _PLAIN_BLOCK_BYTES + 1, 64)
            kernel = device.resident(*program("plain")).kernel("encode_plain")
            kernel.launch(upload_structs(device, *fields), grid=grid, block=_BLOCK)
        return Spans(addresses, sizes)

    def _encode_runs(self) -> tuple[Spans, Spans, Spans]:
        """Encodes each page's repetition levels, its definition levels, and its codes or bools."""
        device, layout = self._device, self._layout
        by_leaf = [
            (
                *(address_of(device, leaf.entries.repetitions), leaf.entries.repetition),
                *(address_of(device, leaf.entries.places), leaf.entries.definition),
            )
            for leaf in layout.leaves
        ]
        repetitions, repetition, places, definition = np.array(by_leaf)[layout.page_leaf].T
        chunk, entry, value = layout.page_chunk, layout.page_first_entry, layout.page_first_value
        is_coded, is_in_runs = self.is_coded[chunk], self.encodings[chunk] != Encoding.PLAIN
        codes = self._dictionaries.codes[chunk] + 4 * (value - layout.chunk_first_value[chunk])
        bools = layout.leaf_words[layout.page_leaf, 0] + value
        levels = repetitions + entry, (places + 4 * entry) * (places != 0)
        data = np.concatenate([*levels, np.where(is_coded, codes, bools)])
        source = np.repeat([_Source.REPETITIONS, _Source.DEFINITIONS], len(chunk))
        source = np.concatenate([source, np.where(is_coded, _Source.CODES, _Source.BOOLS)])
        counts = np.concatenate([layout.page_entries, layout.page_entries, layout.page_values])
        largest = np.where(is_coded, self.entries[chunk], 1) * is_in_runs
        largest = np.concatenate([repetition, definition, largest])

        addresses, sizes = np.zeros((2, len(largest)), np.int64)
        (made,) = np.nonzero(largest)
        if len(made):
            tiles = np.where(data, counts // _TILE + 1, 1)
            room = tiles * (np.frexp(largest)[1] * _TILE // 8 + _TILE_SLACK_BYTES)
            memory, addresses[made] = allocate_each(device, room[made])
            self._memory.append(memory)
            fields = (field[made] for field in (data, source, counts, largest, addresses))
            found = device.empty(len(made), np.int64)
            kernel = device.resident(*program("runs")).kernel("encode_runs")
            kernel.launch(upload_structs(device, *fields), found, grid=len(made), block=_BLOCK)
            sizes[made] = device.download(found)
        first, second, third = map(Spans, addresses.reshape(3, -1), sizes.reshape(3, -1))
        return first, second, third


def _plain_sizes(widths: Ints, counts: Ints, nbytes: Ints) -> Ints:
    """Returns sizes in PLAIN, which stores a 4-byte length before a value of varying width."""
    return np.where(widths, widths * counts, nbytes + 4 * counts)


def program(name: str) -> tuple[str, tuple[str, ...]]:
    return sources.load(f"parquet/write/{name}.cu"), (f"-DBLOCK={_BLOCK}u", f"-DTILE={_TILE}u")
