"""From a file to decoded columns. Opening and planning are in the time."""

import shutil
import subprocess
import sys
from pathlib import Path

import cupy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import vortex
from timing import median_seconds

import tailrace
from tailrace.kernels.vortex.container.file import VortexFile
from tailrace.kernels.vortex.container.layouts import locate
from tailrace.kernels.vortex.segments import SegmentUpload


def write_lineitem(folder, scale):
    folder = folder / f"sf{scale}"
    parquet, path = folder / "lineitem.parquet", folder / "lineitem.vortex"
    if not path.exists():
        generator = shutil.which("tpchgen-cli") or Path(sys.executable).with_name("tpchgen-cli")
        command = [generator, "parquet", "-s", scale, "--tables=lineitem", "--output-dir", folder]
        subprocess.run(command, check=True, capture_output=True)
        vortex.io.write(pq.read_table(parquet), str(folder / "draft"))
        (folder / "draft").replace(path)
    return parquet, path


def upload_only(device, path, names):
    with VortexFile(path) as file:
        located = [locate(file, column, [range(file.num_rows)]) for column in file.select(names)]
        upload = SegmentUpload(device, file, np.concatenate([c.segments() for c in located]))
        upload.transfer.finish()
        return upload


def with_vortex(path, names):
    return vortex.open(str(path)).to_arrow(names).read_all()


def uploaded(table):
    buffers = (b for column in table.columns for chunk in column.chunks for b in chunk.buffers())
    return [cupy.asarray(np.frombuffer(buffer, np.uint8)) for buffer in buffers if buffer]


def check(path, names):
    """Returns the decoded size."""
    table = tailrace.read(path, names, backend="cuda", dispatch="fused")
    for name in names:
        found = pa.chunked_array([table[name].to_arrow()])
        assert found.equals(with_vortex(path, [name])[name].cast(found.type)), name
    return table.nbytes, table.report.launches


def measure(device, folder, scale):
    parquet, path = write_lineitem(folder, scale)
    schema = pq.read_schema(parquet)
    fixed = [field.name for field in schema if "string" not in str(field.type)]
    for names in (fixed, schema.names):
        yield from compare(
            device, parquet, path, names, f"SF{scale} lineitem, {len(names)} columns"
        )


def compare(device, parquet, path, names, work):
    nbytes, launches = check(path, names)
    contenders = {
        f"Tailrace to the GPU, {launches} launches": (lambda: tailrace.read(path, names), 9),
        "floor: upload only, nothing decoded": (lambda: upload_only(device, path, names), 9),
        "vortex-data to the host": (lambda: with_vortex(path, names), 5),
        "vortex-data, then cupy.asarray": (lambda: uploaded(with_vortex(path, names)), 1),
        "PyArrow from Parquet to the host": (lambda: pq.read_table(parquet, columns=names), 3),
        "Tailrace's cpu backend": (lambda: tailrace.read(path, names, backend="cpu"), 3),
    }
    for by, (run, repeats) in contenders.items():
        seconds = median_seconds(device, run, repeats)
        yield (
            work,
            by,
            seconds,
            "" if "floor" in by else f"{nbytes / seconds / 1e9:,.1f} GB/s decoded",
        )
