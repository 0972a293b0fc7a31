"""Noticing the folders of table formats, whose metadata says which of their files count."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from tailrace.kernels.errors import UsageError
from tailrace.pipeline.inputs import hive
from tailrace.pipeline.inputs.parallel import in_parallel
from tailrace.pipeline.inputs.stores import LocalStore, Matches, Store, folders_of

DELTA, SPARK_STREAM = "Delta", "Spark streaming"
# A format shows by a folder within the table's, and a file in that. The first that fits counts.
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
    """Returns the format of each table that the matches lie in or hold, by its folder.

    `below` has the files of each folder that was matched.
    """
    signs = [
        f"{folder}/{name}"
        for folder, names in below.items()
        for name in names
        if "/" in name and _SIGN.search(name)
    ]
    starts = {*matches.folders, *(folders_of(matches.files) if matches.is_glob else ())}
    unlisted = set(_around(starts, matches.root)) - below.keys()
    places = [f"{folder}/{inner}" for folder in unlisted for inner, _ in _SIGNS.values()]
    listed = in_parallel(store.names_in, places, isinstance(store, LocalStore))
    for place, names in zip(places, listed, strict=True):
        signs += [f"{place}/{name}" for name in names]
    tables: dict[str, str] = {}
    for kind, (inner, name) in _SIGNS.items():
        pattern = re.compile(f"(.*)/{re.escape(inner)}/(?:{name})", re.DOTALL)
        for match in filter(None, map(pattern.fullmatch, signs)):
            tables.setdefault(match[1], kind)
    return tables


def refuse_links_into_tables(store: Store, paths: Collection[str]) -> None:
    """Raises if a path lies in a table by way of a link, which hides the table's metadata."""
    folders = sorted(folders_of(paths))
    links = {real: folder for folder in folders if (real := store.resolved(folder)) != folder}
    if not links:
        return
    tables = find_tables(store, Matches(max(links, key=len), False, set(), list(links)), {})
    for real, folder in links.items():
        if (table := table_of(f"{real}/_", tables)) and tables[table] != SPARK_STREAM:
            raise UsageError(
                f"input.path: {folder} is a link into the {tables[table]} table {table}, "
                f"whose metadata says which files are live; give {real} instead"
            )


def table_of(path: str, tables: Mapping[str, str]) -> str | None:
    """Returns the folder of the innermost table that the path lies in."""
    while tables and "/" in path:
        path = path.rpartition("/")[0]
        if path in tables:
            return path
    return None


def _around(folders: Iterable[str], root: str) -> Iterator[str]:
    """Yields the folders and their parents that could be a table's.

    It climbs to the pattern's root, and further through `key=value` and `data` folders.
    """
    for folder in folders:
        while True:
            parent, _, name = folder.rpartition("/")
            yield folder
            if not parent.strip("/") or parent.endswith(":/"):
                break
            if not (hive.FOLDER.fullmatch(name) or name == "data" or len(folder) > len(root)):
                break
            folder = parent
