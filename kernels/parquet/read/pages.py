"""From the headers of a wave's pages to the table that kernels read, with every claim checked."""

from __future__ import annotations

import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.footer import Physical
from tailrace.kernels.parquet.read import headers, locate
from tailrace.kernels.parquet.read.leaves import Conversion
from tailrace.kernels.parquet.read.locate import LeafSlice, Opening
from tailrace.kernels.parquet.spec import Codec, Encoding, PageType
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import holds, naming, require

TILE = 1024
# In place of the bytes of a page's levels, in version 1.
PREFIXED, OLD_PACKED = -1, -2
# The struct of page.cuh.
PAGE = np.dtype(
    [
        *((name, "i8") for name in ("data", "levels", "first_entry")),
        *(
            (name, "u4")
            for name in ("size", "entries", "leaf", "first_tile", "tiles", "dictionary")
        ),
        *((name, "i4") for name in ("repetition_bytes", "definition_bytes", "content", "opening")),
    ]
)
# No stream of a codec can decode to more than so many times its size.
MOST_GROWTH = {
    Codec.UNCOMPRESSED: 1,
    Codec.SNAPPY: 22,
    Codec.GZIP: 1032,
    Codec.LZ4: 255,
    Codec.ZSTD: 32768,
    Codec.LZ4_RAW: 255,
}
_GROWTH_BY_CODEC = np.array([MOST_GROWTH.get(codec, 0) for codec in Codec])
# That writer compressed all pages of version 2, whatever their headers say.
_ALWAYS_COMPRESSES = "parquet-cpp version 1."


class Content(enum.IntEnum):
    """What follows a page's levels. Kernels know these by their names."""

    PLAIN_VALUES = 1
    PLAIN_BITS = 2
    BOOL_RUNS = 3
    INDICES = 4
    TO_ADDRESS = 5  # `addressing.py` first finds or rewrites its values


def _contents() -> Ints:
    """By physical type and encoding; 0 where the format has no such pair."""
    table, kind = np.zeros((len(Physical), len(Encoding) + 2), np.int64), Physical
    integers, arrays = [kind.INT32, kind.INT64], [kind.BYTE_ARRAY, kind.FIXED_LEN_BYTE_ARRAY]
    table[:, Encoding.PLAIN] = Content.PLAIN_VALUES
    table[:, [Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY]] = Content.INDICES
    table[kind.BOOLEAN] = 0
    table[kind.BOOLEAN, [Encoding.PLAIN, Encoding.RLE]] = Content.PLAIN_BITS, Content.BOOL_RUNS
    table[kind.BYTE_ARRAY, [Encoding.PLAIN, Encoding.DELTA_LENGTH_BYTE_ARRAY]] = Content.TO_ADDRESS
    table[integers, Encoding.DELTA_BINARY_PACKED] = Content.TO_ADDRESS
    table[arrays, Encoding.DELTA_BYTE_ARRAY] = Content.TO_ADDRESS
    split = [*integers, kind.FLOAT, kind.DOUBLE, kind.FIXED_LEN_BYTE_ARRAY]
    table[split, Encoding.BYTE_STREAM_SPLIT] = Content.TO_ADDRESS
    return table


_CONTENTS = _contents()


