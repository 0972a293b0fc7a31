"""Python's constants as C++, so that each is defined once."""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Iterator
from types import ModuleType

import numpy as np

from tailrace.kernels.moments import rule
from tailrace.kernels.runtime import sources

BLOCK = 128
OPTIONS = ("--fmad=false", f"-DBLOCK={BLOCK}u")


@functools.cache
def source(name: str, *more: ModuleType) -> str:
    """A `.cu` file, after the rules and the public constants of `rule.py` and of `more` modules."""
    nodes = np.concatenate([rule.gauss_legendre(pairs + 1) for pairs in range(rule.MAX_PAIRS)])
    lines = [line for module in (rule, *more) for line in _constants(module)]
    lines.append(f"__device__ __align__(16) const double NODES[] = {_braced(nodes.flat)};")
    return "\n".join([*lines, sources.load(name)])


def _constants(module: ModuleType) -> Iterator[str]:
    for name, value in vars(module).items():
        if isinstance(value, enum.EnumType) and value.__module__ == module.__name__:
            members: list[enum.Enum] = list(value)
            yield from (f"constexpr int {member.name} = {member.value};" for member in members)
        elif name.isupper() and not name.startswith("_"):
            if isinstance(value, tuple):
                yield f"__constant__ const double {name}[] = {_braced(value)};"
            else:
                kind = "int" if isinstance(value, int) else "double"
                yield f"constexpr {kind} {name} = {value!r};"


def _braced(values: Iterable[float]) -> str:
    return f"{{{', '.join(repr(float(value)) for value in values)}}}"
