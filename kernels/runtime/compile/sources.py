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
_COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'\\?.'""", re.DOTALL)
_DIRECTIVE = re.compile(
    r'\s*(?P<all>#\s*(?:include\s*"(?P<file>[^"]+)"|pragma\s+once\b|(?P<condition>if|endif)))'
)
_ROOT = Path(__file__).parents[2]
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
    """With spaces in their place, so that everything else stays where it is."""

    def blanked(found: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", found[0]) if found[0][0] == "/" else found[0]

    return _COMMENT_OR_LITERAL.sub(blanked, source)


def load_users(path: Path) -> str:
    """A user's file, with the files that it includes in quotes from beside it."""
    return _Inliner().inlined(path.expanduser().resolve(), ())


class _Inliner:
    """Only the compiler knows which conditions hold, so `#pragma once` becomes a guard."""

    def __init__(self) -> None:
        self._room, self._open_conditions = MAX_USER_BYTES, 0
        self._guards: dict[Path, str] = {}
        self._done: set[Path] = set()  # included once, whatever the conditions

    def inlined(self, path: Path, above: tuple[Path, ...]) -> str:
        text, name = self._read(path, above), re.sub(r"[^\w .+-]", "_", path.name)
        lines, is_once, is_certain = [f'#line 1 "{name}"'], False, not self._open_conditions
        pairs = zip(text.split("\n"), without_comments(text).split("\n"), strict=True)
        for number, (line, bare) in enumerate(pairs, 1):
            found = _DIRECTIVE.match(bare)
            if found and found["condition"]:
                self._open_conditions += -1 if found["condition"] == "endif" else 1
            elif found:
                before, after = line[: found.start("all")], line[found.end() :]
                other = (path.parent / found["file"]).resolve() if found["file"] else None
                if other is None or other in self._done or other in (*above, path):
                    is_once, line = is_once or other is None, before + after
                elif other.is_file():
                    inner = self.inlined(other, (*above, path))
                    line = f'{before}\n{inner}#line {number} "{name}"\n{after}'
            lines.append(line)
        if is_once:
            guard = self._guards.setdefault(path, f"TAILRACE_ONCE_{len(self._guards)}")
            lines = [f"#ifndef {guard}", f"#define {guard}", *lines, "#endif"]
            self._done.update([path] * is_certain)
        return "\n".join(lines) + "\n"

    def _read(self, path: Path, above: tuple[Path, ...]) -> str:
        data = read_limited(path, MAX_USER_BYTES)
        self._room -= len(data) + _LEAST_FILE_BYTES
        if self._room < 0 or len(above) > MAX_INCLUDE_DEPTH:
            raise UsageError(
                f"{above[0] if above else path}: with what it includes, it has over "
                f"{MAX_USER_BYTES:,} bytes or {MAX_INCLUDE_DEPTH} levels"
            )
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
        return re.sub(r"\r\n?", "\n", text)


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
