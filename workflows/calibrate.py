"""Write a synthetic biobank to a Vortex file, then calibrate every subject through a cluster.

python workflows/calibrate.py DIR [BACKEND]
"""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from example_data import biobank_rows, install_example

import tailrace


def main(folder: str, backend: str = "auto", subjects: int = 500_000) -> pa.Table:
    job = install_example(
        "calibrate.yaml", Path(folder), {"biobank.vortex": biobank_rows(subjects)}
    )
    result = tailrace.run(job, overrides={"cluster.backend": backend}, overwrite=True)
    rows = result.to_arrow()
    failed = pc.sum(pc.not_equal(rows["status"], 0)).as_py()
    print(f"{rows.num_rows:,} synthetic subjects, {failed} with a status other than 0")
    return rows


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2] if len(sys.argv) == 3 else "auto")
