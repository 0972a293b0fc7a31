"""A Parquet file from tables on a device.

Every launch serves all pages of all columns:

1. `leaves.py` takes nested columns apart and drops nulls, and `layout.py` cuts chunks and pages.
2. `bounds.py` finds their statistics, and each chunk tries a dictionary.
3. `pages.py` encodes levels and values, and `codecs.py` compresses the values.
4. The host writes the headers, and one copy puts them and the pages in the file's order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.kernels.columns.column import DeviceColumn
from tailrace.kernels.columns.table import Table
from tailrace.kernels.encode.image import FileImage
from tailrace.kernels.parquet.spec import MAGIC
from tailrace.kernels.parquet.thrift import Wire
from tailrace.kernels.parquet.write import compact, metadata
from tailrace.kernels.parquet.write.bounds import Statistics
from tailrace.kernels.parquet.write.codecs import CODECS, Compressed, Compression
from tailrace.kernels.parquet.write.layout import Layout
from tailrace.kernels.parquet.write.leaves import leaves_of
from tailrace.kernels.parquet.write.pages import Pages, Spans, try_dictionaries
from tailrace.kernels.parquet.write.schema import stored_schema
from tailrace.kernels.runtime.device import Device, Ints


class ParquetWriter:
    """A `TableWriter` for Parquet. The file declares `schema`, which must nest as the tables do."""

    def __init__(self, schema: pa.Schema, compression: str = "snappy") -> None:
        self._schema, self._compression = stored_schema(schema), compression
        self._described: list[metadata.Described] = []
        self._size = 0

    def append(self, table: Table) -> FileImage:
        device, head = cast(Device, table.device), b"" if self._size else MAGIC
        if len(table) and table.columns:
            image = self._row_groups(device, table, head)
        else:
            sent = device.upload(np.frombuffer(head, np.uint8))
            image = FileImage(device, np.array([device.address(sent)]), np.array([len(head)]))
        self._size += len(image)
        return image

    def finish(self) -> bytes:
        return metadata.file_end(self._schema, self._described, self._size)

    def _row_groups(self, device: Device, table: Table, head: bytes) -> FileImage:
        pairs = zip(table.schema, cast(Sequence[DeviceColumn], table.columns), strict=True)
        leaves = [leaf for field, column in pairs for leaf in leaves_of(field, column)]
        layout = Layout(device, leaves, self._schema.leaves, len(table))
        statistics, dictionaries = Statistics(device, layout), try_dictionaries(device, layout)
        page_bytes, chunk_bytes = np.split(statistics.wait(), [len(layout.page_chunk)])
        pages = Pages(device, layout, dictionaries, page_bytes)
        is_dictionary = np.arange(len(pages.values.sizes)) >= len(page_bytes)
        compression = Compression(device, self._compression, pages.values, is_dictionary)
        # The host does this while the device compresses.
        bounds = statistics.bounds(is_upper=False), statistics.bounds(is_upper=True)
        indexes = metadata.column_indexes(layout, *bounds)
        fields = self._chunk_fields(layout, chunk_bytes)
        fields[12] = metadata.chunk_statistics(layout, *bounds)
        image, placed = self._assemble(device, layout, pages, compression.wait(), head)
        self._described.append(metadata.describe_chunks(layout, pages, placed, indexes, fields))
        return image

    def _chunk_fields(self, layout: Layout, chunk_bytes: Ints) -> dict[int, compact.Spelt]:
        """Returns the fields of ColumnMetaData that do not depend on the encoded pages."""
        paths = [self._schema.leaves[leaf].path for leaf in layout.chunk_leaf.tolist()]
        is_text = layout.leaf_stored_width[layout.chunk_leaf] == 0
        return {
            1: compact.i32(layout.leaf_physical[layout.chunk_leaf]),
            3: compact.Spelt(Wire.LIST, paths),
            4: compact.i32(CODECS[self._compression]),
            16: compact.only_where(compact.structs({1: compact.i64(chunk_bytes)}), is_text),
        }

    def _assemble(
        self, device: Device, layout: Layout, pages: Pages, stored: Compressed, head: bytes
    ) -> tuple[FileImage, metadata.Placed]:
        headers = metadata.page_headers(layout, pages, stored)
        sent = device.upload(np.frombuffer(b"".join([head, *headers]), np.uint8))
        sizes = np.array([len(head), *map(len, headers)])
        from_host = Spans(device.address(sent) + sizes.cumsum() - sizes, sizes)
        # A chunk's dictionary goes just before its first data page.
        data_ranks = 2 * np.arange(len(layout.page_chunk)) + 1
        ranks = np.concatenate([data_ranks, 2 * layout.edges[pages.coded]])
        spans = from_host, pages.repetitions, pages.definitions, stored.spans
        span_ranks = np.concatenate([[-1], ranks, data_ranks, data_ranks, ranks[stored.span_page]])
        order = span_ranks.argsort(kind="stable")
        addresses, lengths = (np.concatenate(both)[order] for both in zip(*spans, strict=True))
        image = FileImage(device, addresses, lengths)

        starts = self._size + lengths.cumsum() - lengths
        around = sizes[1:].copy()
        around[: len(data_ranks)] += pages.repetitions.sizes + pages.definitions.sizes
        page_starts = starts[span_ranks[order].searchsorted(ranks)]
        return image, metadata.Placed(
            page_starts, around + stored.sizes, around + pages.values.sizes
        )
