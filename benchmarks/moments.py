"""Moments, with cells and results on the device."""

from pathlib import Path

import numpy as np
from timing import median_seconds

import tailrace
from tailrace.pipeline.demo import subject_cells, typical_cells

CHECKED_CELLS = 100_000


def baseline(device, cells, degree):
    source = Path(__file__).with_name("baseline.cu").read_text()
    kernel = device.compile(source, [f"-DMAX_DEGREE={degree}"]).kernel("baseline")
    rule = [device.upload(table) for table in np.polynomial.legendre.leggauss(384)]

    def run():
        out = device.empty((len(cells), degree + 1), np.float64)
        kernel.launch(cells, *rule, np.int64(len(cells)), out, grid=-(-len(cells) // 8), block=256)
        return out

    return run


def measure(device, count):
    typical = typical_cells(np.random.default_rng(0), count)
    with_tails = np.column_stack(subject_cells(count // 20).drop_columns("subject").columns)
    for degree in (9, 21):
        yield from compare(device, typical, degree, "typical cells", has_tails=False)
        yield from compare(device, with_tails, degree, "cells, 1 in 10 a tail", has_tails=True)


def compare(device, host_cells, degree, kind, has_tails):
    cells = device.upload(host_cells)
    contenders = {"Tailrace on the GPU": (lambda: tailrace.moments(cells, degree).values, 9)}
    if not has_tails:
        contenders["384 nodes, a warp per cell"] = baseline(device, cells, degree), 3
    contenders["Tailrace's cpu backend"] = (
        lambda: tailrace.moments(host_cells, degree, backend="cpu").values,
        1,
    )
    expected = tailrace.moments(host_cells[-CHECKED_CELLS:], degree, backend="cpu").values
    for by, (run, repeats) in contenders.items():
        found = run()[-CHECKED_CELLS:]
        found = device.download(found) if device.owns(found) else found
        np.testing.assert_allclose(found[:, ::2], expected[:, ::2], rtol=1e-10, atol=1e-300)
        seconds = median_seconds(device, run, repeats)
        work = f"{len(cells):,} {kind}, degree {degree}"
        yield work, by, seconds, f"{len(cells) / seconds / 1e6:,.0f} M cells/s"
