"""Plans and runs jobs over Parquet files with mutated footers and page indexes.

Each must give a sound table or a TailraceError that names the file; anything else is a crash.
tests/pipeline/test_parquet_files.py runs a short round. For a long one, give more --rounds.
"""

import argparse
import shutil
import tempfile
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fuzz import mutate

import tailrace

ROWS = 40


def write_seeds(folder):
    n = np.arange(ROWS)
    table = pa.table(
        {
            "n": n,
            "s": pa.array([f"word {k % 3}" for k in n], mask=n % 7 == 0),
            "d": pa.array([Decimal(int(k)) for k in n], pa.decimal128(24, 2)),
            "t": pa.array(n * 10**9, pa.timestamp("us")),
            "deep": [[{"x": k / 2}] * (k % 3) for k in n],
        }
    )
    for name, options in {
        "plain": {},
        "old": {"use_deprecated_int96_timestamps": True, "version": "1.0"},
        "indexed": {"write_page_index": True, "use_dictionary": False, "compression": "zstd"},
    }.items():
        path = folder / f"{name}.parquet"
        options |= {"store_schema": name == "plain", "max_rows_per_page": ROWS // 8}
        pq.write_table(table, path, ROWS // 2, **options)
        yield path


def metadata_spans(path):
    """The footer, and what lies between it and the last chunk."""
    data, metadata = path.read_bytes(), pq.read_metadata(path)
    footer = len(data) - 8 - metadata.serialized_size
    last = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    index = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size
    return [(footer, len(data)), *([(index, footer)] if index < footer else [])]


def run_job(path, has_filter):
    dataset = tailrace.scan(path, backend="cpu", executor="local")
    known = dict(zip(dataset.schema.names, dataset.schema.types, strict=True))
    for name, kind, condition in (
        ("n", pa.int64(), "n > 5"),
        ("s", pa.string(), "s < 'x'"),
        ("d", pa.decimal128(24, 2), "d < 30"),
    ):
        if has_filter and known.get(name) == kind:
            dataset = dataset.filter(condition)
    dataset.to_arrow().validate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--files", type=Path, nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, refused = np.random.default_rng(arguments.seed), 0
    folder = Path(tempfile.mkdtemp(prefix="tailrace-fuzz-"))
    path = folder / "mutated.parquet"
    print(f"After a crash, the file that caused it is {path}", flush=True)
    seeds = [(x.read_bytes(), metadata_spans(x)) for x in arguments.files or write_seeds(folder)]
    for _ in range(arguments.rounds):
        path.write_bytes(mutate(rng, *seeds[rng.integers(len(seeds))]))
        try:
            run_job(path, rng.random() < 0.5)
        except tailrace.TailraceError as error:
            if str(path) not in str(error):
                raise
            refused += 1
    shutil.rmtree(folder)
    print(f"{refused} refused, {arguments.rounds - refused} read")


if __name__ == "__main__":
    main()
