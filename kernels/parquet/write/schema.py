"""How an Arrow schema is stored. PyArrow decides it, so that a file's types are what it writes."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.parquet.spec import MAGIC, Physical
from tailrace.kernels.parquet.thrift import Wire
from tailrace.kernels.parquet.write import compact
from tailrace.kernels.parquet.write.compact import Spelt

# The ids of fields: in FileMetaData, and in SchemaElement.
_SCHEMA = 2
_TYPE, _TYPE_LENGTH, _NAME, _CHILDREN = 1, 2, 4, 5
_WIDTHS = {Physical.BOOLEAN: 1, Physical.INT32: 4, Physical.INT64: 8}
_WIDTHS |= {Physical.FLOAT: 4, Physical.DOUBLE: 8, Physical.BYTE_ARRAY: 0}


class StoredLeaf(NamedTuple):
    physical: Physical
    width: int  # of a stored value, in bytes; 0 if it varies
    path: bytes  # its names from the root, already serialised as a Thrift list


class StoredSchema(NamedTuple):
    footer: dict[int, Spelt]  # the footer's fields for a file without rows
    leaves: list[StoredLeaf]


def stored_schema(schema: pa.Schema) -> StoredSchema:
    return _stored_schema(schema.serialize().to_pybytes())  # equal schemas can differ in names


def split_file(data: pa.Buffer) -> tuple[pa.Buffer, dict[int, Spelt]]:
    """Returns the bytes between a file's first magic and its footer, and the footer's fields."""
    end = len(data) - 4 - len(MAGIC)
    start = end - int.from_bytes(data[end : end + 4], "little")
    return data[len(MAGIC) : start], compact.fields_of(data[start:end].to_pybytes())


def ending(footer: dict[int, Spelt]) -> bytes:
    (spelt,) = compact.spellings(compact.structs(dict(sorted(footer.items()))))
    return spelt + len(spelt).to_bytes(4, "little") + MAGIC


@functools.lru_cache(8)
def _stored_schema(serialized: bytes) -> StoredSchema:
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, pa.ipc.read_schema(pa.py_buffer(serialized))).close()
    _, footer = split_file(sink.getvalue())
    elements = iter(compact.structs_in(footer[_SCHEMA]))
    return StoredSchema(footer, list(_leaves_below(next(elements), elements, [])))


def _leaves_below(
    group: dict[int, Spelt], elements: Iterator[dict[int, Spelt]], names: list[bytes | None]
) -> Iterator[StoredLeaf]:
    for _ in range(compact.number_of(group[_CHILDREN])):
        element = next(elements)
        path = [*names, *element[_NAME].items]
        if _TYPE not in element:
            yield from _leaves_below(element, elements, path)
            continue
        physical = Physical(compact.number_of(element[_TYPE]))
        is_sized = physical is Physical.FIXED_LEN_BYTE_ARRAY
        width = compact.number_of(element[_TYPE_LENGTH]) if is_sized else _WIDTHS[physical]
        yield StoredLeaf(
            physical, width, *compact.spellings(compact.lists(Spelt(Wire.BINARY, path)))
        )
