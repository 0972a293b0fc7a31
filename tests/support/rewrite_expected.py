"""Take a corpus file's expected contents from the installed vortex-data's own reader.

Usage: python rewrite_expected.py FILE.vortex

0.36.1 drops the validity of nullable structs when it writes, so what it was given is not what its
file holds.
"""

import sys
from pathlib import Path

import pyarrow as pa
import vortex

if __name__ == "__main__":
    path = Path(sys.argv[1]).with_suffix(".arrow")
    schema = pa.ipc.open_file(path).schema
    stored = vortex.open(sys.argv[1]).to_arrow().read_all()
    with pa.ipc.new_file(str(path), schema) as sink:
        sink.write_table(pa.Table.from_pylist(stored.to_pylist(), schema))
