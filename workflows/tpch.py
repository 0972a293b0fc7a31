"""Generate TPC-H's lineitem, convert it to Vortex, and run queries 1 and 6 through a cluster.

python workflows/tpch.py DIR [BACKEND [SCALE]]        (needs the tpchgen-cli package)
"""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa

import tailrace
from tailrace.pipeline.cli.demo import install_example, write_tpch
from tailrace.pipeline.cli.text import format_rows


def write_lineitem(data: Path, scale: str) -> None:
    files = write_tpch(data, scale), data / "lineitem.vortex"
    subprocess.run([sys.executable, "-m", "tailrace", "convert", *files], check=True)


def main(folder: str, backend: str = "auto", scale: str = "0.1") -> list[pa.Table]:
    jobs = [install_example(f"tpch_{query}.yaml", Path(folder), {}) for query in ("q1", "q6")]
    if not Path(folder, "data/lineitem.vortex").exists():
        write_lineitem(Path(folder, "data"), scale)
    answers = [tailrace.run(job, overrides={"cluster.backend": backend}).to_arrow() for job in jobs]
    print(*map(format_rows, answers), sep="\n\n")
    return answers


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