class Pages:
    """A wave's pages. Its arrays have an entry for each, and `table` lacks only where they decode.

    `leaves` are the slices' own, and then the dictionary of each one that stays coded.
    """

    def __init__(
        self, file: ParquetFile, slices: Sequence[LeafSlice], addresses: Ints, found: Ints
    ) -> None:
        """`addresses` are those of the slices' spans on the device, and `found` their headers."""
        self._file, self.slices = file, slices
        self.leaves = [piece.leaf for piece in slices]
        self._spans = np.concatenate([piece.spans for piece in slices]).T
        self._span_slices = np.repeat(np.arange(len(slices)), [len(x.spans) for x in slices])
        self._headers = words = np.ascontiguousarray(found.T)
        self._span = span = words[headers.SPAN]
        self.owners: Ints = self._span_slices[span]
        self._is_dictionary = words[headers.TYPE] == PageType.DICTIONARY
        self.bodies = words[headers.BODY_AT] + (addresses - self._spans[locate.OFFSET])[span]
        self.stored_bytes, self.checksums = words[headers.STORED_BYTES], words[headers.CHECKSUM]
        self.table = np.zeros(len(found), PAGE)
        self._count_entries()
        self._find_contents()
        self._find_dictionaries()
        self._find_streams()
        self._deal_tiles()

    def of_leaves(self, values: Sequence[int]) -> Ints:
        """For each page, its slice's value."""
        found: Ints = np.array(values, np.int64)[self.owners]
        return found

    def _require(
        self, is_sound: NDArray[np.bool_], problem: str, owners: Ints | None = None
    ) -> None:
        if not holds(is_sound):
            owner = (self.owners if owners is None else owners)[is_sound.argmin()]
            with naming(self._file.path, self.leaves[owner].name):
                require(False, f"its data is damaged: {problem}")

    def _count_entries(self) -> None:
        spans, entries = self._spans, self._headers[headers.ENTRIES]
        sums = np.bincount(self._span, entries * ~self._is_dictionary, spans.shape[1])
        fits = (spans[locate.LEAST_ENTRIES] <= sums) & (sums <= spans[locate.MOST_ENTRIES])
        self._require(fits, "its pages do not hold as many values as it states", self._span_slices)
        self.table["entries"] = entries
        is_first = np.r_[True, (np.diff(self._span) > 0) | self._is_dictionary[:-1]]
        self.table["opening"] = np.where(
            is_first, spans[locate.OPENING][self._span], Opening.EITHER_WAY
        )

    def _find_contents(self) -> None:
        stated = self._headers[headers.ENCODING]
        is_plain = (stated == Encoding.PLAIN) | (stated == Encoding.PLAIN_DICTIONARY)
        self._require(is_plain | ~self._is_dictionary, "a dictionary is not plainly encoded")
        self.encodings = np.where(self._is_dictionary, Encoding.PLAIN, stated)
        physical = self.of_leaves([leaf.physical for leaf in self.leaves])
        contents = _CONTENTS[physical, np.minimum(self.encodings, _CONTENTS.shape[1] - 1)]
        self._require(contents > 0, "a page has an encoding that its type or its chunk cannot have")
        self.table["content"] = contents

    def _find_dictionaries(self) -> None:
        groups = self._spans[locate.GROUP][self._span]
        is_first = np.r_[True, (np.diff(self.owners) != 0) | (np.diff(groups) != 0)]
        self._require(is_first | ~self._is_dictionary, "a dictionary comes after another page")
        firsts = np.flatnonzero(is_first)[is_first.cumsum() - 1]
        has_indices = self.table["content"] == Content.INDICES
        self._require(self._is_dictionary[firsts] | ~has_indices, "a page's dictionary is missing")
        self.table["dictionary"], self.table["leaf"] = firsts, self.owners
        self._has_tiles = ~self._is_dictionary
        for k, piece in enumerate(self.slices):
            if piece.leaf.conversion is Conversion.CODES:
                is_own = self.owners == k
                is_coded = has_indices | self._is_dictionary | ~is_own
                self._require(is_coded, "a page does without the dictionary that its chunk claims")
                self.table["leaf"][is_own & self._is_dictionary] = len(self.leaves)
                self._has_tiles |= is_own
                self.leaves.append(piece.leaf.dictionary_leaf())

    def _find_streams(self) -> None:
        """Version 2 keeps a page's levels before the compressed stream, and version 1 within it."""
        words, table, footer = self._headers, self.table, self._file.footer
        is_v1, is_v2 = (words[headers.TYPE] == x for x in (PageType.DATA, PageType.DATA_V2))
        level_bytes = np.zeros(len(table), np.int64)
        for name, word, highest in (
            ("repetition_bytes", headers.REPETITIONS, [x.layers[-1].depth for x in self.leaves]),
            ("definition_bytes", headers.DEFINITIONS, [x.layers[-1].valid for x in self.leaves]),
        ):
            stated, is_old = words[word], words[word] == Encoding.BIT_PACKED
            is_unused = ~is_v1 | (self.of_leaves(highest) == 0)
            is_known = np.where(is_v2, stated >= 0, (stated == Encoding.RLE) | is_old | is_unused)
            self._require(is_known, "a page's header misstates its levels")
            table[name] = np.where(is_v2, stated, np.where(is_old, OLD_PACKED, PREFIXED))
            level_bytes += stated * is_v2
        self.sources, self.sizes = self.bodies + level_bytes, self.stored_bytes - level_bytes
        decoded = words[headers.DECODED_BYTES] - level_bytes
        self._require(
            (self.sizes >= 0) & (decoded >= 0), "a page's levels are larger than the page"
        )

        chunks = (
            self._spans[locate.GROUP][self._span],
            self.of_leaves([x.number for x in self.leaves]),
        )
        is_packed = (words[headers.IS_COMPRESSED] != 0) | footer.writer.startswith(
            _ALWAYS_COMPRESSES
        )
        codecs = footer.numbers("codec")[chunks] * is_packed
        is_raw = codecs == Codec.UNCOMPRESSED
        is_possible = is_raw | (decoded <= self.sizes * _GROWTH_BY_CODEC[codecs])
        self._require(is_possible, "a page claims more bytes than it could decompress to")
        self.codecs: Ints = codecs * (decoded > 0)
        self.decoded_bytes: Ints = np.where(is_raw, self.sizes, decoded)
        table["data"], table["size"] = self.sources, self.decoded_bytes
        table["levels"] = self.bodies * is_v2

    def _deal_tiles(self) -> None:
        """Each leaf's tiles lie together, in the order of `leaves`."""
        table = self.table
        order = table["leaf"].argsort(kind="stable")
        leaves = table["leaf"][order]
        entries = (self._headers[headers.ENTRIES] * self._has_tiles)[order]
        tiles = -(-entries // TILE)
        edges = leaves.searchsorted(np.arange(len(self.leaves) + 1))
        first_entries, first_tiles = np.r_[0, entries.cumsum()], np.r_[0, tiles.cumsum()]
        table["first_entry"][order] = first_entries[:-1] - first_entries[edges[leaves]]
        table["first_tile"][order], table["tiles"][order] = first_tiles[:-1], tiles
        self.leaf_entries: list[int] = np.diff(first_entries[edges]).tolist()
        self.first_tiles: list[int] = first_tiles[edges].tolist()
