"""`.cu` and `.cuh` files as self-contained text.

In ours, quoted includes are paths under `kernels/`. They are inlined, so that the compile
cache's key covers every line that went into a kernel.
"""

from __future__ import annotations

import codecs
import functools
import re
from pathlib import Path

from tailrace.kernels.errors import UsageError

MAX_USER_BYTES = 8 << 20
MAX_INCLUDE_DEPTH = 32
_LEAST_FILE_BYTES = 1024  # so that the size also limits how many files are opened
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_USERS_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"\s*(//.*|/\*.*\*/\s*)?')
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


def without_comments(source: str) -> str:
    return _COMMENT.sub("", source)


def load_users(path: Path) -> str:
    """A user's file, with the files that it includes in quotes from beside it."""
    once, room = set[Path](), MAX_USER_BYTES

    def inlined(path: Path, above: tuple[Path, ...]) -> str:
        nonlocal room
        data = read_limited(path, MAX_USER_BYTES)
        room -= len(data) + _LEAST_FILE_BYTES
        if room < 0 or len(above) > MAX_INCLUDE_DEPTH:
            raise UsageError(
                f"{above[0] if above else path}: with what it includes, it has over "
                f"{MAX_USER_BYTES:,} bytes or {MAX_INCLUDE_DEPTH} levels"
            )
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
        name = re.sub(r"[^\w .+-]", "_", path.name)
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            include = _USERS_INCLUDE.fullmatch(line)
            if re.fullmatch(r"\s*#\s*pragma\s+once\s*", line):
                once.add(path)
                line = ""
            elif include and (other := (path.parent / include[1]).resolve()).is_file():
                is_done = other in once or other in (*above, path)
                resumed = f'#line {number + 1} "{name}"'
                line = "" if is_done else inlined(other, (*above, path)) + resumed
            lines.append(line)
        return "\n".join(lines) + "\n"

    return inlined(path.expanduser().resolve(), ())


def read_limited(path: Path, most: int) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path}: it is not a regular file")
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(data) > most:
        raise UsageError(f"{path} is larger than {most:,} bytes")
    return data
