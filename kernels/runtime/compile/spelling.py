"""Python values as C++ text. Nothing but names, numbers and types can pass into source this way."""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType

import numpy as np

from tailrace.kernels.errors import UsageError

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_TYPES = {
    **{"b1": "bool", "f2": "__half", "f4": "float", "f8": "double"},
    **{"i1": "signed char", "i2": "short", "i4": "int", "i8": "long long"},
    **{"u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned", "u8": "unsigned long long"},
}
_SUFFIXES = {"f4": "f", "i8": "ll", "u4": "u", "u8": "ull"}


def with_constants(source: str, constants: Mapping[str, object]) -> str:
    """As options, the macros would also reach the compiler's own headers."""
    for name in constants:
        if not (isinstance(name, str) and re.fullmatch(_NAME, name)):
            raise UsageError(f"a constant's name must be a C identifier; got {name!r}")
    lines = "".join(f"#define {name} {spelt(value)}\n" for name, value in constants.items())
    return f'{lines}#line 1 "kernel.cu"\n{source}' if lines else source


def instance(name: str, template_arguments: Sequence[object] = ()) -> str:
    if not (isinstance(name, str) and re.fullmatch(rf"{_NAME}(::{_NAME})*", name)):
        raise UsageError(f"a kernel's name must be a C++ identifier; got {name!r}")
    return f"{name}<{', '.join(map(spelt, template_arguments))}>" if template_arguments else name


def spelt(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return str(bool(value)).lower()
    if isinstance(value, int | float | np.integer | np.floating):
        number = int(value) if isinstance(value, int | np.integer) else float(value)
        if not (-(2**63) < number < 2**64 if isinstance(number, int) else math.isfinite(number)):
            raise UsageError(f"{value!r} has no literal in C++")
        suffix = _SUFFIXES.get(value.dtype.str[1:], "") if isinstance(value, np.generic) else ""
        return f"({number!r}{suffix})" if repr(number)[0] == "-" else f"{number!r}{suffix}"
    if isinstance(value, str) and value in ("float", "int", "uint"):
        raise UsageError(f"{value!r} differs between NumPy and C; give a size, as in {value}32")
    try:
        # NumPy takes None for float64.
        return _TYPES[np.dtype(value).str[1:] if value is not None else ""]  # type: ignore[call-overload]
    except (KeyError, SyntaxError, TypeError, ValueError):
        raise UsageError(f"{value!r} is no number, truth value or numeric dtype") from None


def constants(module: ModuleType) -> Iterator[str]:
    """A module's public constants as C++, so that each is defined once."""
    for name, value in vars(module).items():
        if isinstance(value, enum.EnumType) and value.__module__ == module.__name__:
            members: list[enum.Enum] = list(value)
            yield from (f"constexpr int {member.name} = {member.value};" for member in members)
        elif name.isupper() and not name.startswith("_"):
            if isinstance(value, tuple):
                yield f"__constant__ const double {name}[] = {braced(value)};"
            else:
                yield f"constexpr auto {name} = {value!r};"


def braced(values: Iterable[float]) -> str:
    return f"{{{', '.join(repr(float(value)) for value in values)}}}"
