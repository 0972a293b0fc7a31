"""Checking every byte of a large table on its device, against zlib's CRCs of PyArrow's reading.

The columns are strings or of a fixed width, and have no nulls.
"""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from tailrace.kernels.decode.codecs import crc


def save(table, path):
    with ThreadPoolExecutor(table.num_columns) as threads:
        columns = dict(zip(table.column_names, threads.map(_of_column, table.columns), strict=True))
    path.write_text(json.dumps({"rows": len(table), "columns": columns}))


def check(table, path):
    saved, device, spans = json.loads(path.read_text()), table.device, []
    assert (len(table), table.column_names) == (saved["rows"], list(saved["columns"]))
    for name, parts in saved["columns"].items():
        column = table[name]
        assert column.null_count == 0, name
        offsets = {pa.string(): "int32", pa.large_string(): "int64"}.get(column.type)
        buffers = {"data": column.buffers[-1]} | ({offsets: column.buffers[1]} if offsets else {})
        for part, buffer in buffers.items():
            for start, size, expected in parts[part]:
                assert start + size <= buffer.nbytes, name
                spans.append((name, device.address(buffer) + start, size, expected))
    names, *numbers = zip(*spans, strict=True)
    addresses, sizes, expected = np.array(numbers)
    faults = device.zeros(len(names), np.uint32)
    words = device.address(faults) + 4 * np.arange(len(names))
    crc.verify(device, addresses, sizes, expected, words, 1)
    crc.verify(device, addresses, sizes, expected ^ 1, words, 2)  # which shows that it can fail
    wrong = {name for name, bits in zip(names, device.download(faults), strict=True) if bits != 2}
    assert not wrong, f"not PyArrow's values: {sorted(wrong)}"


def _of_column(column):
    """For its data, and for its offsets in either width: each chunk's start, size and CRC."""
    parts = {"data": [], "int32": [], "int64": []}

    def add(part, data):
        start = sum(parts[part][-1][:2]) if parts[part] else 0
        parts[part].append((start, data.nbytes, zlib.crc32(data)))
        return start

    for chunk in column.chunks:
        assert chunk.null_count == chunk.offset == 0
        data = np.frombuffer(chunk.buffers()[-1], np.uint8)
        if chunk.type != pa.string():
            add("data", data[: len(chunk) * chunk.type.byte_width])
            continue
        offsets = np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1).astype(np.int64)
        offsets += add("data", data[offsets[0] : offsets[-1]]) - offsets[0]
        for width in ("int32", "int64"):
            add(width, offsets[1 if parts[width] else 0 :].astype(width))
    return parts
