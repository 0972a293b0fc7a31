"""Write synthetic cells to Vortex files, then sum their moments by subject through a cluster.

python workflows/subject_moments.py DIR [BACKEND]
"""

import sys
from pathlib import Path

import pyarrow as pa

import tailrace
from tailrace.pipeline.cli.demo import install_example, subject_cells
from tailrace.pipeline.cli.text import format_rows

SUBJECTS = 2_000


def main(folder: str, backend: str = "auto") -> pa.Table:
    cells = subject_cells(SUBJECTS)
    cut = cells.num_rows // 3  # through the middle of a subject
    files = {"subjects-0.vortex": cells[:cut], "subjects-1.vortex": cells[cut:]}
    job = install_example("subject_moments.yaml", Path(folder), files)
    sums = tailrace.run(job, overrides={"cluster.backend": backend}, overwrite=True).to_arrow()
    print(format_rows(sums[:5]))
    return sums


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
