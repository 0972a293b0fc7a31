"""Moments and calibration, with inputs and results on the device."""

from pathlib import Path

import baseline
import cupy
import numpy as np
import pyarrow.csv
from figures import Figure, milliseconds

import tailrace
from tailrace.kernels.moments.inputs import CELL_COLUMNS
from tailrace.pipeline.cli.example_data import biobank_rows, example_spline, typical_cells

CHECKED_CELLS = 100_000
HARD_FAMILIES = ("wide", "steep", "tail", "far_tail", "whole_line")


def measure(device, tables):
    count, rng = tables.cells, np.random.default_rng(0)
    splines = example_spline(rng), example_spline(rng)
    rows = biobank_rows(count // 20)
    q, b = (device.upload(rows[name].to_numpy()) for name in "qb")
    intercepts = tailrace.calibrate(q, b, *splines).intercept
    table = tailrace.cells(intercepts, b, *splines)
    mix = cupy.stack([table[name].tensor()[:count] for name in CELL_COLUMNS], axis=1)
    typical = device.upload(typical_cells(rng, count))
    families = reference_families()
    scattered = {"typical, 1% hard": np.vstack([families[name] for name in HARD_FAMILIES])}
    scattered["typical, 1% wide"] = families["wide"]
    for degree in (9, 21):
        yield from compare(device, "typical", typical, degree, on_cpu=True)
        yield from compare(device, "model mix", mix, degree, on_cpu=True)
        for kind, hard in scattered.items():
            cells = typical.copy()
            cells[rng.choice(count, count // 100, False)] = drawn(rng, hard, count // 100)
            yield from compare(device, kind, cells, degree)
        for kind, cells in families.items():
            if kind != "typical":
                yield from compare(device, kind, drawn(rng, cells, count // 4), degree)
    needles = np.array([(-4, 4, 1e20 * shift, 1e20, 0, 1) for shift in rng.normal(size=99)])
    yield from compare(device, "slope 1e20", drawn(rng, needles, count // 256), 9)

    def timed(work, by, run, items, unit):
        return Figure(work, by, items / milliseconds(device, run, 5) / 1e3, f"M {unit}/s")

    moments, ones = tailrace.moments(typical), cupy.ones(10)
    for kind, cells in ("typical", typical), ("model mix", mix):
        run = lambda cells=cells: tailrace.moments(cells, value=True)  # noqa: E731
        yield timed(f"{kind}, degree 9 and value", "Tailrace", run, count, "cells")
    yield timed("expect, degree 9", "Tailrace", lambda: moments.expect(ones), count, "cells")
    yield timed(
        "cells", "Tailrace", lambda: tailrace.cells(intercepts, b, *splines), len(table), "cells"
    )
    work, on_host = f"calibrate {len(q):,} rows", (rows["q"], rows["b"], *splines, "cpu")
    np.testing.assert_allclose(intercepts.get(), tailrace.calibrate(*on_host).intercept, 0, 1e-10)
    yield timed(work, "Tailrace", lambda: tailrace.calibrate(q, b, *splines), len(q), "rows")
    yield timed(work, "its cpu backend", lambda: tailrace.calibrate(*on_host), len(q), "rows")


def reference_families():
    table = pyarrow.csv.read_csv(Path(__file__).parents[1] / "tests/data/moment-reference.csv.gz")
    cells, family = np.column_stack([table[n] for n in CELL_COLUMNS]), np.array(table["family"])
    return {name: cells[family == name] for name in dict.fromkeys(family)}


def drawn(rng, cells, count):
    return cupy.asarray(cells)[cupy.asarray(rng.integers(0, len(cells), count))]


def scratch_bytes(run):
    """What the memory pool had to hold for a call, beyond its results."""
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        result = run()
    return pool.total_bytes() - result.values.nbytes - result.status.nbytes


def compare(device, kind, cells, degree, on_cpu=False):
    scratch = scratch_bytes(lambda: tailrace.moments(cells, degree)) / len(cells)
    ours = f"Tailrace, {scratch:.0f} B/cell of scratch"
    contenders = {
        ours: (cells, lambda: tailrace.moments(cells, degree).values, 9),
        "the baseline": (cells, baseline.on_device(device, cells, degree), 3),
    }
    if on_cpu:
        host = cells.get()
        run = lambda: tailrace.moments(host, degree, backend="cpu").values  # noqa: E731
        contenders["Tailrace's cpu backend"] = host, run, 3
    if kind == "typical":
        part = host[: len(host) // 8]
        for kernel in (baseline.plain, baseline.vectorised):
            run = lambda kernel=kernel: baseline.on_cpu(kernel, part, degree)  # noqa: E731
            contenders[f"384 nodes on the CPU, {kernel.__name__}"] = part, run, 3
    expected = tailrace.moments(cells[:CHECKED_CELLS], degree, backend="cpu").values[:, ::2]
    for by, (batch, run, repeats) in contenders.items():
        if by.startswith("Tailrace") or kind == "typical":  # the baseline is wrong on hard cells
            found = cupy.asnumpy(run()[:CHECKED_CELLS, ::2])
            np.testing.assert_allclose(found, expected[: len(batch)], rtol=1e-10, atol=1e-300)
        rate = len(batch) / milliseconds(device, run, repeats) / 1e3
        yield Figure(f"{kind}, degree {degree}", by, rate, "M cells/s")
