"""What precedes the source of every kernel for moments."""

from __future__ import annotations

import functools
from types import ModuleType

import numpy as np

from tailrace.kernels.moments import rule
from tailrace.kernels.runtime.compile import sources, spelling

BLOCK = 128
OPTIONS = ("--fmad=false", f"-DBLOCK={BLOCK}u")


@functools.cache
def source(name: str, *more: ModuleType) -> str:
    """Returns a `.cu` file's text, after the rules and the constants of `rule.py` and `more`."""
    nodes = np.concatenate([rule.gauss_legendre(pairs + 1) for pairs in range(rule.MAX_PAIRS)])
    lines = [line for module in (rule, *more) for line in spelling.constants(module)]
    lines.append(f"__device__ __align__(16) const double NODES[] = {spelling.braced(nodes.flat)};")
    return "\n".join([*lines, sources.load(name)])
