"""What is to be read from a file, and what its footer says about decoding that on a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.offsets import MAX_SMALL_OFFSET
from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.footer import Footer
from tailrace.kernels.parquet.read import headers
from tailrace.kernels.parquet.read.leaves import Leaf, leaves_of
from tailrace.kernels.parquet.read.locate import Locator, RowSet
from tailrace.kernels.parquet.read.page_rows import data_headers
from tailrace.kernels.parquet.read.pages import MOST_GROWTH
from tailrace.kernels.parquet.spec import Codec, Encoding
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.refusals import Unsupported, naming

_ENCODINGS = [encoding for encoding in Encoding if encoding is not Encoding.ALP]
_CODED = Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY
_NO_KERNEL = "it has no kernel"
_leaves: WeakKeyDictionary[Footer, dict[tuple[int, str], list[Leaf]]] = WeakKeyDictionary()


class Request(NamedTuple):
    """The columns and rows to read from an open file. `tailrace.read` explains `dictionaries`."""

    file: ParquetFile
    columns: Sequence[int]  # places in the file's schema
    ranges: Sequence[range]
    dictionaries: bool = False
    int96_unit: str = "ns"

    def rows(self) -> RowSet:
        return RowSet(self.ranges, self.file.footer.edges)

    def leaves(self, column: int) -> list[Leaf]:
        footer, key = self.file.footer, (column, self.int96_unit)
        known = _leaves.setdefault(footer, {})
        if key not in known:
            known[key] = leaves_of(footer, column, self.file.schema.field(column), self.int96_unit)
        return known[key]


def unsupported(device: Device | None, request: Request) -> dict[tuple[int, int], Unsupported]:
    """Finds the chunks that have no kernel, by row group and column, from the footer alone."""
    footer, groups = request.file.footer, request.rows().groups
    codecs, causes = footer.numbers("codec")[groups], {}
    for codec in footer.codecs:
        if codec not in MOST_GROWTH:
            causes[Unsupported(Codec.named(codec), _NO_KERNEL)] = codecs == codec
        elif codec == Codec.GZIP and device and (problem := device.zstd_problem()):
            causes[Unsupported(Codec.GZIP.name, problem)] = codecs == codec  # nvCOMP is missing
    if footer.uses(_ENCODINGS, invert=True).any():
        unknown = footer.uses(list(Encoding), invert=True)[groups]
        causes[Unsupported("an unknown encoding", _NO_KERNEL)] = unknown
        causes[Unsupported(Encoding.ALP.name, _NO_KERNEL)] = footer.uses([Encoding.ALP])[groups]
    is_long = footer.numbers("text_bytes") > MAX_SMALL_OFFSET
    if (is_vast := (footer.uses([Encoding.DELTA_BYTE_ARRAY]) & is_long)[groups]).any():
        causes[Unsupported(Encoding.DELTA_BYTE_ARRAY.name, "a chunk has over 2 GiB of text")] = (
            is_vast
        )
    found: dict[tuple[int, int], Unsupported] = {}
    for column in request.columns:
        try:
            request.leaves(column)
        except Unsupported as cause:
            found |= {(group, column): cause for group in groups.tolist()}
        for other, applies in causes.items():
            is_hit = applies[:, slice(*footer.first_leaves[column : column + 2])].any(axis=1)
            found |= {(group, column): other for group in groups[is_hit].tolist()}
    return found


def stays_coded(request: Request, column: int, groups: Ints | None = None) -> bool:
    """Whether the column is read as a dictionary. `groups` are the row groups of the request."""
    footer, kind = request.file.footer, request.file.schema.field(column).type
    if not (request.dictionaries and is_bytes(kind)) or isinstance(kind, pa.BaseExtensionType):
        return False
    groups = request.rows().groups if groups is None else groups
    number = int(footer.first_leaves[column])
    if not (len(groups) and footer.uses(_CODED)[groups, number].all()):
        return False
    # Some writers, Polars for one, do not say which encodings are those of data pages.
    unsure = groups[~footer.is_all_dictionary[groups, number]].tolist()
    (leaf,), locator = request.leaves(column), Locator(request.file)
    with naming(request.file.path, leaf.name):
        pages = (data_headers(request.file, locator.chunk(leaf, group)) for group in unsure)
        return all(np.isin(found[:, headers.ENCODING], _CODED).all() for found in pages)
