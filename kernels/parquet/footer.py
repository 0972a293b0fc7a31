"""What a Parquet file's footer says of its row groups and their chunks, checked.

PyArrow gives the schema, from a copy of the footer without the row groups, which are nearly all of
it. Its objects for chunks are never made, because a damaged one throws a C++ exception that nothing
catches, and that ends the process.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tailrace.kernels.columns.conform import plain_schema
from tailrace.kernels.columns.types import storage_type
from tailrace.kernels.parquet import int96
from tailrace.kernels.parquet.spec import MAGIC, Encoding, PageType, Physical
from tailrace.kernels.parquet.thrift import ABSENT, LONG_LIST, Field, Fields, Parsed, Wire
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.storage.source import ByteSource

MAX_ROWS = 2**40
_ENCRYPTED = "it is encrypted, and Tailrace does not decrypt Parquet"
_MISCOUNTED = "its footer is damaged: a histogram of levels does not fit the schema"
_ENCRYPTED_MAGIC = b"PARE"
ENDING_BYTES = 8
# This much of a remote file's end is fetched at once, which usually covers the whole footer.
_GUESSED_BYTES = 1 << 16
_DICTIONARY = (Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY)
_FOR_LEVELS = (Encoding.RLE, Encoding.BIT_PACKED)
_CHUNK = (4, 1, 3)
FIELDS = Fields(
    {
        "schema": Field((2,), Wire.LIST),
        "group": Field((4,), Wire.STRUCT, is_list=True),
        "rows": Field((4, 3)),
        "chunk": Field((4, 1), Wire.STRUCT, is_list=True),
        "other_file": Field((4, 1, 1), Wire.BINARY),
        "offset_index_at": Field((4, 1, 4)),
        "offset_index_bytes": Field((4, 1, 5)),
        "column_index_at": Field((4, 1, 6)),
        "column_index_bytes": Field((4, 1, 7)),
        "encryption": Field((4, 1, 8), Wire.STRUCT),
        "chunk_metadata": Field(_CHUNK, Wire.STRUCT),
        "physical_type": Field((*_CHUNK, 1)),
        "encoding": Field((*_CHUNK, 2), is_list=True),
        "codec": Field((*_CHUNK, 4)),
        "values": Field((*_CHUNK, 5)),
        "plain_bytes": Field((*_CHUNK, 6)),
        "stored_bytes": Field((*_CHUNK, 7)),
        "data_at": Field((*_CHUNK, 9)),
        "dictionary_at": Field((*_CHUNK, 11)),
        "statistics": Field((*_CHUNK, 12), Wire.STRUCT),
        "signed_max": Field((*_CHUNK, 12, 1), Wire.BINARY),
        "signed_min": Field((*_CHUNK, 12, 2), Wire.BINARY),
        "nulls": Field((*_CHUNK, 12, 3)),
        "max": Field((*_CHUNK, 12, 5), Wire.BINARY),
        "min": Field((*_CHUNK, 12, 6), Wire.BINARY),
        "pages": Field((*_CHUNK, 13), Wire.STRUCT, is_list=True),
        "page_type": Field((*_CHUNK, 13, 1)),
        "page_encoding": Field((*_CHUNK, 13, 2)),
        "sizes": Field((*_CHUNK, 16), Wire.STRUCT),
        "text_bytes": Field((*_CHUNK, 16, 1)),
        "repetition_counts": Field((*_CHUNK, 16, 2), Wire.LIST),
        "definition_counts": Field((*_CHUNK, 16, 3), Wire.LIST),
        "notes": Field((5,), Wire.LIST),
        "writer": Field((6,), Wire.BINARY),
        "order": Field((7,), Wire.STRUCT, is_list=True),
        "type_order": Field((7, 1), Wire.STRUCT),
        "ieee_order": Field((7, 2), Wire.STRUCT),
    }
)


class Footer:
    """A parsed footer, as arrays with a row for each row group and a column for each leaf.

    A leaf is a flat column, perhaps inside a nested one, and a chunk is one leaf in one row group.
    Parsing raises `Refused`, or an error of PyArrow's, if the file is damaged. What a footer
    states never changes, so threads and reads may share it.
    """

    def __init__(self, data: bytes, file_bytes: int) -> None:
        self._describe(Parsed(data, FIELDS), file_bytes, len(data))

    def _describe(self, parsed: Parsed, file_bytes: Ints | int, end: int) -> None:
        """Checks a parse and fills the attributes.

        If it covers several footers, the first gives the schema, and `end` is where that one ends.
        """
        self._size, self._parsed, self._end = file_bytes, parsed, end
        self._numbers: dict[str, Ints] = {}
        described = pq.ParquetFile(self._with_groups([]))
        # This metadata has no row groups.
        self.metadata, self.schema = described.metadata, described.schema_arrow
        self.plain_schema = plain_schema(self.schema)
        self.rows = self._parsed.numbers("rows")
        # A nested column has several leaves, one after another.
        leaves = list(map(_leaves, self.schema.types))
        self.leaf_types = [leaf for own in leaves for leaf in own]
        self.first_leaves: Ints = np.cumsum([0, *map(len, leaves)])
        self._shape = len(self.rows), self.metadata.num_columns
        self._check()
        # Each row group's first row, then the total.
        self.edges: Ints = np.append(0, self.rows.cumsum())

    @property
    def data(self) -> bytes:
        """The footer as it is stored."""
        return self._parsed.data

    def metadata_of(self, groups: Sequence[int], int96_as_bytes: bool = False) -> pq.FileMetaData:
        """Returns what PyArrow needs to read those row groups, which it numbers from 0."""
        reader = pq.ParquetReader()
        reader.open(self._with_groups(groups, int96_as_bytes))
        return reader.metadata

    def schema_in(self, int96_unit: str) -> pa.Schema:
        """Returns the schema with timestamps of the old INT96 type in that unit."""
        empty = self._with_groups([])
        return pq.ParquetFile(empty, coerce_int96_timestamp_unit=int96_unit).schema_arrow

    def leaves_of(self, columns: Sequence[int]) -> Ints:
        """Returns the numbers of those columns' leaves, in the file's order."""
        is_wanted = np.zeros(len(self.schema), bool)
        is_wanted[list(columns)] = True
        return np.flatnonzero(is_wanted.repeat(np.diff(self.first_leaves)))

    @functools.cached_property
    def writer(self) -> str:
        at, length = (span[0] for span in self._parsed.spans("writer"))
        return self.data[at : at + max(length, 0)].decode(errors="replace")

    @functools.cached_property
    def physical_types(self) -> Ints:
        """Each leaf's physical type. It is taken from the schema, which decoding follows too."""
        leaves = map(self.metadata.schema.column, range(self._shape[1]))
        return np.array([Physical[leaf.physical_type] for leaf in leaves], np.int64)

    @functools.cached_property
    def has_known_order(self) -> NDArray[np.bool_]:
        """For each leaf, whether the file says that `min` and `max` go by its type's own order."""
        stated = np.maximum(*(self._parsed.spans(name)[0] for name in ("type_order", "ieee_order")))
        stated = stated[self._parsed.owners("order") == 0]
        return stated >= 0 if len(stated) == self._shape[1] else np.zeros(self._shape[1], bool)

    def numbers(self, name: str) -> Ints:
        """Returns a field of every chunk, such as "stored_bytes", or ABSENT where it is not set."""
        if name not in self._numbers:
            found = self._parsed.numbers(name).reshape(self._shape)
            found.flags.writeable = False
            self._numbers[name] = found
        return self._numbers[name]

    @functools.cached_property
    def chunk_starts(self) -> Ints:
        """Each chunk's offset in the file: that of its dictionary page, or else of its data."""
        data, dictionary = self.numbers("data_at"), self.numbers("dictionary_at")
        return np.where((dictionary > 0) & (dictionary < data), dictionary, data)

    @functools.cached_property
    def codecs(self) -> list[int]:
        """The codecs that any chunk has, ascending."""
        found: list[int] = np.unique(self.numbers("codec")).tolist()
        return found

    def uses(self, encodings: Collection[int], invert: bool = False) -> NDArray[np.bool_]:
        """Whether each chunk lists one of the encodings or, with `invert`, any other one."""
        uses = np.zeros(self._shape, bool)
        if not any((listed in encodings) != invert for listed in self._listed_encodings):
            return uses
        is_meant = _is_among(self._parsed.numbers("encoding"), encodings) ^ invert
        uses.reshape(-1)[self._parsed.owners("encoding")[is_meant]] = True
        return uses

    @functools.cached_property
    def decoded_bytes(self) -> Ints:
        """An estimate of each chunk's decoded size, which can be far too low if `is_unbounded`."""
        widths = [kind.bit_width / 8 if _is_fixed(kind) else 4 for kind in self.leaf_types]
        stated = self.numbers("text_bytes")
        text = np.where(stated >= 0, stated, self.numbers("plain_bytes")) * self._is_text
        nbytes = self.numbers("values") * np.array(widths) + text
        return np.array(np.clip(nbytes, 0, 2**40), np.int64)

    @functools.cached_property
    def repeats_text(self) -> NDArray[np.bool_]:
        """Whether a chunk stores text once for many rows, so that it can decode to any size."""
        return self.uses((*_DICTIONARY, Encoding.DELTA_BYTE_ARRAY)) & self._is_text

    @property
    def is_unbounded(self) -> NDArray[np.bool_]:
        return self.repeats_text & np.equal(self.numbers("text_bytes"), ABSENT)

    @functools.cached_property
    def is_all_dictionary(self) -> NDArray[np.bool_]:
        """Whether a chunk is known to have no data page that does without its dictionary."""
        parsed, has_others = self._parsed, self.uses((*_DICTIONARY, *_FOR_LEVELS), invert=True)
        # The chunk's list includes the dictionary page's own encoding. Newer writers also list
        # encodings by type of page, which tells the two apart.
        chunks = parsed.owners("pages")
        is_other = _is_among(parsed.numbers("page_type"), (PageType.DATA, PageType.DATA_V2))
        is_other &= ~_is_among(parsed.numbers("page_encoding"), _DICTIONARY)
        has_others.flat[chunks] = False
        has_others.flat[chunks[is_other]] = True
        return self.uses(_DICTIONARY) & ~has_others

    def unreadable(self) -> dict[int, str]:
        """Maps the position of each column that no decoder may be given to the reason."""
        is_encrypted = (self.numbers("encryption") != ABSENT).any(axis=0)
        causes = dict.fromkeys(np.flatnonzero(self._miscounts_levels()).tolist(), _MISCOUNTED)
        causes |= dict.fromkeys(np.flatnonzero(is_encrypted).tolist(), _ENCRYPTED)
        places = self.first_leaves.searchsorted([*causes], "right") - 1
        return dict(zip(places.tolist(), causes.values(), strict=True))

    def _miscounts_levels(self) -> NDArray[np.bool_]:
        """For each leaf, whether a chunk's histogram of levels disagrees with the schema."""
        is_wrong = np.zeros(self._shape[1], bool)
        for kind in ("repetition", "definition") if (self.numbers("sizes") >= 0).any() else ():
            leaves = map(self.metadata.schema.column, range(self._shape[1]))
            levels = np.array([getattr(leaf, f"max_{kind}_level") + 1 for leaf in leaves])
            counted = self._parsed.list_lengths(f"{kind}_counts").reshape(self._shape)
            is_wrong |= ((counted > 0) & (counted != levels.clip(max=LONG_LIST))).any(axis=0)
        return is_wrong

    @functools.cached_property
    def _listed_encodings(self) -> list[int]:
        """The encodings that any chunk lists. All unknown ones count as a single number."""
        listed = np.minimum(self._parsed.numbers("encoding").view(np.uint64), max(Encoding) + 1)
        found: list[int] = np.flatnonzero(np.bincount(listed.view(np.int64))).tolist()
        return found

    @property
    def _is_text(self) -> NDArray[np.bool_]:
        return np.array([not _is_fixed(kind) for kind in self.leaf_types], bool)

    def _with_groups(self, groups: Sequence[int], int96_as_bytes: bool = False) -> pa.NativeFile:
        """Returns the end of a file whose footer has only those row groups."""
        data, (starts, lengths) = self.data, self._parsed.spans("group")
        at, length = (span[0] for span in self._parsed.spans("group", whole_list=True))
        require(at >= 0, "its footer is damaged")
        # A list's header may give its length in a varint, and that may be longer than it need be.
        count = bytes(len(groups) >> 7 * k & 127 | 128 * (k < 4) for k in range(5))
        kept = (data[starts[k] : starts[k] + lengths[k]] for k in groups)
        footer = b"".join(
            [data[:at], bytes([0xF0 | Wire.STRUCT]), count, *kept, data[at + length : self._end]]
        )
        footer = int96.footer_with_bytes(footer) if int96_as_bytes else footer
        return _as_file(footer)

    def _check(self) -> None:
        parsed, (groups, leaves) = self._parsed, self._shape
        chunks = np.bincount(parsed.owners("chunk"), minlength=groups)
        is_whole = self.metadata.num_row_groups == 0 and leaves == len(self.leaf_types)
        require(is_whole and (chunks == leaves).all(), "its row groups do not match its schema")
        require(
            parsed.spans("other_file")[1] <= 0,
            "it is a summary of other files, and has no rows of its own; name their folder",
        )
        is_possible = (self.rows >= 0).all() and self.rows.sum(dtype=float) <= MAX_ROWS
        require(is_possible, f"it claims fewer than 0 or more than {MAX_ROWS:,} rows")
        # Counting rows reads no page, so this is the only check that would catch a wrong count.
        is_flat = np.repeat(
            [not k.num_fields for k in map(storage_type, self.schema.types)],
            np.diff(self.first_leaves),
        )
        values, rows = self.numbers("values"), self.rows[:, None]
        is_alike = np.where(is_flat, values == rows, values >= rows)
        require(is_alike, "its row groups and their columns disagree about the number of rows")
        stored = self.numbers("stored_bytes")
        require(
            (stored >= 0) & (stored <= self._size), "a column claims more bytes than the file has"
        )
        for name in ("physical_type", "codec", "data_at"):
            require(self.numbers(name) != ABSENT, "a column's metadata is incomplete")


