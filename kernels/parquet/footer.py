"""What a Parquet file's footer says of its row groups and their chunks, checked.

PyArrow still gives the schema. Its objects for chunks are never made, because a damaged one throws
a C++ exception that nothing catches, and that ends the process.
"""

from __future__ import annotations

import enum
import functools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tailrace.kernels.columns.types import storage_type
from tailrace.kernels.parquet.thrift import ABSENT, Fields, Parsed
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import require
from tailrace.kernels.storage.source import MAX_METADATA_BYTES, TOO_LARGE

MAX_ROWS = 2**40
_ENDING_BYTES = 8
_GUESSED_BYTES = 1 << 16
_PLAIN_DICTIONARY, _DELTA_BYTE_ARRAY, _RLE_DICTIONARY = 2, 7, 8
_DICTIONARY = (_PLAIN_DICTIONARY, _RLE_DICTIONARY)
_FOR_LEVELS = (3, 4)
_DATA_PAGES = (0, 3)
_CHUNK = (4, 1, 3)
_FIELDS = Fields(
    {
        "group": (4,),
        "rows": (4, 3),
        "chunk": (4, 1),
        "other_file": (4, 1, 1),
        "offset_index_at": (4, 1, 4),
        "offset_index_bytes": (4, 1, 5),
        "chunk_metadata": _CHUNK,
        "physical_type": (*_CHUNK, 1),
        "encoding": (*_CHUNK, 2),
        "codec": (*_CHUNK, 4),
        "values": (*_CHUNK, 5),
        "plain_bytes": (*_CHUNK, 6),
        "stored_bytes": (*_CHUNK, 7),
        "data_at": (*_CHUNK, 9),
        "dictionary_at": (*_CHUNK, 11),
        "statistics": (*_CHUNK, 12),
        "signed_max": (*_CHUNK, 12, 1),
        "signed_min": (*_CHUNK, 12, 2),
        "nulls": (*_CHUNK, 12, 3),
        "max": (*_CHUNK, 12, 5),
        "min": (*_CHUNK, 12, 6),
        "pages": (*_CHUNK, 13),
        "page_type": (*_CHUNK, 13, 1),
        "page_encoding": (*_CHUNK, 13, 2),
        "sizes": (*_CHUNK, 16),
        "text_bytes": (*_CHUNK, 16, 1),
        "writer": (6,),
        "order": (7,),
        "type_order": (7, 1),
        "ieee_order": (7, 2),
    }
)


class Physical(enum.IntEnum):
    """The types in which Parquet stores values."""

    BOOLEAN = 0
    INT32 = 1
    INT64 = 2
    INT96 = 3
    FLOAT = 4
    DOUBLE = 5
    BYTE_ARRAY = 6
    FIXED_LEN_BYTE_ARRAY = 7


