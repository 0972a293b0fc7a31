"""Tables in pickles. Importing this module also teaches `multiprocessing` to send them.

A child process, such as a DataLoader's worker, pickles its results on a background thread. If that
fails, the parent waits for them for ever. So a child sends a table or a column through host memory,
and it arrives on the receiver's device of the same backend.
"""

from __future__ import annotations

import copyreg
import multiprocessing
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import pyarrow as pa

from tailrace.kernels.columns.column import Column, DeviceColumn
from tailrace.kernels.columns.ipc import write_stream
from tailrace.kernels.columns.table import ReadReport, Table
from tailrace.kernels.runtime.backends import device_for


def by_value(table: Table) -> tuple[Any, ...]:
    """Returns what a pickler needs to make the table again.

    The rows go as an Arrow stream, since PyArrow's pickle of a slice holds the whole array.
    """
    rows, sink = table.to_arrow(), pa.BufferOutputStream()
    write_stream(rows, sink)
    return _restored_table, (table.backend, rows.schema, sink.getvalue(), table.report)


def send_from_children(kind: type[Table]) -> None:
    """Lets a child process send tables of that class. Each subclass needs a call of its own."""
    ForkingPickler.register(kind, _sent_table)


def _restored_table(backend: str, schema: pa.Schema, data: pa.Buffer, report: ReadReport) -> Table:
    rows = pa.ipc.open_stream(data).read_all()
    # A stream gives an extension type that nobody has registered as the type that stores it.
    rows = rows if rows.schema == schema else rows.cast(schema)
    return Table.from_arrow(device_for(backend), rows, report)


def _sent_table(table: Table) -> Any:
    if multiprocessing.parent_process() is None:
        return table.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    return by_value(table)


def _sent_column(column: DeviceColumn) -> Any:
    if multiprocessing.parent_process() is None:
        return column.__reduce__()
    fields = [pa.field("values", column.type)]
    return _only_column, (Table(column.device, fields, [column], len(column)),)


def _only_column(table: Table) -> Column:
    return table.columns[0]


# PyArrow's own pickles of these two forget whether items can be null, and whether keys are sorted.
copyreg.pickle(pa.FixedSizeListType, lambda kind: (pa.list_, (kind.value_field, kind.list_size)))
copyreg.pickle(
    pa.MapType, lambda kind: (pa.map_, (kind.key_field, kind.item_field, kind.keys_sorted))
)
send_from_children(Table)
ForkingPickler.register(DeviceColumn, _sent_column)
