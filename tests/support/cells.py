"""Cells to test with: the reference file's, and random ones of the kinds that it leaves out."""

import functools
from pathlib import Path

import numpy as np
import pyarrow.csv
from numpy.polynomial.polynomial import polyfromroots

NAMES = ("left", "right", "c0", "c1", "c2", "c3")
INF = np.inf


@functools.cache
def reference():
    """600 cells in ten families, integrated in 80-bit arithmetic and checked against Arb."""
    table = pyarrow.csv.read_csv(Path(__file__).parents[1] / "data/moment-reference.csv.gz")
    groups = NAMES, [f"m{k}" for k in range(25)], [f"a{k}" for k in range(25)]
    return [np.column_stack([table[name] for name in names]) for names in groups]


def sized(rng, lowest, highest, count=None):
    """Of either sign, with a uniform power of ten."""
    return rng.choice([-1, 1], count) * 10 ** rng.uniform(lowest, highest, count)


def anything(rng):
    left = sized(rng, -3, 1.6)
    return left, left + abs(sized(rng, -6, 2)), *sized(rng, -4, 2, 4)


def several_peaks(rng):
    return -8, 8, *polyfromroots(rng.uniform(-7, 7, 3)) * sized(rng, -1, 11)


def merging_peaks(rng):
    roots = rng.uniform(-3, 3) + sized(rng, -9, 0, 3) * (0, 1, rng.choice([1, 1e3]))
    return -4, 4, *polyfromroots(roots) * sized(rng, 0, 16)


def peak_near_an_end(rng):
    end, slope = rng.uniform(-5, 5), sized(rng, 0, 15)
    cubic = polyfromroots([end + rng.uniform(-30, 30) / slope, 9, -11]) * slope / 100
    return (*sorted([end, end + sized(rng, -1, 0.5)]), *cubic)


def huge_bounds(rng):
    return -abs(sized(rng, 1, 45)), abs(sized(rng, 1, 45)), *sized(rng, -3, 1, 4)


def underflowing(rng):
    angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(36, 42)
    z, eta, slope = distance * np.cos(angle), distance * np.sin(angle), sized(rng, -2, 0.5)
    width = rng.choice([abs(sized(rng, -3, 0)), INF])
    return (*sorted([z, z + np.copysign(width, z)]), eta - slope * z, slope, 0, 0)


def tiny(rng):
    size = abs(sized(rng, -100, -5))
    return (*sorted(rng.normal(0, size, 2)), *rng.normal(0, 3, 4) / size ** np.arange(4))


def steep_tails(rng):
    slope, end = sized(rng, 0, 150), rng.normal(0, 3)
    left, right = rng.permutation([(-INF, INF), (-INF, end), (end, INF)])[0]
    return left, right, -slope * rng.normal(0, 3), slope, 0, 0


def needles(rng):
    """Peaks narrower than the spacing of float64, some at an end or of a multiple root."""
    denominator = rng.choice([1, 3, 7])
    cubic = polyfromroots(rng.integers(-4, 5, 3)) * denominator ** np.arange(4)
    cubic = cubic * 2.0 ** rng.integers(40, 480)
    return rng.integers(-3, 1), rng.integers(1, 4), cubic[0] + rng.normal(0, 3), *cubic[1:]


FAMILIES = (
    *(anything, several_peaks, merging_peaks, peak_near_an_end, huge_bounds),
    *(underflowing, tiny, steep_tails, needles),
)


def random_cells(family, count, seed=0):
    rng = np.random.default_rng(seed)
    return np.array([family(rng) for _ in range(count)], np.float64)
