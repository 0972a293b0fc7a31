"""Tailrace beside the floor and its peers on one GPU: a table, results.json and charts."""

import argparse
import importlib
import importlib.metadata
import json
import sys
import tempfile
import time
from pathlib import Path

from figures import FAILED
from tables import Tables

import tailrace
from tailrace.kernels.runtime.cores import usable_cores
from tailrace.pipeline.cli.text import aligned
from tailrace.pipeline.job.progress import announce

FORMAT_VERSION = 1
PARTS = (
    "jobs",
    "writes",
    "processes",
    "operations",
    "training",
    "reads",
    "parquet",
    "decoders",
    "starts",
    "launch",
)
SLOW_PARTS = ("queries", "aggregates", "moments", "fit", "memory", "convert", "growth")
MODULES = {"fit": "fits"}
NEED_NO_GPU = {"convert", "growth"}
PEERS = ("duckdb", "pyarrow", "vortex-data")
# For a few copies of a decoded table, in this process and a worker.
DEVICE_BYTES_PER_SCALE = 4 * 10**9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=[*PARTS, *SLOW_PARTS])
    parser.add_argument("--scale", type=float, help="TPC-H's; by default 10, if the GPU has room")
    parser.add_argument("--cells", type=int, default=2**24, help="for the moments")
    parser.add_argument("--data", type=Path, help="keep the generated files here, for another run")
    parser.add_argument("--disk", type=Path, help="a folder on a disk; by default a temporary one")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--cudf-python", default=sys.executable, help="an interpreter with cuDF")
    parser.add_argument(
        "--file",
        action="append",
        default=[],
        help="a name or a pattern: a file of `parquet`; or for `queries`, any of q01 to q22, "
        "vortex, parquet, local, cluster, cudf and two-workers",
    )
    options = parser.parse_args()
    names = options.only or PARTS
    started, figures = time.perf_counter(), []
    device = None if NEED_NO_GPU.issuperset(names) else tailrace.device("cuda")
    room = device.total_memory // DEVICE_BYTES_PER_SCALE if device else 10
    with tempfile.TemporaryDirectory() as temporary:
        scale = options.scale or min(max(room, 1), 10)
        folder = options.data or Path(temporary)
        tables = Tables(
            folder, scale, options.cells, options.cudf_python, options.disk, options.file
        )
        for name in names:
            for figure in importlib.import_module(MODULES.get(name, name)).measure(device, tables):
                announce(f"[{time.perf_counter() - started:3.0f} s] {figure}")
                figures.append(figure)
            if device:
                device.release_memory()
    report(device, figures, time.perf_counter() - started, options.out, names)
    sys.exit(any(figure.by == FAILED for figure in figures))


def report(device, figures, seconds, folder, parts):
    machine = f"{device.name if device else 'no GPU'}, {usable_cores()} CPU cores"
    rows = [("work", "by", "", "", "")]
    for previous, figure in zip([None, *figures], figures, strict=False):
        work = "" if previous and previous.work == figure.work else figure.work
        rows.append((work, figure.by, figure.number, figure.unit, figure.note))
    print(f"{machine}; measured in {seconds:.0f} s\n{aligned(rows, '<<><<')}")

    versions = {name: importlib.metadata.version(name) for name in PEERS}
    results = {
        "format_version": FORMAT_VERSION,
        "machine": machine,
        "versions": {
            "tailrace": tailrace.__version__,
            **versions,
            **(device.versions() if device else {}),
        },
        "seconds": seconds,
        "figures": [figure._asdict() for figure in figures],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    for part in {"reads", "queries"}.intersection(parts):
        draw = getattr(importlib.import_module("chart"), f"draw_{part}")
        draw(figures, machine, folder / f"{part}.png")


if __name__ == "__main__":
    main()