class Footer:
    """Its arrays have a row for each row group, and a column for each leaf of the schema.

    Making one raises `Refused`, or an error of PyArrow's, if the file is damaged.
    """

    def __init__(self, stream: pa.NativeFile) -> None:
        self._size = stream.size()
        tail, length = _read_tail(stream, self._size)
        described = pq.ParquetFile(pa.BufferReader(tail))
        self.metadata, self.schema = described.metadata, described.schema_arrow
        self._parsed = Parsed(tail[-_ENDING_BYTES - length : -_ENDING_BYTES], _FIELDS)
        self.rows = self._parsed.numbers("rows", "group")
        # A nested column has several leaves, one after another.
        self.leaf_types = [leaf for kind in self.schema.types for leaf in _leaves(kind)]
        self.first_leaves: Ints = np.cumsum(
            [0, *(len(_leaves(kind)) for kind in self.schema.types)]
        )
        self._shape = len(self.rows), self.metadata.num_columns
        self._check()

    @functools.cached_property
    def writer(self) -> str:
        return self._parsed.text("writer")

    @functools.cached_property
    def physical_types(self) -> Ints:
        """One for each leaf. The schema has the say, as it does when the values are read."""
        leaves = map(self.metadata.schema.column, range(self._shape[1]))
        return np.array([Physical[leaf.physical_type] for leaf in leaves], np.int64)

    @functools.cached_property
    def has_known_order(self) -> NDArray[np.bool_]:
        """For each leaf, whether the file says that `min` and `max` go by its type's own order."""
        is_known = np.zeros(self._shape[1], bool)
        for name in (
            ("type_order", "ieee_order") if self._parsed.count("order") == len(is_known) else ()
        ):
            is_known[self._parsed.owners(name, "order")] = True
        return is_known

    def numbers(self, name: str) -> Ints:
        """One of the chunks' fields, such as "stored_bytes"; ABSENT where it is not stated."""
        return self._parsed.numbers(name, "chunk").reshape(self._shape)

    def bounds(self, name: str, leaves: list[int]) -> list[list[bytes | None]]:
        """For each of those leaves, a field of its statistics in each row group."""
        spans = self._parsed.spans(name, "chunk").reshape(*self._shape, 2)
        return [self._parsed.bytes_at(spans[:, leaf]) for leaf in leaves]

    @functools.cached_property
    def decoded_bytes(self) -> Ints:
        """An estimate. It can be far too low for a chunk that `is_unbounded`."""
        widths = [kind.bit_width / 8 if _is_fixed(kind) else 4 for kind in self.leaf_types]
        stated = self.numbers("text_bytes")
        text = np.where(stated >= 0, stated, self.numbers("plain_bytes")) * self._is_text
        nbytes = self.numbers("values") * np.array(widths) + text
        return np.array(np.clip(nbytes, 0, 2**40), np.int64)

    @functools.cached_property
    def repeats_text(self) -> NDArray[np.bool_]:
        """Whether a chunk stores text once for many rows, so that it can decode to any size."""
        return self._uses((*_DICTIONARY, _DELTA_BYTE_ARRAY)) & self._is_text

    @property
    def is_unbounded(self) -> NDArray[np.bool_]:
        return self.repeats_text & np.equal(self.numbers("text_bytes"), ABSENT)

    @functools.cached_property
    def is_all_dictionary(self) -> NDArray[np.bool_]:
        """Whether a chunk is known to have no data page that does without its dictionary."""
        parsed, has_others = self._parsed, self._uses((*_DICTIONARY, *_FOR_LEVELS), invert=True)
        # That list includes the dictionary page's own encoding. Newer writers tell them apart.
        chunks = parsed.owners("pages", "chunk")
        is_other = np.isin(parsed.numbers("page_type", "pages"), _DATA_PAGES)
        is_other &= ~np.isin(parsed.numbers("page_encoding", "pages"), _DICTIONARY)
        has_others.flat[chunks] = False
        has_others.flat[chunks[is_other]] = True
        return self._uses(_DICTIONARY) & ~has_others

    @property
    def _is_text(self) -> NDArray[np.bool_]:
        return np.array([not _is_fixed(kind) for kind in self.leaf_types], bool)

    def _uses(self, encodings: tuple[int, ...], invert: bool = False) -> NDArray[np.bool_]:
        chunks, used = self._parsed.all_numbers("encoding", "chunk")
        uses = np.zeros(self._shape, bool)
        uses.flat[chunks[np.isin(used, encodings, invert=invert)]] = True
        return uses

    def _check(self) -> None:
        parsed, (groups, leaves) = self._parsed, self._shape
        chunks = np.bincount(parsed.owners("chunk", "group"), minlength=groups)
        is_whole = groups == self.metadata.num_row_groups and leaves == len(self.leaf_types)
        require(is_whole and (chunks == leaves).all(), "its row groups do not match its schema")
        require(
            parsed.spans("other_file", "chunk")[:, 1] <= 0,
            "it is a summary of other files, and has no rows of its own; name their folder",
        )
        is_possible = (self.rows >= 0).all() and self.rows.sum(dtype=float) <= MAX_ROWS
        require(is_possible, f"it claims fewer than 0 or more than {MAX_ROWS:,} rows")
        # A count of rows reads no page, so only this would show a wrong one.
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


def _read_tail(stream: pa.NativeFile, size: int) -> tuple[bytes, int]:
    """The file's last bytes, which hold all of its footer; and the length of that."""
    tail: bytes = stream.read_at(min(size, _GUESSED_BYTES), max(size - _GUESSED_BYTES, 0))
    length = int.from_bytes(tail[-_ENDING_BYTES:-4], "little")
    if tail.endswith(b"PAR1") and len(tail) < length + _ENDING_BYTES <= size:
        require(length <= MAX_METADATA_BYTES, TOO_LARGE)
        tail = stream.read_at(length + _ENDING_BYTES, size - length - _ENDING_BYTES)
    return tail, length


def _leaves(kind: pa.DataType) -> list[pa.DataType]:
    kind = storage_type(kind)
    below = [leaf for k in range(kind.num_fields) for leaf in _leaves(kind.field(k).type)]
    return below or [kind.value_type if pa.types.is_dictionary(kind) else kind]


def _is_fixed(kind: pa.DataType) -> bool:
    return (pa.types.is_primitive(kind) and kind != pa.null()) or isinstance(
        kind, pa.FixedSizeBinaryType
    )
