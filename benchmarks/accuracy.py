"""Plots the worst error in each reference family, beside the baseline's.

python benchmarks/accuracy.py docs/moment-errors.png [cuda | emulate]
"""

import sys
from pathlib import Path

import baseline
import numpy as np
import pyarrow.csv
from matplotlib.figure import Figure

import tailrace
from tailrace.kernels.moments.inputs import CELL_COLUMNS

DEGREE = 21


def main(image, backend="cuda"):
    table = pyarrow.csv.read_csv(Path(__file__).parents[1] / "tests/data/moment-reference.csv.gz")
    groups = CELL_COLUMNS, *([f"{letter}{k}" for k in range(DEGREE + 1)] for letter in "ma")
    cells, exact, scale = (np.column_stack([table[name] for name in names]) for names in groups)
    family, device = np.array(table["family"]), tailrace.device(backend)
    names = list(dict.fromkeys(family))
    results = {
        "Tailrace": tailrace.moments(cells, DEGREE, backend=backend).values,
        "384 nodes, or the recurrence": baseline.on_device(device, device.upload(cells), DEGREE)(),
    }
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for (label, values), marker in zip(results.items(), "os", strict=True):
        errors = (abs(device.download(values) - exact) / scale).max(axis=1)
        worst = [errors[family == name].max() for name in names]
        axes.semilogx(worst, [name.replace("_", " ") for name in names], marker, label=label)
        print(label, *(f"{name} {error:.0e}" for name, error in zip(names, worst, strict=True)))
    axes.axvline(1e-12, color="grey", linestyle="--", label="the promise, 1e-12")
    axes.set_xlabel(f"worst |error| / $A_k$ over 60 cells and degrees 0 to {DEGREE}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(image, dpi=110)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
