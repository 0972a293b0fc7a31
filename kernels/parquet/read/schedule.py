"""The waves of a read: which leaves go together, and where a large one is cut into slices."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.columns.concat import Items
from tailrace.kernels.columns.offsets import MAX_SMALL_OFFSET
from tailrace.kernels.columns.ranges import part_of
from tailrace.kernels.decode.waves import Purpose, Wave
from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.footer import Footer
from tailrace.kernels.parquet.read import locate
from tailrace.kernels.parquet.read.leaves import Conversion, Leaf
from tailrace.kernels.parquet.read.locate import LeafSlice, Locator, RowSet
from tailrace.kernels.parquet.spec import Codec, Encoding, Physical
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import naming

# Each wave has a fixed cost on the host, and the last one is decoded while the bus is idle. So a
# wave of several leaves takes half of the stored bytes that are left, within these bounds.
WAVE_BYTES, LARGEST_WAVE_BYTES = 160 << 20, 320 << 20
# A wave's stored bytes and scratch space may take this much, not counting its finished columns.
WORKING_BYTES = 1152 << 20
# This limit also counts the stored bytes of the later waves that are being uploaded.
BYTES_AT_ONCE = 1472 << 20
# A larger leaf is cut into slices that each take at most this much, with their decoded copy.
SLICE_BYTES = 960 << 20
# A chunk whose rows must be counted before it is cut is read twice, so it may be this large.
UNCUT_BYTES = 832 << 20
_REWRITTEN = (Encoding.DELTA_BINARY_PACKED, Encoding.DELTA_BYTE_ARRAY, Encoding.BYTE_STREAM_SPLIT)
# Stated sizes that are more than this many times the stored ones are measured before they are used.
_PLAUSIBLE_GROWTH = 64
_MOST_BYTES = 2**40
_sizes: WeakKeyDictionary[Footer, tuple[Ints, Ints, Ints]] = WeakKeyDictionary()


class Schedule:
    """Deals leaves into waves by the footer's sizes. Wrong sizes cost only time or memory."""

    def __init__(self, file: ParquetFile, locator: Locator) -> None:
        self._file, self._locator = file, locator
        if (footer := file.footer) not in _sizes:
            _sizes[footer] = _sizes_of(footer)
        self._plain, self._values, self._working = _sizes[footer]
        self.stated_items: dict[int, Items] = {}

    def waves(self, leaves: Sequence[Leaf], wanted: RowSet) -> Iterator[Wave[LeafSlice]]:
        """Yields the waves. Text and lists go first, since the host must wait for their sizes.

        The leaves that decode to the most follow, so that the last bytes to arrive leave little to
        do.
        """
        chunks, shares = wanted.chunks(leaves), wanted.wanted / wanted.group_rows
        stored, working, decoded = (
            (shares @ sizes[chunks]).tolist()
            for sizes in (
                self._file.footer.numbers("stored_bytes"),
                self._working,
                self._file.footer.decoded_bytes,
            )
        )
        ranks = [
            (0, -size) if leaf.is_repeated or leaf.conversion is Conversion.TEXT else (1, -grown)
            for leaf, size, grown in zip(leaves, stored, decoded, strict=True)
        ]
        together: list[LeafSlice] = []
        filled, used, left = 0.0, 0.0, sum(stored)
        for k in sorted(range(len(leaves)), key=lambda k: (ranks[k], -stored[k])):
            with naming(self._file.path, leaves[k].name):
                slices = [self._locator.locate(k, leaves[k], wanted)]
                size, grown = working[k], decoded[k]
                if wanted.partial:  # whole pages are decoded, and then the wanted rows are copied
                    held, spelt = self._located_sizes(slices[0])
                    size, grown = float(held.sum() + spelt.sum()), 0
                if size > WORKING_BYTES:
                    slices = [self._locator.locate(k, leaves[k], x) for x in self._cut(slices[0])]
            nbytes = sum(piece.nbytes for piece in slices)
            scratch = max(size + grown * (len(slices) > 1) - nbytes, 0)
            slices = [x._replace(scratch_bytes=int(scratch / len(slices))) for x in slices]
            room = min(max((filled + left) / 2, WAVE_BYTES), LARGEST_WAVE_BYTES)
            left -= stored[k]
            is_full = filled + nbytes > room or used + size > WORKING_BYTES
            if together and (is_full or len(slices) > 1):
                yield _wave(together)
                together, filled, used = [], 0, 0
            if len(slices) == 1:
                together += slices
                filled, used = filled + nbytes, used + size
                continue
            if (items := self._most_items(leaves[k], wanted, stored[k])) is None:
                yield from (Wave([piece], Purpose.MEASURE) for piece in slices)
            else:
                self.stated_items[k] = items
            yield from (Wave([piece], Purpose.JOIN) for piece in slices)
        if together:
            yield _wave(together)

    def _located_sizes(self, whole: LeafSlice) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Estimates, by row group, the located pages' working memory and their decoded size."""
        footer, chunks = self._file.footer, (whole.wanted.groups, whole.leaf.number)
        groups = whole.wanted.groups.searchsorted(whole.spans[:, locate.GROUP])
        nbytes, rows = (
            np.bincount(groups, whole.spans[:, x]) for x in (locate.LENGTH, locate.ROWS)
        )
        by_bytes = nbytes / np.maximum(footer.numbers("stored_bytes")[chunks], 1)
        by_rows = rows / whole.wanted.group_rows
        return self._working[chunks] * by_bytes, footer.decoded_bytes[chunks] * by_rows

    def _cut(self, whole: LeafSlice) -> list[RowSet]:
        """Cuts a leaf's rows into slices, between row groups or between a large one's pages."""
        footer, leaf, wanted = self._file.footer, whole.leaf, whole.wanted
        starts, weights = wanted.first_rows, np.add(*self._located_sizes(whole))
        for k in np.flatnonzero(weights > SLICE_BYTES)[::-1].tolist():
            place = int(wanted.groups[k]), leaf.number
            if pages := self._locator.page_rows(leaf, place[0], UNCUT_BYTES):
                size = self._working[place] + footer.decoded_bytes[place]
                own = np.diff(pages.offsets) * (size / np.ptp(pages.offsets))
                starts = np.r_[starts[:k], starts[k] + pages.first_rows[:-1], starts[k + 1 :]]
                weights = np.r_[weights[:k], own, weights[k + 1 :]]
        edges = np.append(starts, wanted.first_rows[-1] + wanted.group_rows[-1])
        positions = wanted.before(edges)
        is_needed = np.diff(positions) > 0
        through = np.cumsum(weights * is_needed)
        count = min(int(through[-1] // SLICE_BYTES) + 1, len(through))
        cuts = positions[through.searchsorted(np.linspace(0, through[-1], count + 1)[1:-1]) + 1]
        ends = itertools.pairwise(sorted({0, *cuts.tolist(), wanted.count}))
        return [RowSet(part_of(wanted.ranges, *pair), footer.edges) for pair in ends]

    def _most_items(self, leaf: Leaf, wanted: RowSet, stored: float) -> Items | None:
        """Returns bounds on a leaf's list items and text if the footer gives close ones."""
        footer, chunks = self._file.footer, (wanted.groups, leaf.number)
        bounds: dict[tuple[int, ...], Ints] = {}
        for k, layer in enumerate(leaf.layers):
            if layer.is_list and layer.list_size is None:
                if layer.depth + 1 < leaf.layers[-1].depth:
                    return None
                bounds[(0,) * k] = self._values[chunks]
        if leaf.conversion is Conversion.TEXT:
            if footer.is_unbounded[chunks].any():
                return None
            stated, nulls = footer.numbers("text_bytes")[chunks], footer.numbers("nulls")[chunks]
            has_lengths = (nulls >= 0) & ~footer.uses([Encoding.DELTA_LENGTH_BYTE_ARRAY])[chunks]
            has_lengths &= not leaf.is_repeated  # writers count nulls within lists in several ways
            lengths = 4 * np.maximum(self._values[chunks] - nulls, 0) * has_lengths
            rest = np.maximum(self._plain[chunks] - lengths, 0)
            bounds[(0,) * (len(leaf.layers) - 1)] = np.where(stated >= 0, stated, rest)
        shares = np.minimum(1.1 * wanted.wanted / wanted.group_rows, 1)
        items = Counter({path: int(shares @ sizes) for path, sizes in bounds.items()})
        # Too high a bound could also give 64-bit offsets where 32 are enough.
        is_doubtful = any(
            count > _PLAUSIBLE_GROWTH * stored or 1 < count / MAX_SMALL_OFFSET < 1.25
            for count in items.values()
        )
        return None if is_doubtful else items


def has_room(started: Sequence[Wave[LeafSlice]]) -> bool:
    """Whether the last of these waves fits in memory beside the others. A lone wave does."""
    scratch = max(sum(piece.scratch_bytes for piece in wave.slices) for wave in started)
    return len(started) == 1 or scratch + sum(wave.nbytes for wave in started) <= BYTES_AT_ONCE


def _sizes_of(footer: Footer) -> tuple[Ints, Ints, Ints]:
    """Each chunk's bytes once decompressed, its values, and the memory that decoding it takes."""
    stored, codecs = footer.numbers("stored_bytes"), footer.numbers("codec")
    plain = np.clip(footer.numbers("plain_bytes"), 0, _MOST_BYTES)
    values = np.minimum(footer.numbers("values"), _MOST_BYTES)
    has_starts = (footer.physical_types == Physical.BYTE_ARRAY) & ~footer.is_all_dictionary
    working = stored + values // 16 + 4 * values * has_starts
    working += plain * (codecs != Codec.UNCOMPRESSED)
    # Zstandard's sequences take about as much room as they spare.
    spared = np.maximum(plain - stored, 0)
    working += (spared + spared // 4) * (codecs == Codec.ZSTD)
    working += footer.decoded_bytes * footer.uses(_REWRITTEN)
    return plain, values, working


def _wave(slices: Sequence[LeafSlice]) -> Wave[LeafSlice]:
    """Makes a wave with its text last, since text's own kernels take the last tiles."""
    return Wave(sorted(slices, key=lambda piece: piece.leaf.conversion is Conversion.TEXT))
