"""Teaches Dask to size, move and spill a `Table`. Importing this module is enough.

Unregistered, a table would count as a few dozen bytes of host data and never leave the GPU.
"""

from __future__ import annotations

import pickle
from typing import Any

import pyarrow as pa
from dask.sizeof import sizeof
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize
from distributed.protocol.serialize import dask_deserialize, dask_serialize

from tailrace.kernels.columns.buffers import put_together, take_apart
from tailrace.kernels.columns.ipc import write_stream
from tailrace.kernels.columns.pickling import send_from_children
from tailrace.kernels.columns.table import Table
from tailrace.kernels.runtime.backends import device, device_for
from tailrace.pipeline.cluster import internals


class Kept(Table):
    """A table on a worker. Unpickling one makes a new worker import this module."""

    def __init__(self, table: Table) -> None:
        super().__init__(table.device, list(table.schema), table.columns, len(table), table.report)


def _size(table: Table) -> int:
    return table.nbytes


def _serialize(table: Table) -> tuple[dict[str, Any], list[memoryview]]:
    sink = pa.BufferOutputStream()
    write_stream(table.to_arrow(), sink)
    header = {"backend": table.backend, "report": pickle.dumps(table.report)}
    return header, [memoryview(sink.getvalue()).cast("B")]


def _deserialize(header: dict[str, Any], frames: list[Any]) -> Table:
    host = pa.ipc.open_stream(pa.py_buffer(frames[0])).read_all()
    report = pickle.loads(header["report"])
    return Kept(Table.from_arrow(device_for(header["backend"]), host, report))


def _serialize_on_device(table: Table) -> tuple[dict[str, Any], list[Any]]:
    """Serializes a table for UCX, which sends device memory as it is."""
    if table.device is None or table.backend != "cuda":
        raise NotImplementedError  # Dask then tries its next serializer
    outline, buffers = take_apart(table)
    table.device.synchronize()
    return {"outline": pickle.dumps(outline)}, buffers


def _deserialize_on_device(header: dict[str, Any], frames: list[Any]) -> Table:
    import cupy

    buffers = (cupy.asarray(frame).view("u1") for frame in frames)
    return Kept(put_together(device("cuda"), pickle.loads(header["outline"]), buffers))


def _is_on_device(table: Table) -> bool:
    return table.device is not None


send_from_children(Kept)
sizeof.register(Table, _size)
dask_serialize.register(Table, _serialize)
dask_deserialize.register(Table, _deserialize)
cuda_serialize.register(Table, _serialize_on_device)
cuda_deserialize.register(Table, _deserialize_on_device)
internals.register_device_test(Table, _is_on_device)
