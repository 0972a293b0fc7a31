"""Arrow IPC streams, the form in which tables are spilled, moved and saved."""

from __future__ import annotations

import pyarrow as pa

# Without this, Arrow refuses an array of over 2^31 values, such as 3 million embeddings of 768.
_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True)


def write_stream(table: pa.Table, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, table.schema, options=_OPTIONS) as writer:
        writer.write_table(table)


def deep_copy(table: pa.Table) -> pa.Table:
    """Copies a table into memory that it shares with no other."""
    sink = pa.BufferOutputStream()
    write_stream(table, sink)
    return pa.ipc.open_stream(sink.getvalue()).read_all()
