"""Write synthetic cells to Vortex files, then sum their moments by subject through a cluster.

python workflows/subject_moments.py DIR [BACKEND]        (needs the pandas package)
"""

import sys
from pathlib import Path

import pyarrow as pa
from example_data import install_example, subject_cells

import tailrace

SUBJECTS = 2_000


def main(folder: str, backend: str = "auto") -> pa.Table:
    cells = subject_cells(SUBJECTS)
    cut = cells.num_rows // 3  # through the middle of a subject
    files = {"subjects-0.vortex": cells[:cut], "subjects-1.vortex": cells[cut:]}
    job = install_example("subject_moments.yaml", Path(folder), files)
    sums = tailrace.run(job, overrides={"cluster.backend": backend}, overwrite=True).to_arrow()
    print(sums[:5].to_pandas().to_string(index=False))
    return sums


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
