"""Generate the tables of TPC-H, convert them to Vortex, and run its 22 queries as SQL.

python workflows/tpch.py DIR [BACKEND [SCALE [q01 q02 ...]]]

It needs the tpchgen-cli and pandas packages.
"""

import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from example_data import TPCH_QUERIES, tpch_query, write_tpch_tables

import tailrace

SHOWN_ROWS = 5
SUPPLIERS_PER_SCALE = 10_000
MOST_BYTES_AT_ONCE = 1_000_000  # A smaller file is not worth starting a process for.


def write_tables(data: Path, scale: str) -> dict[str, Path]:
    """Returns each table's Vortex file. Files from an earlier run are kept."""
    files = write_tpch_tables(data, scale)
    if abs(pq.read_metadata(files["supplier"]).num_rows - SUPPLIERS_PER_SCALE * float(scale)) > 1:
        sys.exit(f"{data} has the tables of another scale than {scale}")
    for path in files.values():
        converted = path.with_suffix(".vortex")
        if converted.exists():
            continue
        if path.stat().st_size <= MOST_BYTES_AT_ONCE:
            tailrace.read(path).write(converted)
        else:  # The command streams the rows, so the table need not fit in memory.
            command = [sys.executable, "-m", "tailrace", "convert"]
            subprocess.run([*command, path, converted], check=True)
    return {name: path.with_suffix(".vortex") for name, path in files.items()}


def main(
    folder: str, backend: str = "auto", scale: str = "0.1", *queries: str
) -> dict[str, pa.Table]:
    tables, answers = write_tables(Path(folder, "data"), scale), {}
    for name in queries or TPCH_QUERIES:
        text, params = tpch_query(name, float(scale))
        start = time.perf_counter()
        query = tailrace.sql(text, tables=tables, params=params, backend=backend, executor="local")
        answer = answers[name] = query.to_arrow()
        print(f"{name}: {len(answer):,} rows in {time.perf_counter() - start:.2f} s")
        print(answer[:SHOWN_ROWS].to_pandas().to_string(index=False), end="\n\n")
    return answers


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
