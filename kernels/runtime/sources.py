"""Our `.cu` and `.cuh` files as self-contained text.

Quoted includes are paths under `kernels/`. They are inlined, so that the compile cache's key
covers every line that went into a kernel.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_INCLUDE = re.compile(r'#include "([\w/.]+)"')


def expand(text: str, name: str = "generated.cu") -> str:
    return _expand(text, name, set())


@functools.cache
def load(name: str) -> str:
    return expand(_read(name), name)


@functools.cache
def _read(name: str) -> str:
    return (_ROOT / name).read_text(encoding="utf-8")


def _expand(text: str, name: str, seen: set[str]) -> str:
    lines = [f'#line 1 "{name}"']
    for number, line in enumerate(text.splitlines(), 1):
        include = _INCLUDE.fullmatch(line)
        if include and include[1] not in seen:
            seen.add(include[1])
            lines += [_expand(_read(include[1]), include[1], seen), f'#line {number + 1} "{name}"']
        else:
            lines.append("" if include or line == "#pragma once" else line)
    return "\n".join(lines) + "\n"
