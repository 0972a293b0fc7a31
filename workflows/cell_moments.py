"""Write synthetic cells to Vortex files, then decode them and compute moments through a cluster.

python workflows/cell_moments.py DIR [BACKEND]
"""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from example_data import install_example, subject_cells

import tailrace

SUBJECTS = 10_000


def main(folder: str, backend: str = "auto") -> pa.Table:
    cells = subject_cells(SUBJECTS)
    half = cells.num_rows // 2
    files = {"cells-0.vortex": cells[:half], "cells-1.vortex": cells[half:]}
    job = install_example("cell_moments.yaml", Path(folder), files)
    result = tailrace.run(job, overrides={"cluster.backend": backend}, overwrite=True)
    moments = result.to_arrow()
    failed = pc.sum(pc.not_equal(moments["status"], 0)).as_py()
    print(f"{moments.num_rows:,} cells, {failed} with a status other than 0")
    return moments


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
