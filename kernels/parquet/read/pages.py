"""Turning a wave's page headers into the table that kernels read, checking every claim."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.kernels.decode.codecs.streams import TARGET_ALIGNMENT
from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.read import faults, headers, locate
from tailrace.kernels.parquet.read.leaves import Conversion
from tailrace.kernels.parquet.read.locate import LeafSlice, Opening
from tailrace.kernels.parquet.spec import Codec, Encoding, PageType, Physical
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.runtime.jit import compiled, shared_subroutine
from tailrace.kernels.storage.refusals import Refused, naming

TILE = 1024
# Version 1 does not state the size of its levels, so one of these stands in for it.
PREFIXED, OLD_PACKED = -1, -2
# This mirrors `Page` in page.cuh.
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
# A codec's stream cannot decode to more than this many times its size.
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
    """Tabulates the `Content` by physical type and encoding, with 0 for an impossible pair."""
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
# The words of `Pages.notes`. The first five are a codec's `Streams`.
SOURCE, SIZE, TARGET, DECODED_BYTES, FAULTS, CODEC, ENCODING, WIDTH = range(8)
# These index the words that compiled code gets: those added to each span, and those of each leaf.
_ADDRESS, _SLICE, _CODEC = range(locate.WORDS, locate.WORDS + 3)
_PHYSICAL, _WIDTH, _REPETITION, _DEFINITION, _FAULTS, _POOL, _ENTRIES, _TILES = range(8)
_PROBLEMS = (
    "its pages do not hold as many values as it states",
    "a dictionary is not plainly encoded",
    "a page has an encoding that its type or its chunk cannot have",
    "a dictionary comes after another page",
    "a page's dictionary is missing",
    "a page does without the dictionary that its chunk claims",
    "a page's header misstates its levels",
    "a page's levels are larger than the page",
    "a page claims more bytes than it could decompress to",
    faults.FAULTS["TOO_FEW_VALUES"],
)
_MISCOUNTED, _ODD_DICTIONARY, _ODD_ENCODING, _LATE, _NO_DICTIONARY, _UNCODED = range(6)
_ODD_LEVELS, _LONG_LEVELS, _VAST, _TOO_FEW = range(6, 10)
_SOUND = -1
# Compiled code takes plain numbers.
_V1, _V2, _DICTIONARY = map(int, (PageType.DATA, PageType.DATA_V2, PageType.DICTIONARY))
_PLAIN, _PLAIN_DICTIONARY = int(Encoding.PLAIN), int(Encoding.PLAIN_DICTIONARY)
_RLE, _BIT_PACKED = int(Encoding.RLE), int(Encoding.BIT_PACKED)
_BOOLEAN = int(Physical.BOOLEAN)
_INDICES, _EITHER_WAY = int(Content.INDICES), int(Opening.EITHER_WAY)


class Pages:
    """A wave's pages: `table` is for the kernels, and `notes` for the host.

    For a compressed page, `table` has only an offset until `make_room` adds the scratch's address.

    `leaves` has the slices' leaves, and then a leaf for each dictionary that is kept as one.
    """

    def __init__(
        self,
        file: ParquetFile,
        slices: Sequence[LeafSlice],
        addresses: Ints,
        found: Ints,
        fault_words: Sequence[int],
    ) -> None:
        """`addresses` are those of the slices' spans on the device, and `found` their headers."""
        self.slices, self.headers, self.leaves = slices, found, [piece.leaf for piece in slices]
        described = []
        for piece, word in zip(slices, fault_words, strict=True):
            leaf, own = piece.leaf, piece.leaf.layers[-1]
            pool = len(self.leaves) if leaf.conversion is Conversion.CODES else 0
            described.append((leaf.physical, leaf.stored_width, own.depth, own.valid, word, pool))
            self.leaves += [leaf.dictionary_leaf()] if pool else []
        leaves = np.zeros((len(self.leaves) + 1, _TILES + 1), np.int64)
        leaves[: len(slices), :_ENTRIES] = described

        spans = np.concatenate([piece.spans for piece in slices])
        owners = np.repeat(np.arange(len(slices)), [len(piece.spans) for piece in slices])
        numbers = np.array([piece.leaf.number for piece in slices])[owners]
        codecs = file.footer.numbers("codec")[spans[:, locate.GROUP], numbers]
        spans = np.column_stack([spans, addresses, owners, codecs])

        self.table, self.notes = np.empty(len(found), PAGE), np.empty((8, len(found)), np.int64)
        is_all_packed = file.footer.writer.startswith(_ALWAYS_COMPRESSES)
        outcome = np.zeros(2, np.int64)
        problem = _tabulate(found, spans, leaves, is_all_packed, self.table, self.notes, outcome)
        owner, self.scratch_bytes = outcome.tolist()
        if problem != _SOUND:
            with naming(file.path, self.leaves[owner].name):
                raise Refused(f"its data is damaged: {_PROBLEMS[problem]}")
        self.leaf_entries: list[int] = leaves[:-1, _ENTRIES].tolist()
        self.first_tiles: list[int] = leaves[:, _TILES].tolist()


