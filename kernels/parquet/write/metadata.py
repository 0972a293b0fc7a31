"""Page headers, page indexes and the footer. The numbers are the fields' ids in parquet.thrift."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import tailrace
from tailrace.kernels.parquet.spec import Encoding, PageType
from tailrace.kernels.parquet.thrift import Wire
from tailrace.kernels.parquet.write.bounds import Bounds
from tailrace.kernels.parquet.write.codecs import Compressed
from tailrace.kernels.parquet.write.compact import (
    Spelt,
    binaries,
    flags,
    i32,
    i64,
    lists,
    only_where,
    spellings,
    structs,
)
from tailrace.kernels.parquet.write.layout import Layout
from tailrace.kernels.parquet.write.pages import Pages
from tailrace.kernels.parquet.write.schema import StoredSchema, ending
from tailrace.kernels.runtime.device import Ints

_UNORDERED = 0
_EMPTY_STRUCT = Spelt(Wire.STRUCT, [b"\0"])


class Described(NamedTuple):
    """What the file's end says of some chunks, which make whole row groups."""

    metadata: list[bytes]
    column_indexes: list[bytes]  # empty for a chunk that has none
    offset_indexes: list[bytes]
    starts: Ints
    plain_bytes: Ints
    stored_bytes: Ints
    group_rows: Ints


class Placed(NamedTuple):
    """Where each page lies in the file, with its header. Dictionary pages come last here."""

    starts: Ints
    stored_bytes: Ints
    plain_bytes: Ints


def page_headers(layout: Layout, pages: Pages, stored: Compressed) -> list[bytes]:
    """Serialises the headers of the data pages, and then those of the dictionary pages."""
    count, levels = len(layout.page_chunk), pages.repetitions.sizes + pages.definitions.sizes
    data = {
        1: i32(layout.page_entries),
        2: i32(layout.page_entries - layout.page_values),
        3: i32(layout.page_rows),
        4: i32(pages.encodings[layout.page_chunk]),
        5: i32(pages.definitions.sizes),
        6: i32(pages.repetitions.sizes),
        7: flags(stored.is_compressed[:count].tolist()),
    }
    sizes = {2: i32(levels + pages.values.sizes[:count]), 3: i32(levels + stored.sizes[:count])}
    headers = spellings(structs({1: i32(PageType.DATA_V2), **sizes, 8: structs(data)}))
    dictionary = structs({1: i32(pages.entries[pages.coded]), 2: i32(Encoding.PLAIN)})
    sizes = {2: i32(pages.values.sizes[count:]), 3: i32(stored.sizes[count:])}
    return headers + spellings(structs({1: i32(PageType.DICTIONARY), **sizes, 7: dictionary}))


def column_indexes(layout: Layout, lower: Bounds, upper: Bounds) -> list[bytes]:
    """Serialises each chunk's column index, which is empty if a page with values lacks bounds."""
    count, edges, is_null = len(layout.page_chunk), layout.edges.tolist(), layout.page_values == 0
    lows, highs = lower.values[:count], upper.values[:count]
    is_unknown = np.array([high is None for high in highs]) & ~is_null
    fields = {
        1: lists(flags(is_null.tolist()), edges),
        2: lists(binaries(low or b"" for low in lows), edges),
        3: lists(binaries(high or b"" for high in highs), edges),
        4: i32(_UNORDERED),
        5: lists(i64(layout.page_entries - layout.page_values), edges),
    }
    is_useful = (layout.by_chunk(is_unknown.astype(int)) == 0) & (layout.chunk_values > 0)
    return spellings(only_where(structs(fields), is_useful))


def chunk_statistics(layout: Layout, lower: Bounds, upper: Bounds) -> Spelt:
    chunks = slice(len(layout.page_chunk), None)
    is_bounded = [high is not None for high in upper.values[chunks]]
    fields = {
        5: binaries(upper.values[chunks]),
        6: binaries(lower.values[chunks]),
        7: flags(upper.are_exact[chunks]),
        8: flags(lower.are_exact[chunks]),
    }
    nulls = i64(layout.by_chunk(layout.page_entries) - layout.chunk_values)
    return structs({3: nulls} | {k: only_where(field, is_bounded) for k, field in fields.items()})


