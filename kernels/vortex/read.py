"""Columns of an open Vortex file as a table."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from tailrace.kernels.columns.column import Column, HostColumn, one_array
from tailrace.kernels.columns.table import ENCODED, Fallback, ReadReport, Table
from tailrace.kernels.decode.device_read import DecodeRequest, DeviceRead
from tailrace.kernels.decode.dtypes import Kind
from tailrace.kernels.decode.nested import is_dictionary_coded
from tailrace.kernels.runtime import stopwatch
from tailrace.kernels.runtime.device import Device
from tailrace.kernels.storage.refusals import naming
from tailrace.kernels.vortex import host
from tailrace.kernels.vortex.chunks import VortexChunks
from tailrace.kernels.vortex.container.file import FileColumn, VortexFile
from tailrace.kernels.vortex.container.layouts import locate
from tailrace.kernels.vortex.container.trailers import Tails
from tailrace.kernels.vortex.plan import Planner
from tailrace.kernels.vortex.shapes import ShapeParser


class FallbackWarning(RuntimeWarning):
    """The CPU decoded or encoded something that a device was asked to."""


class Request(NamedTuple):
    """The columns and rows to read from an open file. `tailrace.read` explains the options."""

    file: VortexFile
    columns: Sequence[FileColumn]
    ranges: Sequence[range]
    dispatch: str = "auto"
    dictionaries: bool = False


def read_table(device: Device | None, request: Request) -> Table:
    """Reads the rows of the ranges, end to end. Without a device, vortex-data decodes them."""
    columns, report = _read_on_device(device, request) if device else _read_on_host(request)
    fields, rows = request.file.fields(request.columns), sum(map(len, request.ranges))
    return Table(device, fields, columns, rows, report)


def read_on_host(path: str | os.PathLike[str]) -> pa.Table:
    """Reads a whole local file with vortex-data."""
    with VortexFile(path) as file, naming(file.path):
        return read_table(None, Request(file, file.select(), [range(file.num_rows)])).to_arrow()


def describe_fallbacks(fallbacks: Iterable[Fallback]) -> str:
    columns = defaultdict(list)
    for column, encoding, reason in fallbacks:
        columns[encoding, reason].append(repr(column))
    return "; ".join(
        f"the CPU encoded the {encoding} because of {', '.join(names)} ({reason})"
        if encoding.endswith(ENCODED)
        else f"the CPU decoded {encoding} in {', '.join(names)} ({reason})"
        for (encoding, reason), names in columns.items()
    )


def _read_on_device(device: Device, request: Request) -> tuple[Sequence[Column], ReadReport]:
    file, columns, ranges, dispatch, dictionaries = request
    chunks = VortexChunks(file, columns)
    read = DeviceRead(device, DecodeRequest(chunks, ranges, dispatch, dictionaries))
    return chunks.masked(*read.run())


def _read_on_host(request: Request) -> tuple[list[Column], ReadReport]:
    file, columns, ranges, _, dictionaries = request
    # The walk checks the layouts, so that both kinds of backend refuse the same row counts.
    located = [locate(file, column, ranges) for column in columns]
    stored = [column.segments() for column in located]
    with stopwatch.stage("read"):
        for segments in stored:
            file.source.prefetch(file.segment_offsets[segments], file.segment_lengths[segments])
    most = max((int(file.segment_lengths[segments].sum()) for segments in stored), default=0)
    arrays = host.read_columns(file, columns, ranges, most)
    for index, column in enumerate(located):
        if dictionaries and column.dtype.kind is Kind.BYTES:
            parser = ShapeParser(file, Tails(file, stored[index]).read(), file.segment_offsets)
            if is_dictionary_coded(Planner(parser).plan(column)):
                arrays[index] = pa.chunked_array([one_array(arrays[index]).dictionary_encode()])
    report = ReadReport(bytes_read=file.stored_bytes(stored))
    return [HostColumn(array) for array in arrays], report
