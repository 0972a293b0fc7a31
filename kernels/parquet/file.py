"""An open Parquet file."""

from __future__ import annotations

from typing import Self

from tailrace.kernels.columns.conform import plain_schema
from tailrace.kernels.parquet.footer import Footer
from tailrace.kernels.storage.location import Location
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.storage.remote import RemoteSource
from tailrace.kernels.storage.source import ByteSource
from tailrace.kernels.storage.urls import is_url


class ParquetFile:
    """Its footer has been read and checked. Use it in a `with` block."""

    def __init__(self, location: Location) -> None:
        self.location, self.path = location, str(location)
        with location.open() as stream, naming(self.path):
            self.footer = Footer(stream)
            self.source: ByteSource = (
                RemoteSource(location.path, location.storage_options)
                if is_url(location.path)
                else ByteSource(location.path)
            )
        self.schema = plain_schema(self.footer.schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()
