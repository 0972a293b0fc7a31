"""Noticing the folders of table formats, whose metadata says which of their files count."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tailrace.pipeline.inputs import hive
from tailrace.pipeline.inputs.stores import Matches, Store

DELTA, SPARK_STREAM = "Delta", "Spark streaming"
# For each, a folder within the table's and the name of a file in that. The first that fits counts.
_SIGNS = {
    DELTA: ("_delta_log", r"[0-9]{20}\.(json|checkpoint\..*)"),
    "Iceberg": ("metadata", r"[^/]*\.metadata\.json(\.gz)?"),
    "Hudi": (".hoodie", r"hoodie\.properties"),
    SPARK_STREAM: ("_spark_metadata", r"[0-9]+(\.compact)?"),
}
_SIGN = re.compile("|".join(f"(?:^|/)({re.escape(a)})/(?:{b})$" for a, b in _SIGNS.values()))


def find_tables(
    store: Store, matches: Matches, below: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """The format of each table that the matches lie in or hold, by its folder.

    `below` has the files of each folder that was matched.
    """
    signs = [
        f"{folder}/{name}"
        for folder, names in below.items()
        for name in names
        if _SIGN.search(name)
    ]
    starts = {*matches.folders, *(map(posixpath.dirname, matches.files) if matches.is_glob else ())}
    for folder in set(_around(starts, matches.root)) - below.keys():
        for inner, _ in _SIGNS.values():
            signs += [f"{folder}/{inner}/{name}" for name in store.names_in(f"{folder}/{inner}")]
    tables: dict[str, str] = {}
    for kind, (inner, name) in _SIGNS.items():
        pattern = re.compile(f"(.*)/{re.escape(inner)}/(?:{name})", re.DOTALL)
        for match in filter(None, map(pattern.fullmatch, signs)):
            tables.setdefault(match[1], kind)
    return tables


def table_of(path: str, tables: Mapping[str, str]) -> str | None:
    """The folder of the innermost table that it lies in."""
    while tables and "/" in path:
        path = path.rpartition("/")[0]
        if path in tables:
            return path
    return None


def _around(folders: Iterable[str], root: str) -> Iterator[str]:
    """Those that could be a table's: up to the pattern's root, and on through a table's own."""
    for folder in folders:
        while True:
            parent, _, name = folder.rpartition("/")
            is_key = hive.FOLDER.fullmatch(name)
            if not is_key:
                yield folder
            if not parent.strip("/") or parent.endswith(":/"):
                break
            if not (is_key or name == "data" or len(folder) > len(root)):
                break
            folder = parent
