"""What the pages of a read are like, for `tailrace explain`. It needs no device."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from tailrace.kernels.parquet.read import headers, locate
from tailrace.kernels.parquet.read.leaves import Conversion, Layer, Leaf
from tailrace.kernels.parquet.read.locate import Locator
from tailrace.kernels.parquet.read.request import Request
from tailrace.kernels.parquet.spec import Codec, Encoding, PageType, Physical
from tailrace.kernels.storage.refusals import naming

_PAGE_NAMES = {PageType.DATA: "v1", PageType.DATA_V2: "v2", PageType.DICTIONARY: "dictionary"}


class LeafPages(NamedTuple):
    """The pages that a read takes from one leaf."""

    column: int  # its place in the file's schema
    path: str
    physical_type: str
    codecs: list[str]
    pages: Counter[tuple[str, str]]  # by kind ("v1", "v2" or "dictionary") and encoding
    stored_bytes: int
    decompressed_bytes: int


def describe_pages(request: Request) -> list[LeafPages]:
    file, wanted, found = request.file, request.rows(), []
    footer, locator = file.footer, Locator(file)
    for column in request.columns:
        field = file.schema.field(column)
        for number in range(*footer.first_leaves[column : column + 2]):
            stored = footer.metadata.schema.column(number)
            # Finding pages takes only the depth, so this serves types without a kernel too.
            layers = (Layer(field, stored.max_repetition_level, 0, 0, False),)
            physical = Physical[stored.physical_type]
            leaf = Leaf(number, field.name, layers, physical, 0, Conversion.NO_VALUES, field.type)
            with naming(file.path, field.name):
                piece = locator.locate(0, leaf, wanted)
                spans = piece.spans.T[[locate.OFFSET, locate.LENGTH, locate.MOST_ENTRIES]]
                file.source.prefetch(*spans[:2])
                rows = headers.read_headers(file.source, *spans)
            kinds = Counter(map(tuple, rows[:, [headers.TYPE, headers.ENCODING]].tolist()))
            pages = {(_PAGE_NAMES[t], Encoding.named(e)): count for (t, e), count in kinds.items()}
            codecs = np.unique(footer.numbers("codec")[wanted.groups, number]).tolist()
            sizes = piece.nbytes, int(rows[:, headers.DECODED_BYTES].sum())
            names = list(map(Codec.named, codecs))
            found.append(
                LeafPages(column, stored.path, physical.name, names, Counter(pages), *sizes)
            )
    return found
