"""Tailrace beside its peers on one GPU, as one table.

python benchmarks/run.py [--only moments] [--scale 10] [--cells 16777216] [--data FOLDER]
"""

import argparse
import tempfile
from pathlib import Path

import decode
import jobs
import launch
import moments

import tailrace
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.pipeline.progress import announce
from tailrace.pipeline.text import aligned


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", default="10", help="the TPC-H scale factor")
    parser.add_argument("--cells", type=int, default=2**24)
    parser.add_argument("--data", type=Path, help="keep the generated files here, for another run")
    parser.add_argument("--only", action="append", choices=["decode", "moments", "jobs", "launch"])
    arguments = parser.parse_args()
    device = tailrace.device("cuda")
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.data or Path(temporary)
        parts = {
            "decode": decode.measure(device, folder, arguments.scale),
            "moments": moments.measure(device, arguments.cells),
            "launch": launch.measure(device),
            "jobs": jobs.measure(device, folder, arguments.scale),
        }
        results = []
        for result in (result for name in arguments.only or parts for result in parts[name]):
            announce(f"{result[0]}, {result[1]}: {1000 * result[2]:,.2f} ms")
            results.append(result)
    print(
        f"{device.name}, {usable_cores()} cores; medians after a warm-up, files in the page cache"
    )
    rows, previous = [("work", "by", "ms", "rate")], None
    for work, by, seconds, rate in results:
        rows.append((work if work != previous else "", by, f"{1000 * seconds:,.2f}", rate))
        previous = work
    print(aligned(rows, "<<>>"))


if __name__ == "__main__":
    main()
