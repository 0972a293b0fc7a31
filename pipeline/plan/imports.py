"""The user's own files that a module imports, found from its text."""

from __future__ import annotations

import ast
import sysconfig
from collections.abc import Iterator
from pathlib import Path


def imported_files(file: Path, text: bytes) -> list[Path]:
    """Returns the files that a module imports, directly or not, from its own folder or package.

    Installed libraries are left out.
    """
    file = file.resolve()
    if _is_installed(file):
        return []
    outside = (folder for folder in file.parents if not (folder / "__init__.py").exists())
    roots = {file.parent, next(outside, file.parent)}
    found, waiting = {file}, [(file, text)]
    for importer, source in waiting:
        for other in _candidates(importer, source, roots):
            if other not in found and other.is_file():
                found.add(other)
                waiting.append((other, other.read_bytes()))
    return sorted(found - {file})


def _candidates(importer: Path, source: bytes, roots: set[Path]) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        above, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
        for start in importer.parents[level - 1 : level] if level else roots:
            for alias in node.names:
                place = start
                for part in filter(None, f"{above}.{alias.name}".split(".")):
                    place /= part
                    yield from (place.with_suffix(".py"), place / "__init__.py")


def _is_installed(file: Path) -> bool:
    in_packages = {"site-packages", "dist-packages"}.intersection(file.parts)
    return bool(in_packages) or file.is_relative_to(sysconfig.get_path("stdlib"))