@compiled()
def _tabulate(
    found: Ints,
    spans: Ints,
    leaves: Ints,
    is_all_packed: bool,
    table: NDArray[np.void],
    notes: Ints,
    outcome: Ints,
) -> int:
    """Fills `table` and `notes`, and returns the first problem or _SOUND.

    `outcome` gets the slice that has the problem, and the bytes of scratch.
    """
    k, dictionary, first, slice_number, group = 0, -1, 0, -1, -1
    for number in range(len(spans)):
        span, entries = spans[number], 0
        if span[_SLICE] != slice_number or span[locate.GROUP] != group:
            dictionary, first, slice_number, group = -1, k, span[_SLICE], span[locate.GROUP]
        leaf, outcome[0] = leaves[slice_number], slice_number
        while k < len(found) and found[k, headers.SPAN] == number:
            header, page = found[k], table[k]
            is_dictionary = header[headers.TYPE] == _DICTIONARY
            if is_dictionary and k != first:
                return _LATE
            dictionary = k if is_dictionary else dictionary
            problem = _find_content(header, leaf, dictionary, page, notes, k)
            if problem == _SOUND:
                problem = _find_stream(header, span, leaf, is_all_packed, page, notes, k)
            if problem != _SOUND:
                return problem
            if notes[CODEC, k]:
                page["data"] = notes[TARGET, k] = outcome[1]
                outcome[1] += notes[DECODED_BYTES, k] + TARGET_ALIGNMENT - 1 & -TARGET_ALIGNMENT

            # A dictionary page has tiles only if it is kept, and then belongs to the extra leaf
            # `_POOL`.
            has_tiles = not is_dictionary or leaf[_POOL] > 0
            page["leaf"] = leaf[_POOL] if is_dictionary and has_tiles else slice_number
            own, count = leaves[page["leaf"]], header[headers.ENTRIES] if has_tiles else 0
            page["entries"], page["tiles"] = header[headers.ENTRIES], (count + TILE - 1) // TILE
            page["first_entry"], page["first_tile"] = own[_ENTRIES], own[_TILES]
            page["opening"] = _EITHER_WAY if entries else span[locate.OPENING]
            own[_ENTRIES] += count
            own[_TILES] += page["tiles"]
            entries, k = entries + (0 if is_dictionary else count), k + 1
        if not span[locate.LEAST_ENTRIES] <= entries <= span[locate.MOST_ENTRIES]:
            return _MISCOUNTED
    tiles = 0
    for number in range(len(leaves)):
        leaves[number, _TILES], tiles = tiles, tiles + leaves[number, _TILES]
    for k in range(len(table)):
        table[k]["first_tile"] += leaves[table[k]["leaf"], _TILES]
    return _SOUND


@shared_subroutine
def _find_content(header: Ints, leaf: Ints, dictionary: int, page: Any, notes: Ints, k: int) -> int:
    encoding = header[headers.ENCODING]
    if dictionary == k:
        if encoding != _PLAIN and encoding != _PLAIN_DICTIONARY:
            return _ODD_DICTIONARY
        encoding = _PLAIN
    content = _CONTENTS[leaf[_PHYSICAL], encoding] if encoding < _CONTENTS.shape[1] else 0
    if not content:
        return _ODD_ENCODING
    if content == _INDICES and dictionary < 0:
        return _NO_DICTIONARY
    if leaf[_POOL] and content != _INDICES and dictionary != k:
        return _UNCODED
    page["content"], page["dictionary"] = content, dictionary
    notes[ENCODING, k], notes[WIDTH, k], notes[FAULTS, k] = encoding, leaf[_WIDTH], leaf[_FAULTS]
    return _SOUND


@shared_subroutine
def _level_bytes(header: Ints, stated: int, highest: int) -> int:
    """Returns the levels' bytes, PREFIXED or OLD_PACKED; or MISSING for an impossible claim."""
    if header[headers.TYPE] == _V2:
        return stated if stated >= 0 else headers.MISSING
    if header[headers.TYPE] != _V1 or not highest or stated == _RLE:
        return PREFIXED
    return OLD_PACKED if stated == _BIT_PACKED else headers.MISSING


@shared_subroutine
def _find_stream(
    header: Ints, span: Ints, leaf: Ints, is_all_packed: bool, page: Any, notes: Ints, k: int
) -> int:
    """Version 2 keeps a page's levels before the compressed stream, and version 1 within it."""
    repetitions = _level_bytes(header, header[headers.REPETITIONS], leaf[_REPETITION])
    definitions = _level_bytes(header, header[headers.DEFINITIONS], leaf[_DEFINITION])
    if repetitions == headers.MISSING or definitions == headers.MISSING:
        return _ODD_LEVELS
    is_v2 = header[headers.TYPE] == _V2
    apart = repetitions + definitions if is_v2 else 0
    size, decoded = header[headers.STORED_BYTES] - apart, header[headers.DECODED_BYTES] - apart
    if size < 0 or decoded < 0:
        return _LONG_LEVELS
    codec = span[_CODEC] if is_all_packed or header[headers.IS_COMPRESSED] else 0
    if not codec:
        decoded = size
    elif not 0 < codec < len(_GROWTH_BY_CODEC) or decoded > size * _GROWTH_BY_CODEC[codec]:
        return _VAST
    is_dense = header[headers.TYPE] == _DICTIONARY or not leaf[_DEFINITION]
    least_bits = 8 * leaf[_WIDTH] or (1 if leaf[_PHYSICAL] == _BOOLEAN else 32)
    if (
        is_dense
        and notes[ENCODING, k] == _PLAIN
        and header[headers.ENTRIES] > 8 * decoded // least_bits
    ):
        return _TOO_FEW
    body = span[_ADDRESS] + header[headers.BODY_AT] - span[locate.OFFSET]
    page["data"], page["size"], page["levels"] = body + apart, decoded, body if is_v2 else 0
    page["repetition_bytes"], page["definition_bytes"] = repetitions, definitions
    notes[SOURCE, k], notes[SIZE, k], notes[DECODED_BYTES, k] = body + apart, size, decoded
    notes[CODEC, k] = codec if decoded else 0
    return _SOUND
