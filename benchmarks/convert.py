"""Peak memory of `tailrace convert` as its input grows, beside converting in one piece.

python benchmarks/convert.py [SCALE...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

WHOLE = """
import sys, pyarrow.parquet, vortex
vortex.io.write(pyarrow.parquet.read_table(sys.argv[1]), sys.argv[2])
"""


def peak_mebibytes(*arguments):
    process = subprocess.Popen([sys.executable, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss >> 10


def main(scales):
    generator = Path(sys.executable).with_name("tpchgen-cli")
    for scale in scales:
        with tempfile.TemporaryDirectory() as folder:
            options = ["-s", scale, "--tables=lineitem", "--output-dir", folder]
            subprocess.run([generator, "parquet", *options], check=True, capture_output=True)
            files = f"{folder}/lineitem.parquet", f"{folder}/lineitem.vortex"
            ours = peak_mebibytes("-m", "tailrace", "convert", *files)
            whole = peak_mebibytes("-c", WHOLE, *files)
        print(f"SF{scale} lineitem: tailrace convert {ours:,} MiB; in one piece {whole:,} MiB")


if __name__ == "__main__":
    main(sys.argv[1:] or ["1", "4"])
