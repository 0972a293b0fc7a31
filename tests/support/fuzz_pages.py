"""As fuzz.py, for Parquet files on a device: their pages, page headers, indexes and footers."""

import itertools
from decimal import Decimal

import fuzz
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.kernels.parquet.file import ParquetFile
from tailrace.kernels.parquet.read import headers, locate
from tailrace.kernels.storage.location import Location

ENCODINGS = {
    "numbers": "DELTA_BINARY_PACKED",
    "words": "DELTA_BYTE_ARRAY",
    "text": "DELTA_LENGTH_BYTE_ARRAY",
    "prices": "BYTE_STREAM_SPLIT",
    "flags": "RLE",
}


def write_seeds(folder):
    rng, n = np.random.default_rng(0), np.arange(fuzz.ROWS)
    small, rare = rng.integers(0, 13, fuzz.ROWS), rng.random(fuzz.ROWS) < 0.1
    table = pa.table(
        {
            "numbers": pa.array(np.cumsum(small) // 50, mask=rare),
            "words": pa.array(rng.choice(["", "bb", "a longer word"], fuzz.ROWS), mask=rare),
            "text": [f"é{k}" for k in n],
            "prices": pa.array([Decimal(int(k)) for k in small], pa.decimal128(24, 2)),
            "flags": pa.array(n % 100 < 60, mask=rare),
            "lists": [[{"a": k % 5, "b": ["x"] * (k % 2)}] * (k % 3) for k in n],
            "vectors": pa.FixedSizeListArray.from_arrays(small.repeat(2), 2, mask=pa.array(rare)),
        }
    )
    plain, deltas = {"use_dictionary": False}, {"column_encoding": ENCODINGS}
    for name, options in {
        "coded": {"data_page_version": "1.0"},
        "indexed": {"data_page_version": "2.0", "write_page_index": True, **plain},
        "deltas": {"data_page_version": "1.0", **plain, **deltas},
        "snappy": {"data_page_version": "2.0", "compression": "snappy"},
    }.items():
        options = {"compression": "none", "data_page_size": 2000, "write_batch_size": 300} | options
        pq.write_table(table, folder / f"{name}.parquet", 1500, **options)
    return sorted(folder.glob("*.parquet"))


def targets(path):
    """Each column, with the byte ranges that matter to it."""
    data = path.read_bytes()
    with ParquetFile(Location(str(path))) as file:
        numbers = file.footer.numbers
        first = np.minimum(numbers("data_at"), (numbers("dictionary_at") - 1) % 2**40 + 1)
        tail = int((first + numbers("stored_bytes")).max(initial=0)), len(data)
        edges = itertools.pairwise(file.footer.first_leaves)
        for name, leaves in zip(file.schema.names, itertools.starmap(slice, edges), strict=True):
            spans = (
                x[:, leaves].ravel() for x in (first, numbers("stored_bytes"), numbers("values"))
            )
            ranges = []
            for page in headers.read_headers(file.source, *spans):
                body, end = (
                    page[headers.BODY_AT],
                    page[headers.BODY_AT] + page[headers.STORED_BYTES],
                )
                ranges += [(page[headers.HEADER_AT], body), (body, body + 16), (body, end + 1)]
            yield data, name, ranges + [tail] * (len(ranges) // 6 + 1)


if __name__ == "__main__":
    locate.COUNTED_BYTES = 0  # so that the rows of small chunks are counted too
    fuzz.main(write_seeds, targets)
