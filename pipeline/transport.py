"""Teaches Dask to size, move and spill a `Table`. Importing this module is enough.

Unregistered, a table would count as a few dozen bytes of host data and never leave the GPU.
"""

from __future__ import annotations

import importlib.util
from typing import Any

import pyarrow as pa
from dask.sizeof import sizeof
from distributed.protocol.serialize import dask_deserialize, dask_serialize

from tailrace.kernels.columns.table import Fallback, ReadReport, Table
from tailrace.kernels.runtime.backends import device_for


def _size(table: Table) -> int:
    return table.nbytes


def _serialize(table: Table) -> tuple[dict[str, Any], list[memoryview]]:
    host, sink = table.to_arrow(), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, host.schema) as writer:
        writer.write_table(host)
    report = table.report
    fallbacks = [list(fallback) for fallback in report.fallbacks]
    header = {"backend": table.backend, "report": [report.launches, fallbacks, report.bytes_read]}
    return header, [memoryview(sink.getvalue()).cast("B")]


def _deserialize(header: dict[str, Any], frames: list[Any]) -> Table:
    launches, fallbacks, bytes_read = header["report"]
    report = ReadReport(launches, [Fallback(*item) for item in fallbacks], bytes_read)
    host = pa.ipc.open_stream(pa.py_buffer(frames[0])).read_all()
    return Table.from_arrow(device_for(header["backend"]), host, report)


def _is_on_device(table: Table) -> bool:
    return table.device is not None


sizeof.register(Table, _size)
dask_serialize.register(Table, _serialize)
dask_deserialize.register(Table, _deserialize)
if importlib.util.find_spec("dask_cuda"):
    from dask_cuda.is_device_object import is_device_object

    is_device_object.register(Table, _is_on_device)