def read_footer(source: ByteSource) -> bytes:
    end = source.size - ENDING_BYTES
    require(end >= len(MAGIC), f"it has {source.size} bytes, too few for a Parquet file")
    source.prefetch(np.array([max(source.size - _GUESSED_BYTES, 0)]), np.array([_GUESSED_BYTES]))
    ending = source.read(end, ENDING_BYTES)
    require(not ending.endswith(_ENCRYPTED_MAGIC), _ENCRYPTED)
    require(ending.endswith(MAGIC), "magic bytes not found at its end; is it cut short?")
    length = int.from_bytes(ending[:4], "little")
    require(length <= end, "its footer claims more bytes than the file has")
    return source.read(end - length, length)


def schema_of(footer: bytes) -> pa.Schema:
    """Returns the schema of a footer that a `Footer` has already checked."""
    return pq.ParquetFile(_as_file(footer)).schema_arrow


def _as_file(footer: bytes) -> pa.NativeFile:
    return pa.BufferReader(footer + len(footer).to_bytes(4, "little") + MAGIC)


def _is_among(values: Ints, choices: Collection[int]) -> NDArray[np.bool_]:
    """Works like `np.isin`, but is many times quicker for a few choices."""
    return np.asarray(np.equal.outer(np.array(list(choices), np.int64), values).any(axis=0))


def _leaves(kind: pa.DataType) -> list[pa.DataType]:
    kind = storage_type(kind)
    below = [leaf for k in range(kind.num_fields) for leaf in _leaves(kind.field(k).type)]
    return below or [kind.value_type if pa.types.is_dictionary(kind) else kind]


def _is_fixed(kind: pa.DataType) -> bool:
    return (pa.types.is_primitive(kind) and kind != pa.null()) or isinstance(
        kind, pa.FixedSizeBinaryType
    )
