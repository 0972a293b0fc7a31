"""An open Vortex file: its tail, its columns and its statistics."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.names import Names
from tailrace.kernels.decode.dtypes import DType, Kind
from tailrace.kernels.errors import FileError
from tailrace.kernels.runtime.device import Ints
from tailrace.kernels.storage.refusals import Refused, naming, require
from tailrace.kernels.storage.remote import RemoteSource
from tailrace.kernels.storage.source import ByteSource
from tailrace.kernels.storage.urls import full_path, is_url, without_secrets
from tailrace.kernels.vortex.container import trees
from tailrace.kernels.vortex.container.chunk_tables import ChunkIndex
from tailrace.kernels.vortex.container.contents import contents_of
from tailrace.kernels.vortex.container.flatbuffer import FlatTable

ROOT_COLUMN = "root"  # the one column of a file whose root is not a struct

MAGIC, VERSION = b"VTXF", 1
ENDING_BYTES = 8  # a file ends with its version, the size of its postscript, and MAGIC
# One read of this many bytes gets all the metadata of a file with a few hundred chunks.
_TAIL_BYTES = 1 << 15


class FileColumn(NamedTuple):
    """A top-level column of a file."""

    name: str
    dtype: DType
    path: tuple[int, ...]  # the struct fields that lead to it from the root


class _IdNames(dict[int, str | None]):
    """The footer's array ids by number. Each is read on demand, since a file uses few of them."""

    def __init__(self, footer: FlatTable) -> None:
        self._footer, self._count = footer, footer.count(0)

    def __missing__(self, number: int) -> str | None:
        is_listed = number < self._count
        name = self[number] = self._footer.item(0, number).string(0) if is_listed else None
        return name


class VortexFile:
    """An open file whose tail has been read and checked. Use it in a `with` block."""

    def __init__(
        self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> None:
        given = full_path(path)
        self.path = without_secrets(given)
        with naming(self.path):
            self.source = (
                RemoteSource(given, storage_options) if is_url(given) else ByteSource(given)
            )
            try:
                self._read_tail()
            except BaseException:
                self.source.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()

    @functools.cached_property
    def columns(self) -> list[FileColumn]:
        return list(_columns(self.dtype))

    @functools.cached_property
    def array_ids(self) -> tuple[str, ...]:
        return _array_ids(self.footer_bytes)

    @functools.cached_property
    def id_names(self) -> Mapping[int, str | None]:
        """The array id that each number stands for, or None if the footer lists none for it."""
        return _IdNames(self._footer)

    @property
    def chunk_index(self) -> ChunkIndex:
        return self._contents.chunk_index

    @property
    def has_chunks(self) -> bool:
        """Whether any column is stored in more than one piece."""
        chunked = [k for k, name in enumerate(self.layout_ids) if name == "vortex.chunked"]
        parents = self.layouts[self.layouts[:, trees.CHILD_COUNT] > 1, trees.ID]
        return any((parents == k).any() for k in chunked)

    def select(self, names: Sequence[str] | None = None) -> list[FileColumn]:
        """The named columns in the order given, or all of them, if their types can be read."""
        columns = self.columns
        if names is not None:
            known = Names([column.name for column in columns])
            columns = [columns[known.index(name, self.path)] for name in names]
        for column in columns:
            if not column.dtype.is_readable:
                raise FileError(
                    f"{self.path}, column {column.name!r}: its type (a variant, a union or a newer "
                    "one) is unknown to Tailrace; leave it out with `columns`"
                )
        return columns

    def fields(self, columns: Sequence[FileColumn]) -> list[pa.Field]:
        """The columns' Arrow fields. If the root is nullable, so is every column."""
        nullable_root = self.dtype.nullable
        return [_field(column, nullable_root) for column in columns]

    def stored_bytes(self, segments: Sequence[Ints]) -> int:
        """The size of these segments in the file. One that is listed twice is counted once."""
        is_used = np.zeros(len(self.segment_lengths), bool)
        for some in segments:
            is_used[some] = True
        return int(self.segment_lengths[is_used].sum())

    def statistics(self) -> list[FlatTable]:
        """The file's table of statistics for each of `columns`; or an empty list if it has none."""
        if self._postscript.table(2) is None:
            return []
        tables = FlatTable(self._located(self._postscript, 2, "statistics")).tables(0)
        return tables if len(tables) == len(self.columns) else []

    def _read_tail(self) -> None:
        source = self.source
        is_vortex = source.size >= 4 and source.read(0, 4) == MAGIC
        require(is_vortex, "it is not a Vortex file: it does not begin with VTXF")
        self._tail_start = max(source.size - _TAIL_BYTES, 0)
        self._tail = source.read(self._tail_start, source.size - self._tail_start)
        ending = self._tail[-ENDING_BYTES:] if source.size > 12 else b""
        require(ending[4:] == MAGIC, "it is truncated: it does not end with VTXF")
        version, size = (int.from_bytes(ending[at : at + 2], "little") for at in (0, 2))
        require(version == VERSION, f"its format version is {version}; Tailrace reads {VERSION}")
        postscript = FlatTable(self._read(source.size - ENDING_BYTES - size, size))
        self._postscript = postscript

        schema = self._located(postscript, 0, "schema")
        self.footer_bytes = self._located(postscript, 3, "footer")
        layout = self._located(postscript, 1, "layout")
        found = self._contents = contents_of(schema, self.footer_bytes, layout, source.size)
        self.dtype, self.num_rows, self._footer = found.dtype, found.num_rows, found.footer
        self.layouts, self.layout_ids, self.walks = found.layouts, found.layout_ids, found.walks
        self.segment_offsets, self.segment_lengths = found.segment_offsets, found.segment_lengths
        self.layout_bytes = found.layout_bytes

    def _located(self, postscript: FlatTable, slot: int, what: str) -> bytes:
        locator = postscript.table(slot)
        if locator is None:
            raise Refused(f"it has no {what}")
        compression = locator.table(3)
        is_plain = not (compression and compression.integer(0, 1)) and not locator.table(4)
        require(is_plain, f"its {what} is compressed or encrypted, which Tailrace does not read")
        return self._read(locator.integer(0, 8), locator.integer(1, 4))

    def _read(self, offset: int, length: int) -> bytes:
        start = offset - self._tail_start
        is_at_hand = 0 <= start <= len(self._tail) - length
        return (
            self._tail[start : start + length] if is_at_hand else self.source.read(offset, length)
        )


@functools.lru_cache(16)  # files with one schema mostly share the object that it was parsed into
def _columns(root: DType) -> tuple[FileColumn, ...]:
    if root.kind is not Kind.STRUCT:
        return (FileColumn(ROOT_COLUMN, root, ()),)
    fields = enumerate(zip(root.names, root.children, strict=True))
    return tuple(FileColumn(name, dtype, (k,)) for k, (name, dtype) in fields)


@functools.lru_cache(1024)
def _field(column: FileColumn, has_nullable_root: bool) -> pa.Field:
    return pa.field(column.name, column.dtype.arrow, column.dtype.nullable or has_nullable_root)


@functools.lru_cache(8)  # a query opens each of its files several times
def _array_ids(footer: bytes) -> tuple[str, ...]:
    return tuple(table.string(0) for table in FlatTable(footer).tables(0))