def describe_chunks(
    layout: Layout, pages: Pages, placed: Placed, indexes: list[bytes], own: dict[int, Spelt]
) -> Described:
    """Serialises the chunks' metadata. `own` has the fields that do not depend on the pages."""
    count, edges = len(layout.page_chunk), layout.edges
    stored_bytes, plain_bytes = (layout.by_chunk(sizes[:count]) for sizes in placed[1:])
    stored_bytes[pages.coded] += placed.stored_bytes[count:]
    plain_bytes[pages.coded] += placed.plain_bytes[count:]
    data_starts, dictionary_starts = placed.starts[edges[:-1]], np.full(len(edges) - 1, -1)
    dictionary_starts[pages.coded] = placed.starts[count:]

    everywhere, is_coded = np.ones(len(data_starts), int), pages.is_coded
    used = np.column_stack(
        [Encoding.PLAIN * everywhere, Encoding.RLE * everywhere, pages.encodings]
    )
    used[pages.encodings == Encoding.RLE, 0] = used[~is_coded, 2] = -1
    page_kinds = {
        1: i32(np.tile([PageType.DICTIONARY, PageType.DATA_V2], len(is_coded))),
        2: i32(np.column_stack([Encoding.PLAIN * everywhere, pages.encodings]).ravel()),
        3: i32(np.column_stack([everywhere, np.diff(edges)]).ravel()),
    }
    occurs = np.column_stack([is_coded, everywhere]).ravel()
    fields = own | {
        2: lists(i32(used.ravel()), range(0, used.size + 1, 3)),
        5: i64(layout.by_chunk(layout.page_entries)),
        6: i64(plain_bytes),
        7: i64(stored_bytes),
        9: i64(data_starts),
        11: i64(dictionary_starts),
        13: lists(only_where(structs(page_kinds), occurs), range(0, len(occurs) + 1, 2)),
    }
    places = {
        1: i64(placed.starts[:count]),
        2: i32(placed.stored_bytes[:count]),
        3: i64(layout.page_first_row),
    }
    return Described(
        spellings(structs(dict(sorted(fields.items())))),
        indexes,
        spellings(structs({1: lists(structs(places), edges.tolist())})),
        np.where(is_coded, dictionary_starts, data_starts),
        plain_bytes,
        stored_bytes,
        layout.group_rows,
    )


def file_end(schema: StoredSchema, described: Sequence[Described], start: int) -> bytes:
    """Serialises the indexes and the footer, which will be written at the offset `start`."""
    width = len(schema.leaves)
    writer = f"tailrace version {tailrace.__version__}".encode()
    orders = Spelt(Wire.STRUCT, [*structs({1: _EMPTY_STRUCT}).items] * width)  # each type's own
    footer = schema.footer | {6: binaries([writer]), 7: lists(orders)}
    if not described:
        return ending(footer)
    metadata, by_column, by_offset = ([x for d in described for x in d[k]] for k in range(3))
    starts, plain, stored, rows = (np.concatenate([d[k] for d in described]) for k in range(3, 7))
    sizes = np.array(list(map(len, [*by_column, *by_offset])))
    places = np.where(sizes, start + sizes.cumsum() - sizes, -1).reshape(2, -1)
    sizes = np.where(sizes, sizes, -1).reshape(2, -1)
    chunks = {2: i64(0), 3: Spelt(Wire.STRUCT, metadata)}
    chunks |= {4: i64(places[1]), 5: i32(sizes[1]), 6: i64(places[0]), 7: i32(sizes[0])}
    groups = {
        1: lists(structs(chunks), range(0, len(metadata) + 1, width)),
        2: i64(plain.reshape(-1, width).sum(axis=1)),
        3: i64(rows),
        5: i64(starts[::width]),
        6: i64(stored.reshape(-1, width).sum(axis=1)),
    }
    footer |= {3: i64(int(rows.sum())), 4: lists(structs(groups))}
    return b"".join([*by_column, *by_offset, ending(footer)])
