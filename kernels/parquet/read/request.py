"""What is to be read from a file, and what its footer says about decoding that on a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.types import is_bytes
from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.read.leaves import Leaf, leaves_of
from tailrace.kernels.parquet.read.locate import RowSet
from tailrace.kernels.parquet.read.pages import MOST_GROWTH
from tailrace.kernels.parquet.spec import Codec, Encoding
from tailrace.kernels.runtime.device import Device, Ints
from tailrace.kernels.storage.refusals import Unsupported

_ENCODINGS = [encoding for encoding in Encoding if encoding is not Encoding.ALP]
_NEEDS_NVCOMP = Codec.GZIP, Codec.ZSTD


class Request(NamedTuple):
    """The columns and rows to read from an open file. `tailrace.read` explains `dictionaries`."""

    file: ParquetFile
    columns: Sequence[int]  # places in the file's schema
    ranges: Sequence[range]
    dictionaries: bool = False
    int96_unit: str = "ns"

    def rows(self) -> RowSet:
        return RowSet(self.ranges, self.file.footer.rows)

    def leaves(self, column: int) -> list[Leaf]:
        field = self.file.schema.field(column)
        return leaves_of(self.file.footer, column, field, self.int96_unit)


def unsupported(device: Device | None, request: Request) -> dict[tuple[int, int], Unsupported]:
    """The chunks that have no kernel, by row group and column. It reads only the footer."""
    footer, groups = request.file.footer, request.rows().groups
    codecs, found = footer.numbers("codec")[groups], {}
    library_problem = device and np.isin(codecs, _NEEDS_NVCOMP).any() and device.zstd_problem()
    known = [codec for codec in MOST_GROWTH if not (library_problem and codec in _NEEDS_NVCOMP)]
    has_other_codec = ~np.isin(codecs, known)
    is_odd = has_other_codec | footer.uses(_ENCODINGS, invert=True)[groups]
    has_any = is_odd.any()
    for column in request.columns:
        try:
            leaves = request.leaves(column)
        except Unsupported as cause:
            found |= {(group, column): cause for group in groups.tolist()}
            continue
        for leaf in leaves if has_any else ():
            for k in np.flatnonzero(is_odd[:, leaf.number]).tolist():
                codec = int(codecs[k, leaf.number])
                if not has_other_codec[k, leaf.number]:
                    is_alp = footer.uses([Encoding.ALP])[groups[k], leaf.number]
                    name, reason = "ALP" if is_alp else "an unknown encoding", ""
                else:
                    name = Codec(codec).name if codec in list(Codec) else f"codec {codec}"
                    reason = library_problem if library_problem and codec in _NEEDS_NVCOMP else ""
                found[int(groups[k]), column] = Unsupported(name, reason or "it has no kernel")
    return found


def stays_coded(request: Request, column: int, groups: Ints | None = None) -> bool:
    """Whether `dictionaries` keeps the column a dictionary. `groups` are the request's own."""
    footer, kind = request.file.footer, request.file.schema.field(column).type
    if not (request.dictionaries and is_bytes(kind)) or isinstance(kind, pa.BaseExtensionType):
        return False
    groups = request.rows().groups if groups is None else groups
    return bool(len(groups) and footer.is_all_dictionary[groups, footer.first_leaves[column]].all())
